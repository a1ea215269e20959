"""Types, defaults and conversions that the arguments of the API functions share."""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dinoherd.cluster.jobs.address import parse_dashboard_url
from dinoherd.errors import BadInput, require_extra
from dinoherd.runs.storage.uri import require_local_path
from dinoherd.system.atomic_files import write_atomically

if TYPE_CHECKING:
    from dinoherd.cluster.jobs.client import JobClient

type PathLike = str | os.PathLike[str]
type Overrides = Mapping[str, Any] | None


def ignore_event(*_arguments: object) -> None:
    pass


def print_to_stderr(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not abort a run
        print(line, file=sys.stderr)


def expand_path(path: PathLike) -> Path:
    require_local_path(path)
    return Path(path).expanduser()


def flatten_overrides(overrides: Overrides) -> dict[str, Any]:
    from dinoherd.configs.keys import flatten

    return flatten(overrides or {})


def connect_job_client(address: str | None, *, pip: bool = False) -> JobClient | None:
    """Returns a client if `address` is the URL of a Ray dashboard, or None if the command runs in this process."""
    dashboard_url = parse_dashboard_url(address)
    if not dashboard_url:
        if pip:
            raise BadInput("--pip applies only to a submitted job: add --address http://HEAD:8265")
        return None
    with require_extra("cluster"):
        from dinoherd.cluster.jobs.client import JobClient
    return JobClient(dashboard_url, pip=pip)


def resolve_output_file(path: PathLike, *suffixes: str) -> Path:
    """Validates an output path before any work starts. The suffix check keeps a typo from overwriting a policy."""
    output_path = expand_path(path)
    if output_path.suffix.lower() not in suffixes or output_path.is_dir():
        raise BadInput(f"cannot write {output_path}: pass the path of a file that ends in {' or '.join(suffixes)}")
    return output_path


def write_output_file(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise BadInput(f"cannot write {path} ({error.strerror}): choose another path") from None


def has_display() -> bool:
    return bool(sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def open_in_browser(url: str) -> None:
    import webbrowser

    print(f"Open {url} in a browser on this machine. Ctrl-C stops the server.", flush=True)
    if has_display():
        # In a thread, since some browser commands block until the browser closes.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
