"""Serves a page's requests to `env.allow_hosts` from a cache on disk, and downloads each file only once.

The browser itself never resolves these hosts.
"""

import base64
import hashlib
import http.client
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec

from dinoherd.envs.browser.chromium import Chromium
from dinoherd.errors import BadInput
from dinoherd.system.atomic_files import write_atomically

MAX_FILE_BYTES = 64 << 20
_TIMEOUT_SECONDS = 20.0
_RETAINED_HEADERS = ("Content-Type", "Location", "Access-Control-Allow-Origin")
_CACHE_HEADER = {"Cache-Control": "max-age=31536000, immutable"}  # the envs of one page then share one response


class Response(msgspec.Struct):
    status: int
    headers: dict[str, str]
    body: bytes


def serve_allowed_hosts(browser: Chromium, hosts: Sequence[str]) -> None:
    """`hosts` are in lower case."""
    browser.event_handlers["Fetch.requestPaused"] = partial(_serve_request, browser, hosts)
    patterns = [{"urlPattern": f"*://{host}{separator}*"} for host in hosts for separator in "/:"]
    browser.call("Fetch.enable", patterns=patterns)


def get_cache_directory() -> Path:
    return Path.home() / ".cache/dinoherd/hosts"


def store_response(url: str, response: Response) -> None:
    write_atomically(_get_cache_path(url), msgspec.msgpack.encode(response))


def _serve_request(browser: Chromium, hosts: Sequence[str], event: dict[str, Any]) -> None:
    request = event["request"]
    url_parts = urlsplit(request["url"])
    # A pattern also matches a URL whose path or query names the host.
    if url_parts.hostname not in hosts or request["method"] != "GET":
        browser.send_request("Fetch.continueRequest", requestId=event["requestId"])
        return
    if url_parts.scheme == "file":  # a page from a file gives this scheme to a URL such as //host/script.js
        url_parts = url_parts._replace(scheme="https")
    response = _load_response(url_parts.geturl())
    headers = response.headers | _CACHE_HEADER
    browser.send_request(
        "Fetch.fulfillRequest",
        requestId=event["requestId"],
        responseCode=response.status,
        responseHeaders=[{"name": name, "value": value} for name, value in headers.items()],
        body=base64.b64encode(response.body).decode(),
    )


def _get_cache_path(url: str) -> Path:
    file_name = hashlib.sha256(url.encode()).hexdigest()
    return get_cache_directory() / str(urlsplit(url).hostname) / file_name


def _load_response(url: str) -> Response:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.msgpack.decode(_get_cache_path(url).read_bytes(), type=Response)
    try:
        response = _download(url)
    except (OSError, http.client.HTTPException) as error:
        raise BadInput(f"{url} failed to load ({error}): check the network, or env.allow_hosts") from error
    if response.status < HTTPStatus.BAD_REQUEST:
        store_response(url, response)
    return response


def _download(url: str) -> Response:
    """Follows no redirect: the browser does, so that the new host must be allowed too."""
    url_parts = urlsplit(url)
    connection_class = http.client.HTTPSConnection if url_parts.scheme == "https" else http.client.HTTPConnection
    with closing(connection_class(str(url_parts.hostname), url_parts.port, timeout=_TIMEOUT_SECONDS)) as connection:
        target = url_parts._replace(scheme="", netloc="").geturl()
        connection.request("GET", target, headers={"User-Agent": "dinoherd"})
        response = connection.getresponse()
        body = response.read(MAX_FILE_BYTES + 1)
        if len(body) > MAX_FILE_BYTES:
            raise BadInput(f"{url} exceeds the size limit of {MAX_FILE_BYTES >> 20} MiB: save it with the game")
        if response.length:  # the bytes that Content-Length announced and that did not arrive
            raise http.client.IncompleteRead(body, response.length)
    headers = {name: response.headers[name] for name in _RETAINED_HEADERS if name in response.headers}
    if "Location" in headers:
        headers["Location"] = urljoin(url, headers["Location"])
    return Response(response.status, headers, body)
