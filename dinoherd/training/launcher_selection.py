"""How a session obtains its launcher. The Ray and NEAT launchers live in higher layers, so the caller selects them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dinoherd.configs.settings import Settings
from dinoherd.runs.control import ControlServer
from dinoherd.runs.directory import RunDirectory
from dinoherd.runs.summary import Method
from dinoherd.specs import EnvSpec
from dinoherd.system.resources import Hardware

if TYPE_CHECKING:  # torch and NumPy are imported late, so that bad input is rejected immediately
    from dinoherd.training.launcher import Launcher

type LaunchFunction = Callable[[Settings, EnvSpec, RunDirectory, ControlServer], AbstractContextManager[Launcher]]


class LauncherSelection(NamedTuple):
    launch: LaunchFunction
    cluster_hardware: Hardware | None = None  # None if the learner runs on this machine


class LauncherSelector(Protocol):
    def __call__(
        self, settings: Settings, method: Method, *, inline: bool
    ) -> AbstractContextManager[LauncherSelection]:
        """Checks the launcher's requirements. The context is entered before sizing, and spans the whole session."""


@contextmanager
def select_inline_launcher(settings: Settings, method: Method, *, inline: bool) -> Iterator[LauncherSelection]:
    if not inline or method != "dqn":
        raise ValueError(f"the inline launcher cannot run {method=} with {inline=}: pass another `select_launcher`")
    yield LauncherSelection(_launch_inline)


def _launch_inline(
    settings: Settings, spec: EnvSpec, run_directory: RunDirectory, _control_server: ControlServer
) -> AbstractContextManager[Launcher]:
    from dinoherd.training.inline import launch_inline

    return launch_inline(settings, spec, run_directory)
