"""Collects what a page's console would show: uncaught exceptions, blocked requests and other errors."""

from typing import Any
from urllib.parse import urlsplit

from dinoherd.envs.browser.chromium import Chromium

_MAX_ENTRIES = 10  # of each kind
_MAX_TEXT_LENGTH = 300
_IRRELEVANT_FILES = ("/favicon.ico", "/manifest.json", ".webmanifest")  # the browser requests them, not the game


class PageLog:
    """Every env has its own copy of the page, so repeated entries are dropped."""

    def __init__(self, browser: Chromium, permitted_hosts: set[str | None]) -> None:
        self._permitted_hosts = permitted_hosts
        self.exceptions: list[str] = []
        self.errors: list[str] = []
        self.blocked_urls: dict[str, str] = {}  # the first one of each host
        browser.event_handlers |= {
            "Runtime.exceptionThrown": self._record_exception,
            "Runtime.consoleAPICalled": self._record_console_call,
            "Log.entryAdded": self._record_browser_entry,
        }

    def describe_blocked_requests(self) -> str:
        urls = ", ".join(self.blocked_urls.values())
        hosts = ",".join(self.blocked_urls)
        return f"blocked {urls}: add the hosts that the game needs, as in env.allow_hosts={hosts}"

    def _record_exception(self, event: dict[str, Any]) -> None:
        details = event["exceptionDetails"]
        exception = details.get("exception", {})
        message = to_line(str(exception.get("description", exception.get("value", details["text"]))))
        _append_new(self.exceptions, f"{message} at {to_line(details.get('url', 'line'))}:{details['lineNumber'] + 1}")

    def _record_console_call(self, event: dict[str, Any]) -> None:
        if event["type"] == "error":
            texts = [str(argument.get("value", argument.get("description"))) for argument in event["args"]]
            _append_new(self.errors, to_line(" ".join(texts)))

    def _record_browser_entry(self, event: dict[str, Any]) -> None:
        entry = event["entry"]
        if entry["level"] != "error":
            return
        url = to_line(entry.get("url", ""))
        host = urlsplit(url).hostname
        if entry["source"] == "network" and host and host not in self._permitted_hosts:
            if len(self.blocked_urls) < _MAX_ENTRIES:
                self.blocked_urls.setdefault(host, url.removeprefix("file:"))  # the page wrote it without a scheme
        elif not url.endswith(_IRRELEVANT_FILES):
            _append_new(self.errors, f"{to_line(entry['text'])} at {url}")


def to_line(text: str) -> str:
    """Returns the start of the first line of a page's `text`, without control characters."""
    return "".join(filter(str.isprintable, text.partition("\n")[0][:_MAX_TEXT_LENGTH]))


def _append_new(entries: list[str], entry: str) -> None:
    if entry not in entries and len(entries) < _MAX_ENTRIES:
        entries.append(entry)
