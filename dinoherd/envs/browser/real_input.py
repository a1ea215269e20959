"""Applies actions as real keyboard and mouse events, through the DevTools protocol."""

from collections.abc import Sequence

from dinoherd.envs.browser.adapter_info import Key
from dinoherd.envs.browser.page import GamePage


class RealInput:
    def __init__(self, page: GamePage) -> None:
        self._page = page
        self._held_keys: Sequence[Key] = ()

    def hold_keys(self, keys: Sequence[Key]) -> None:
        """Releases any other key. A key that is already down is sent again as an auto-repeat."""
        for key in self._held_keys:
            if key not in keys:
                self._dispatch_key_event("keyUp", key, repeat=False)
        for key in keys:
            self._dispatch_key_event("rawKeyDown", key, repeat=key in self._held_keys)
        self._held_keys = keys

    def click(self, fractions: Sequence[float]) -> None:
        """Holds the left button for one frame, as lockstep does. `fractions` are x and y within the game's element."""
        x, y = self._page.call("realTime.getClickPoint", fractions)
        browser = self._page.browser
        browser.send_request("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)  # its response waits for a frame
        browser.call("Input.dispatchMouseEvent", type="mousePressed", x=x, y=y, button="left", clickCount=1)
        self._page.call("realTime.waitForFrame")
        browser.call("Input.dispatchMouseEvent", type="mouseReleased", x=x, y=y, button="left", clickCount=1)

    def _dispatch_key_event(self, event_type: str, key: Key, *, repeat: bool) -> None:
        self._page.browser.call(
            "Input.dispatchKeyEvent",
            type=event_type,
            autoRepeat=repeat,
            key=key["key"],
            code=key["code"],
            windowsVirtualKeyCode=key["keyCode"],
        )
