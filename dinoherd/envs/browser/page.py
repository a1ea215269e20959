"""A game's page with dinoherd's scripts and the adapter in it. It attributes a failure to the page or the adapter."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from dinoherd.configs.loading import read_text
from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.browser.adapter_info import AdapterInfo
from dinoherd.envs.browser.allowed_hosts import serve_allowed_hosts
from dinoherd.envs.browser.binaries import find_browser
from dinoherd.envs.browser.chromium import DINO_URL, Chromium, ScriptError
from dinoherd.envs.browser.page_log import PageLog, to_line
from dinoherd.errors import BadInput

_SCRIPT_DIRECTORY = Path(__file__).parent
_RUNTIME_SCRIPTS = ("runtime/adapter.js", "runtime/game.js", "runtime/observers.js")
_STACK_FRAME = re.compile(r"(<adapter>|\b(?:file|https?)://[^\s()]+?):(\d+):")  # its file and line


class GamePage:
    def __init__(
        self,
        settings: EnvSettings,
        options: dict[str, Any],
        startup_scripts: Sequence[str],
        session_scripts: Sequence[str],
        *,
        visible: bool,
    ) -> None:
        """The adapter receives `options`. The scripts run before the page's own, at each load.

        `startup_scripts` run in every document, and `session_scripts` only in the top window.
        """
        self._settings = settings
        url, self.adapter_path = _resolve_page_and_adapter(settings)
        adapter_code = f"{_restrict_to_top_window(read_text(self.adapter_path))};null\n//# sourceURL=<adapter>"
        runtime_code = _read_scripts(_RUNTIME_SCRIPTS)
        configure_call = _format_call("configure", options)

        with ExitStack() as stack:
            self.browser = stack.enter_context(closing(Chromium(find_browser(settings.browser), url, visible=visible)))
            self._watch_requests_and_errors(url)

            # The adapter is validated in the initial blank page, where its errors are not mixed with the game's.
            self._evaluate(f"{runtime_code};null")
            self._evaluate(adapter_code)
            self.adapter_info: AdapterInfo = self._evaluate(configure_call)

            self.browser.set_viewport(*self.adapter_info["viewport"])
            self.browser.add_startup_script(_read_scripts(startup_scripts))
            self.browser.add_startup_script(_restrict_to_top_window(runtime_code + _read_scripts(session_scripts)))
            self.browser.add_startup_script(adapter_code)
            self.browser.add_startup_script(_restrict_to_top_window(f"{configure_call}; dinoherd.prepareWindow()"))
            stack.pop_all()

    def call(self, function_name: str, *arguments: Any) -> Any:
        """Calls a function of the page's `dinoherd` object."""
        return self._evaluate(_format_call(function_name, *arguments))

    def list_load_failures(self) -> list[str]:
        """Returns what may explain why the game does not work."""
        failures = [f"the page threw {exception}" for exception in self.log.exceptions[:1]]
        if self.log.blocked_urls:
            failures.append(self.log.describe_blocked_requests())
        return failures + [f"the page logged {error}" for error in self.log.errors[:1]]

    def close(self) -> None:
        self.browser.close()

    def _watch_requests_and_errors(self, url: str) -> None:
        allowed_hosts = [host.lower() for host in self._settings.allow_hosts]
        if allowed_hosts:
            serve_allowed_hosts(self.browser, allowed_hosts)
        self.log = PageLog(self.browser, {urlsplit(url).hostname, *allowed_hosts})
        if self._settings.page:  # Dino's page is itself a failed request
            self.browser.call("Runtime.enable")
            self.browser.call("Log.enable")

    def _evaluate(self, code: str) -> Any:
        try:
            return self.browser.evaluate(code)
        except ScriptError as error:
            raise BadInput(self._describe_error(error)) from error

    def _describe_error(self, error: ScriptError) -> str:
        first_line, _, stack_trace = str(error).removeprefix("Error: ").partition("\n")
        message = to_line(first_line)
        if not self._settings.page:
            return message

        stack_frames = _STACK_FRAME.findall(stack_trace)
        adapter_lines = [line for file, line in stack_frames if file == "<adapter>"]
        adapter_location = f"{self.adapter_path}, line {adapter_lines[0]}" if adapter_lines else self.adapter_path
        if stack_frames and stack_frames[0][0] != "<adapter>":
            url, line = stack_frames[0]
            cause = f"the page threw {message} at {to_line(url)}:{line}"
            if adapter_lines:
                cause += f", called from {adapter_location}"
        else:
            cause = f"{adapter_location}: {message}"

        # An earlier exception of the page's own is the likelier cause.
        failures = self.list_load_failures()
        parts = [*failures, f"then {cause}"] if self.log.exceptions else [cause, *failures]
        return "; ".join([*parts, "see docs/your-own-game.md"])


def _format_call(function_name: str, *arguments: Any) -> str:
    return f"dinoherd.{function_name}(...{msgspec.json.encode(arguments).decode()})"


def _restrict_to_top_window(code: str) -> str:
    """The block keeps the line numbers, and keeps the code's constants apart from the page's."""
    return f"if (window === top) {{ {code}\n}}"


def _read_scripts(file_names: Sequence[str]) -> str:
    return "".join((_SCRIPT_DIRECTORY / file_name).read_text(encoding="utf-8") for file_name in file_names)


def _resolve_page_and_adapter(settings: EnvSettings) -> tuple[str, Path]:
    """Returns the URL of the page and the path of the adapter."""
    if settings.id == "dino" and not (settings.page or settings.adapter):
        return DINO_URL, _SCRIPT_DIRECTORY / "dino.js"
    if not (settings.page and settings.adapter):
        raise BadInput("a custom browser game needs both env.page=FILE_OR_URL and env.adapter=FILE.js")
    adapter_path = Path(settings.adapter).expanduser()
    if settings.page.startswith(("http://", "https://", "file://")):
        return settings.page, adapter_path
    page_path = Path(settings.page).expanduser()
    if not page_path.is_file():
        raise BadInput(f"env.page={settings.page} is not a file: set it to an HTML file or an http(s) URL")
    return page_path.resolve().as_uri(), adapter_path
