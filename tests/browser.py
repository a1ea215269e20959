"""Drives one of dinoherd's pages in a real browser, with real key events."""

import re
import signal
import subprocess
from contextlib import closing, contextmanager

from dinoherd.envs.browser.binaries import find_browser
from dinoherd.envs.browser.chromium import Chromium
from tests.helpers import DINOHERD, ROOT
from tests.live import wait_until

VIRTUAL_KEY_CODES = {
    "Enter": 13,
    "Escape": 27,
    "Space": 32,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowRight": 39,
    "ArrowDown": 40,
}


class Tab(Chromium):
    def __init__(self, url):
        super().__init__(find_browser(), url, visible=False)
        self.load()

    def hold_key(self, code):
        self._dispatch_key_event("rawKeyDown", code)

    def release_key(self, code):
        self._dispatch_key_event("keyUp", code)

    def press_key(self, code):
        self.hold_key(code)
        self.release_key(code)

    def get_text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).textContent")

    def get_frame_count(self):
        return int(self.evaluate("document.body.dataset.frame"))

    def get_phase(self):
        return self.evaluate("document.body?.dataset.phase")  # there is no body during a reload

    def wait_for_phase(self, phase):
        wait_until(lambda: self.get_phase() == phase, 60)

    def wait_for_frame(self, frame_count):
        wait_until(lambda: self.get_frame_count() >= frame_count)

    def _dispatch_key_event(self, event_type, code):
        virtual_key_code = VIRTUAL_KEY_CODES[code]
        self.call(
            "Input.dispatchKeyEvent", type=event_type, code=code, key=code, windowsVirtualKeyCode=virtual_key_code
        )


@contextmanager
def open_match_page(*arguments):
    """Runs a dinoherd command, and yields its page's URL and a tab on it. The command must exit with 0 on SIGINT."""
    command = ["env", "-u", "DISPLAY", "-u", "WAYLAND_DISPLAY", "BROWSER=true", *DINOHERD, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            with closing(Tab(url)) as tab:
                yield url, tab
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0
