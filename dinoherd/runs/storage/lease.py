"""The lease that makes one session the only writer of a run in object storage.

It is an object that is only ever replaced by compare-and-swap. A writer takes it over after observing no renewal for
`DURATION_SECONDS`, so exclusion does not depend on synchronized clocks.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from dinoherd.errors import BadInput, RunFailed
from dinoherd.runs.storage.client import StorageClient, StorageError, StoredObject

LEASE = "lease.json"
RENEWAL_SECONDS = 5.0
DURATION_SECONDS = 20.0
_POLL_SECONDS = 0.5
_MAX_CLOCK_SKEW_SECONDS = 20


class LeaseRecord(msgspec.Struct, frozen=True):
    """Field names are stored."""

    session_id: str
    uri: str  # differs from the object's own in a copy of the run
    host: str
    renewal_count: int = 0  # changes the content, from which S3 derives an object's version
    is_released: bool = False


class LeaseLostError(RunFailed):
    """Another session has taken over the run."""


class Lease:
    """Its methods are thread-safe."""

    def __init__(self, client: StorageClient) -> None:
        self._client = client
        self._record = LeaseRecord(secrets.token_hex(16), str(client.uri), socket.gethostname())
        self._lock = threading.RLock()
        self._renewal_time = 0.0

    @property
    def session_id(self) -> str:
        return self._record.session_id

    def acquire(self, ended_session_id: str, on_notice: Callable[[str], None]) -> LeaseRecord | None:
        """Returns the previous holder's record. The lease of `ended_session_id` is taken over without waiting."""
        stored = self._client.read_object(LEASE)
        previous = _decode_record(stored)
        if previous and not previous.is_released and previous.session_id != ended_session_id:
            on_notice(
                f"The last session of {self._client.uri}, on {previous.host}, has not released it:"
                f" waiting up to {DURATION_SECONDS:.0f} s for its lease to expire"
            )
            stored = self._wait_for_expiry(previous)
            previous = _decode_record(stored)
        if not self._write_record(stored):
            raise make_live_run_error(self._client, "another machine")
        return previous

    def renew(self) -> None:
        """Raises `LeaseLostError` if another session holds the lease, and `StorageError` during an outage."""
        with self._lock:
            # The version from the last write is not reused, since a write may succeed though its response is lost.
            stored = self._client.read_object(LEASE)
            record = _decode_record(stored)
            if record and record.session_id != self.session_id:
                raise LeaseLostError(
                    f"a session on {record.host} took over {self._client.uri} while this one could not renew its"
                    " lease: follow that session with `status`"
                )
            if not self._write_record(stored):
                raise StorageError(f"the lease of {self._client.uri} changed during its renewal")

    def require_valid(self) -> None:
        """Renews the lease, unless at least half of its duration remains."""
        if self._record.is_released:
            raise LeaseLostError(f"the lease of {self._client.uri} is released")
        if time.monotonic() - self._renewal_time > DURATION_SECONDS / 2:
            self.renew()

    def release(self) -> None:
        with self._lock:
            self._record = replace(self._record, is_released=True)
            self.renew()

    def _wait_for_expiry(self, holder: LeaseRecord) -> StoredObject | None:
        """Returns the object once it has expired or is released. Raises `BadInput` if it is renewed."""
        deadline = time.monotonic() + DURATION_SECONDS
        while True:
            is_expired = time.monotonic() > deadline
            stored = self._client.read_object(LEASE)
            record = _decode_record(stored)
            if record is None or record.is_released:
                return stored
            if record != holder:
                raise make_live_run_error(self._client, record.host)
            if is_expired:
                return stored
            time.sleep(_POLL_SECONDS)

    def _write_record(self, expected: StoredObject | None) -> bool:
        self._record = replace(self._record, renewal_count=self._record.renewal_count + 1)
        request_time = time.monotonic()
        is_written = self._client.replace_object(LEASE, msgspec.json.encode(self._record), expected)
        if is_written:
            self._renewal_time = request_time
        return is_written


def read_lease(client: StorageClient) -> LeaseRecord | None:
    return _decode_record(client.read_object(LEASE))


def find_live_host(client: StorageClient) -> str | None:
    """Returns the host that is training the run, if any. It relies on this machine's clock, so it is for display."""
    stored = client.read_object(LEASE)
    record = _decode_record(stored)
    if stored is None or record is None or record.is_released:
        return None
    age_seconds = (datetime.now(UTC) - stored.modified_time).total_seconds()
    return record.host if age_seconds < DURATION_SECONDS + _MAX_CLOCK_SKEW_SECONDS else None


def make_live_run_error(client: StorageClient, host: str) -> BadInput:
    return BadInput(f"{client.uri} is being trained on {host}: stop that session first, or choose another --out")


def _decode_record(stored: StoredObject | None) -> LeaseRecord | None:
    """A corrupt lease has no holder, since a live one replaces it at its next renewal."""
    if stored is None:
        return None
    try:
        return msgspec.json.decode(stored.data, type=LeaseRecord)
    except msgspec.DecodeError:
        return None
