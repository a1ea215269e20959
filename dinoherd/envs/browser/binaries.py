"""Finds a browser. Run as a module, it has Selenium Manager download Chrome for Testing if it finds none."""

import os
import shutil
from pathlib import Path

from dinoherd.errors import BadInput

_BROWSER_CANDIDATES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)


def find_browser(browser: str = "") -> str:
    """Returns the absolute path of `browser` if it is set, else of the downloaded browser, else of the system's."""
    if browser:
        path = shutil.which(os.path.expanduser(browser))  # noqa: PTH111
        if path is None:
            raise BadInput(f"env.browser={browser} is not an executable: set it to the path of Chromium or Chrome")
        return str(Path(path).absolute())
    if _get_download_link().exists():
        return str(_get_download_link().resolve())
    for candidate in _BROWSER_CANDIDATES:
        path = shutil.which(candidate)
        if path and not _is_snap(Path(path)):  # a snap cannot access the profile
            return str(Path(path).absolute())
    raise BadInput(
        "no Chromium or Chrome was found (snap packages are not supported):"
        " run `make setup` in the dinoherd repository, or install chromium"
    )


def _is_snap(path: Path) -> bool:
    """Also detects Ubuntu's Chromium packages, which are scripts that start a snap."""
    with path.open("rb") as file:
        header = file.read(4096)
    return path.resolve().name == "snap" or (header.startswith(b"#!") and b"/snap/" in header)


def _get_download_link() -> Path:
    """Returns the path of the symbolic link to the browser that setup downloaded."""
    return Path.home() / ".cache/dinoherd/browser"


def _download_browser() -> None:
    from selenium.webdriver.common.selenium_manager import SeleniumManager

    link = _get_download_link()
    print(f"No usable Chromium was found. Downloading Chrome for Testing into {link.parent}")
    arguments = ["--browser", "chrome", "--force-browser-download", "--avoid-stats", "--skip-driver-in-path"]
    paths = SeleniumManager().binary_paths([*arguments, "--cache-path", str(link.parent)])
    link.unlink(missing_ok=True)
    link.symlink_to(paths["browser_path"])


if __name__ == "__main__":
    try:
        find_browser()
    except BadInput:
        _download_browser()
