"""The callbacks through which a caller follows a run, and the run's result."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dinoherd.configs.settings import Settings
from dinoherd.metrics.progress import Progress
from dinoherd.runs.summary import Summary


class Hooks(NamedTuple):
    on_start: Callable[[Path, Settings], None]
    on_progress: Callable[[Progress], None]
    on_notice: Callable[[str], None]


class Run(NamedTuple):
    """The result of training. It can be passed wherever the path of a run is expected."""

    path: Path
    settings: Settings
    summary: Summary
    uri: str = ""  # of its mirror in object storage

    def __fspath__(self) -> str:
        return self.uri or str(self.path)


class JobDetached(KeyboardInterrupt):
    """Ctrl-C detached the client from a job on a cluster. The run continues."""

    def __init__(self, run: str) -> None:
        self.run = run
