"""Recording and importing demonstrations, and behavior cloning."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from dinoherd.api.arguments import Overrides, PathLike, expand_path, flatten_overrides, ignore_event, open_in_browser
from dinoherd.errors import BadInput, require_extra

if TYPE_CHECKING:
    from dinoherd.imitation.classifier import Epoch
    from dinoherd.imitation.importing import Imported
    from dinoherd.imitation.record import Recorded
    from dinoherd.runs.clone_results import CloneScores

MAX_RECORDING_MINUTES = 6000
DEFAULT_AGENT_MINUTES = 10


def record(
    game: str,
    out: PathLike,
    settings: Overrides = None,
    *,
    agent: PathLike | None = None,
    minutes: float | None = None,
    port: int = 0,
    on_open: Callable[[str], None] = open_in_browser,
) -> Recorded:
    """Records a human in a web page, or an `agent`, for `minutes` of game time (for an agent, 10 by default)."""
    if minutes is not None and not 0 < minutes <= MAX_RECORDING_MINUTES:
        raise BadInput(f"minutes={minutes} is out of range: pass a value above 0, up to {MAX_RECORDING_MINUTES:,}")
    with require_extra("viewing"):
        from dinoherd.imitation.record import read_agent, record_agent, record_human, resolve_game_settings

    overrides = flatten_overrides(settings)
    output_directory = expand_path(out)
    if agent:
        from dinoherd.api.locations import open_policy_file

        with open_policy_file(agent) as policy_path:
            policy = read_agent(policy_path, game, overrides)
        return record_agent(policy, output_directory, minutes or DEFAULT_AGENT_MINUTES)
    env_settings = resolve_game_settings(game, overrides, output_directory)
    return record_human(env_settings, output_directory, minutes, overrides.get("seed"), port, on_open)


def import_screenshots(source: PathLike, out: PathLike, labels: Mapping[str, str] | None = None) -> Imported:
    """Adds a directory, zip or tar of Dino screenshots to a recording. `labels` maps key names to actions."""
    with require_extra("viewing"):
        from dinoherd.imitation import importing

    return importing.import_screenshots(expand_path(source), expand_path(out), labels or {})


def clone(
    recording: PathLike,
    out: PathLike,
    settings: Overrides = None,
    *,
    test: PathLike | None = None,
    on_epoch: Callable[[Epoch], None] = ignore_event,
) -> CloneScores:
    """Trains a classifier on a recording, and writes its policy and a report to the run directory `out`."""
    with require_extra("viewing"):
        from dinoherd.imitation import cloning

    test_path = expand_path(test) if test else None
    return cloning.clone(expand_path(recording), expand_path(out), test_path, flatten_overrides(settings), on_epoch)
