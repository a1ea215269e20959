"""Keeps a run's objects up to date from background threads, so that a slow or unavailable store never delays it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from dinoherd.errors import BadInput, RunFailed
from dinoherd.runs.directory import append_event
from dinoherd.runs.storage import lease as leases
from dinoherd.runs.storage.client import StorageError
from dinoherd.runs.storage.lease import Lease, LeaseLostError
from dinoherd.runs.storage.uploader import Uploader
from dinoherd.runs.storage.uri import StorageUri
from dinoherd.system.tracked_directory import TrackedDirectory

UPLOAD_INTERVAL_SECONDS = 10.0  # a new checkpoint or policy is uploaded immediately
RETRY_SECONDS = 2.0
FINAL_RETRY_SECONDS = 60.0
_POLL_SECONDS = 0.1


class Mirror:
    """`on_notice` is called only from the thread that calls `poll` and `finish`."""

    def __init__(
        self,
        uri: StorageUri,
        directory: TrackedDirectory,
        uploader: Uploader,
        lease: Lease,
        on_notice: Callable[[str], None],
    ) -> None:
        self.uri = uri
        self.directory = directory
        self._uploader = uploader
        self._lease = lease
        self._on_notice = on_notice
        self._pending_notices: deque[str] = deque()
        self._upload_error: Exception | None = None
        self._lease_error: LeaseLostError | None = None
        self._is_complete = False
        self._session_ended = threading.Event()
        self._closed = threading.Event()
        self._upload_thread = threading.Thread(target=self._run_upload_loop, daemon=True)
        self._upload_thread.start()
        # Separate, because one upload may take longer than the lease lasts.
        threading.Thread(target=self._run_renewal_loop, daemon=True).start()

    def poll(self) -> None:
        """Reports the events so far. Raises `RunFailed` if another session has taken over the run."""
        while self._pending_notices:
            self._on_notice(self._pending_notices.popleft())
        if self._lease_error:
            raise self._lease_error

    def finish(self) -> None:
        """Waits for the final upload. Raises `RunFailed` if it does not succeed."""
        self._session_ended.set()
        try:
            while self._upload_thread.is_alive():
                self._upload_thread.join(_POLL_SECONDS)
                self.poll()
        finally:
            self._closed.set()
        self.poll()
        if not self._is_complete:
            raise RunFailed(
                f"the run is saved in {self.directory.path}, but its upload failed ({self._upload_error}):"
                f" to upload it, resume {self.uri} on this machine"
            )

    def _run_upload_loop(self) -> None:
        next_upload_time = time.monotonic()
        while not self._lease_error and not self._session_ended.wait(_POLL_SECONDS):
            is_urgent = self._upload_error is None and self._uploader.has_new_weights()
            if is_urgent or time.monotonic() >= next_upload_time:
                is_uploaded = self._try_upload(is_final=False)
                next_upload_time = time.monotonic() + (UPLOAD_INTERVAL_SECONDS if is_uploaded else RETRY_SECONDS)

        deadline = time.monotonic() + FINAL_RETRY_SECONDS
        while not self._lease_error:
            self._is_complete = self._try_upload(is_final=True)
            if self._is_complete or time.monotonic() > deadline or self._closed.wait(RETRY_SECONDS):
                return

    def _try_upload(self, *, is_final: bool) -> bool:
        try:
            self._uploader.upload_changes(is_final=is_final)
            if self._upload_error:
                self._upload_error = None
                self._log_event(f"Uploads to {self.uri} have resumed")
                self._uploader.upload_changes(is_final=is_final)  # uploads that event
        except LeaseLostError as error:
            self._lease_error = error
            return False
        except (BadInput, OSError) as error:
            if self._upload_error is None:
                self._log_event(f"An upload failed, and will be retried: {error}")
            self._upload_error = error
            return False
        return True

    def _run_renewal_loop(self) -> None:
        while not self._closed.wait(leases.RENEWAL_SECONDS):
            try:
                with suppress(StorageError):  # the upload thread reports an outage
                    self._lease.renew()
            except LeaseLostError as error:
                self._lease_error = error
                return

    def _log_event(self, event: str) -> None:
        append_event(self.directory, event)
        self._pending_notices.append(event)
