"""One Chromium with one page, controlled through the DevTools protocol on a private socket pair. It opens no port."""

import base64
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dinoherd.envs.backend import EnvCrashError
from dinoherd.envs.browser.devtools import DevToolsPipe
from dinoherd.errors import BadInput
from dinoherd.system.process import connected_process, temporary_directory

DINO_URL = "chrome://dino"
_INITIAL_VIEWPORT = (1000, 640)
RESPONSE_TIMEOUT_SECONDS = 30.0
_START_TIMEOUT_SECONDS = 60.0
# With --remote-debugging-pipe, Chromium reads requests from file descriptor 3 and writes responses to 4.
_REDIRECT_COMMAND = ("/bin/sh", "-c", 'exec "$@" 3<&0 4>&0 </dev/null', "dinoherd-browser")
_COMMON_FLAGS = (
    "--remote-debugging-pipe",  # a debugging port has no authentication, so any local user could connect to it
    "--enable-automation",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--no-default-browser-check",
    "--no-service-autorun",
    "--disable-default-apps",
    "--disable-client-side-phishing-detection",
    # MediaRouter listens for mDNS. IgnoreDuplicateNavs drops a reload that closely follows another.
    "--disable-features=MediaRouter,IgnoreDuplicateNavs,Prewarm,Translate",
    "--password-store=basic",  # this flag and the next prevent a prompt to unlock the user's keyring
    "--use-mock-keychain",
    "--allow-pre-commit-input",  # key events are otherwise dropped until the first frame is drawn
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-hang-monitor",
    "--disable-dev-shm-usage",  # a container's /dev/shm is so small that tabs crash
    "--disable-gpu",  # canvases are read back at every step
    "--enable-unsafe-swiftshader",  # WebGL in software, which Chromium permits only for trusted pages
    "--max-active-webgl-contexts=2048",  # by default, a page loses all but its newest 16
    "--disable-partial-raster",  # the pixels of a screenshot would depend on what earlier frames showed
    "--disable-crash-reporter",
    "--mute-audio",
    "--window-size=1000,800",
)


class ScriptError(Exception):
    """JavaScript in the page threw an exception. The message includes its stack trace."""


class _BrowserStartError(BadInput, EnvCrashError):
    """Bad input before a run starts. During a run the browser has started before, so a retry may succeed."""


class Chromium:
    def __init__(self, browser_path: str, url: str, *, visible: bool) -> None:
        """Starts a browser that can resolve only the host of `url`."""
        self._url = url
        self._last_request_id = 0
        self._session_id: str | None = None  # until it is set, requests address the browser instead of the page
        self._is_loaded = False
        self._viewport: tuple[int, int] | None = None
        self.event_handlers: dict[str, Callable[[dict[str, Any]], None]] = {}  # by method; they must not use `call`
        with ExitStack() as stack:
            directory = stack.enter_context(temporary_directory())
            log_path = directory / "log"
            # Files that the browser would write to the home directory or /tmp are deleted with its profile.
            environment = dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(directory))
            flags = build_flags(url, directory, visible=visible)
            command = [*_REDIRECT_COMMAND, browser_path, *flags, "--no-startup-window"]
            connection = stack.enter_context(connected_process(command, directory, log_path, env=environment))
            self._pipe = DevToolsPipe(connection)

            connection.settimeout(_START_TIMEOUT_SECONDS)
            try:
                self._open_page()
            except EnvCrashError as error:
                raise _BrowserStartError(
                    f"{browser_path} failed to start ({_read_last_line(log_path) or error}):"
                    " fix that, or set env.browser to another Chromium or Chrome"
                ) from error
            connection.settimeout(RESPONSE_TIMEOUT_SECONDS)
            self._exit_stack = stack.pop_all()

    def call(self, method: str, **parameters: Any) -> dict[str, Any]:
        """Calls a method of the DevTools protocol, and returns its result."""
        request_id = self.send_request(method, **parameters)
        message = self._receive_message()
        while message.get("id") != request_id:
            message = self._receive_message()
        if "error" in message:
            raise EnvCrashError(f"the browser rejected {method} ({message['error']['message']})")
        result: dict[str, Any] = message["result"]
        return result

    def send_request(self, method: str, **parameters: Any) -> int:
        """Calls a method without waiting for its response, and returns the id of the request."""
        self._last_request_id += 1
        request = {"id": self._last_request_id, "method": method, "params": parameters}
        if self._session_id is not None:
            request["sessionId"] = self._session_id
        self._pipe.send(request)
        return self._last_request_id

    def add_startup_script(self, code: str) -> None:
        """Runs `code` in every later document, before the page's own scripts."""
        self.call("Page.addScriptToEvaluateOnNewDocument", source=code)

    def set_viewport(self, width: int, height: int) -> None:
        if self._viewport != (width, height):
            metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.call("Emulation.setDeviceMetricsOverride", **metrics)
            self._viewport = (width, height)

    def capture_screenshot(self) -> bytes:
        """Returns the viewport as a PNG."""
        return base64.b64decode(self.call("Page.captureScreenshot", optimizeForSpeed=True)["data"])

    def load(self) -> None:
        """Navigates to the URL, and waits for the load event."""
        if "#" in self._url:  # navigating from this URL to itself would keep the document
            self.call("Page.navigate", url="about:blank")
            self.evaluate("null")  # its load event precedes this response
        self._is_loaded = False
        error_text = self.call("Page.navigate", url=self._url).get("errorText")
        # Dino is Chromium's offline error page, so navigating to it always reports an error.
        if error_text and self._url != DINO_URL:
            raise BadInput(f"{self._url} failed to load ({error_text}): check env.page")
        while not self._is_loaded:
            self._receive_message()

    def evaluate(self, code: str) -> Any:
        """Evaluates JavaScript in the page, and returns its awaited value."""
        response = self.call("Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True)
        if details := response.get("exceptionDetails"):
            exception = details.get("exception", {})
            message = str(exception.get("description", exception.get("value", details["text"])))
            if message.startswith("SyntaxError") and "\n" not in message:  # it has no stack trace
                message += f"\n    at <adapter>:{details['lineNumber'] + 1}:"
            raise ScriptError(message)
        return response["result"].get("value")

    def close(self) -> None:
        self._exit_stack.close()

    def _open_page(self) -> None:
        target_id = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session_id = self.call("Target.attachToTarget", targetId=target_id, flatten=True)["sessionId"]
        self.call("Page.enable")
        self.call("Inspector.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)  # games pause on blur
        self.set_viewport(*_INITIAL_VIEWPORT)

    def _receive_message(self) -> dict[str, Any]:
        """Returns the next response or event, after handling it if it is an event."""
        message = self._pipe.receive()
        match message.get("method"):
            case "Page.loadEventFired":
                self._is_loaded = True
            case "Page.javascriptDialogOpening":  # an alert would block the page indefinitely
                self.send_request("Page.handleJavaScriptDialog", accept=True)
            case "Inspector.targetCrashed" | "Inspector.detached" | "Target.detachedFromTarget":
                raise EnvCrashError("the browser's page crashed or was closed")
            case str(method) if method in self.event_handlers:
                self.event_handlers[method](message["params"])
        return message


def build_flags(url: str, directory: Path, *, visible: bool) -> list[str]:
    url_parts = urlsplit(url)
    resolver_rules = "MAP * ~NOTFOUND"
    if url_parts.scheme in ("http", "https"):
        resolver_rules += f", EXCLUDE {url_parts.hostname}"
    flags = [*_COMMON_FLAGS, f"--user-data-dir={directory / 'profile'}", f"--host-resolver-rules={resolver_rules}"]
    if not visible:
        flags.append("--headless")
    if os.geteuid() == 0:  # Chromium's sandbox does not start as root
        flags.append("--no-sandbox")
    if url_parts.scheme == "file":  # otherwise iframes and canvases are cross-origin, and unreadable
        flags.append("--allow-file-access-from-files")
    return flags


def _read_last_line(log_path: Path) -> str:
    return log_path.read_text(errors="replace").strip().rpartition("\n")[2]
