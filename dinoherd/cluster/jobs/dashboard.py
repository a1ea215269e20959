"""A client for the Ray dashboard's HTTP API: jobs, their logs, and files."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec
import requests
import websocket

from dinoherd.cluster import ray_compat
from dinoherd.errors import BadInput, RunFailed, require_extra
from dinoherd.system.environment import override_environment

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

_TIMEOUTS = (5, 60)  # seconds to connect, and to wait for data
_DOWNLOAD_TIMEOUT_SECONDS = 3600
_LOG_IDLE_TIMEOUT_SECONDS = 5
_MAX_OUTAGE_SECONDS = 30
_CONNECTION_ERRORS = (OSError, RuntimeError, websocket.WebSocketException)


class JobInfo(msgspec.Struct):
    """The fields that we use of a job in Ray's REST API."""

    status: str
    submission_id: str | None = None  # None for a driver that was not submitted
    metadata: dict[str, str] | None = None
    runtime_env: dict[str, Any] | None = None
    message: str | None = None
    start_time: int | None = None  # in milliseconds, on the head's clock
    end_time: int | None = None
    driver_node_id: str | None = None
    driver_exit_code: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("STOPPED", "SUCCEEDED", "FAILED")

    def get_metadata(self, key: str) -> str:
        return (self.metadata or {}).get(key, "")


class DashboardClient:
    """Uses Ray's own client only to submit, since importing it takes longer than reading a run's status."""

    def __init__(self, address: str) -> None:
        self._url = address
        self._session = requests.Session()
        self._auth_headers = ray_compat.get_auth_headers()
        try:
            self._send_request("GET", "/api/version").json()["ray_version"]
        except requests.RequestException, KeyError, TypeError:
            raise BadInput(f"no Ray dashboard responds at {address}: check --address, or forward its port") from None

    @contextmanager
    def translate_connection_errors(self) -> Iterator[None]:
        """Re-raises a connection error in the block as RunFailed."""
        try:
            yield
        except RunFailed:  # a RuntimeError, so the next clause would match it
            raise
        except _CONNECTION_ERRORS as error:
            cause = type(error).__name__ if isinstance(error, requests.RequestException) else error
            raise RunFailed(
                f"lost the connection to the cluster at {self._url} ({cause}):"
                " when it is reachable again, check the run with `status`"
            ) from error

    def submit_job(self, job_id: str, entrypoint: str, metadata: dict[str, str], runtime_env: dict[str, Any]) -> None:
        self._submission_client.submit_job(
            entrypoint=entrypoint, submission_id=job_id, metadata=metadata, runtime_env=runtime_env
        )

    def list_jobs(self) -> list[JobInfo]:
        """Returns the submitted jobs, oldest first."""
        jobs = msgspec.json.decode(self._send_request("GET", "/api/jobs/").content, type=list[JobInfo])
        return sorted((job for job in jobs if job.submission_id), key=lambda job: job.start_time or 0)

    def get_job(self, job_id: str) -> JobInfo:
        return msgspec.json.decode(self._send_request("GET", f"/api/jobs/{job_id}").content, type=JobInfo)

    def stop_job(self, job_id: str) -> bool:
        """Returns whether the job was running."""
        return bool(self._send_request("POST", f"/api/jobs/{job_id}/stop").json()["stopped"])

    def delete_job(self, job_id: str) -> None:
        """Ignores an error status, since another client may have deleted the job already."""
        self._send_request("DELETE", f"/api/jobs/{job_id}", check=False)

    def stream_log_lines(self, job_id: str) -> Iterator[str]:
        """Yields each line of a job's output once, as it is written. Reconnects after a connection error."""
        yielded_count = 0
        last_response_time = time.monotonic()
        while True:
            received_count = 0  # every connection starts again at the first line
            partial_line = ""
            try:
                for text in self._tail_log(job_id):
                    *lines, partial_line = (partial_line + text).split("\n")
                    for line in lines:
                        received_count += 1
                        if received_count > yielded_count:
                            yielded_count = received_count
                            yield line
                    last_response_time = time.monotonic()
                return
            except _CONNECTION_ERRORS:
                if time.monotonic() > last_response_time + _MAX_OUTAGE_SECONDS:
                    raise
                time.sleep(1)

    def put_secret(self, secret: str) -> str:
        """Stores `secret` in the head's memory and returns its key. Ray would log an environment variable."""
        endpoint, key = ray_compat.allocate_gcs_key()
        self._send_request("PUT", endpoint, data=secret.encode())
        return key

    def download_file(self, node_id: str, file_name: str, tail_lines: int = -1) -> bytes | None:
        """`file_name` is relative to the node's log directory. Returns None if the node cannot serve it."""
        query = {"node_id": node_id, "filename": file_name, "lines": tail_lines, "timeout": _DOWNLOAD_TIMEOUT_SECONDS}
        response = self._send_request("GET", "/api/v0/logs/file", params=query, check=False)
        if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:  # also Ray's status for a missing file
            return None
        response.raise_for_status()
        return response.content

    @cached_property
    def _submission_client(self) -> JobSubmissionClient:
        with require_extra("cluster"):
            import aiohttp  # noqa: F401  # if it is missing, Ray's own error message is a page long
        # Either variable would take precedence over the address.
        with override_environment({"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}):
            return ray_compat.create_submission_client(self._url, _TIMEOUTS)

    def _send_request(self, method: str, endpoint: str, *, check: bool = True, **options: Any) -> requests.Response:
        url = self._url + endpoint
        response = self._session.request(method, url, headers=self._auth_headers, timeout=_TIMEOUTS, **options)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise BadInput(
                f"authentication with Ray at {self._url} failed: set RAY_AUTH_TOKEN to the head's token"
                " (`ray get-auth-token` there), or RAY_AUTH_MODE=disabled for a cluster without one"
            )
        if check:
            response.raise_for_status()
        return response

    def _tail_log(self, job_id: str) -> Iterator[str]:
        """Yields the log's text as it arrives, and an empty string whenever it is idle but the head responds."""
        # Ray's own log reader has no timeout, so it would block forever if the head disappeared.
        url = f"ws{self._url[len('http') :]}/api/jobs/{job_id}/logs/tail"
        connection = websocket.create_connection(url, _LOG_IDLE_TIMEOUT_SECONDS, header=self._auth_headers)
        with closing(connection):
            while connection.connected:
                try:
                    yield str(connection.recv())
                except websocket.WebSocketTimeoutException:
                    self.get_job(job_id)  # raises if the head is unreachable
                    yield ""
        if not self.get_job(job_id).has_ended:
            raise ConnectionError("the log stream closed before the job ended")
