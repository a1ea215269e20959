"""The values that the page's scripts return to Python."""

from typing import TypedDict


class Key(TypedDict):
    """The fields of a `KeyboardEvent` that identify a key."""

    code: str
    key: str
    keyCode: int


class Action(TypedDict):
    name: str
    keys: list[Key]
    click: list[float] | None  # x and y, as fractions of the game's element


class AdapterInfo(TypedDict):
    """The result of `configure` in runtime/adapter.js."""

    actions: list[Action]
    startKey: Key | None
    statisticsBounds: list[float] | None
    viewport: list[int]  # width and height


class PageState(TypedDict):
    """The result of `observe` in runtime/observers.js."""

    frames: str | None  # base64; None if they need a screenshot
    scores: list[float]
    terminated: list[bool]
    actionMasks: list[list[bool]] | None


def sends_input(action: Action) -> bool:
    return bool(action["keys"] or action["click"])
