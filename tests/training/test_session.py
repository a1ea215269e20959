from contextlib import contextmanager

import pytest

from dinoherd.api.arguments import ignore_event
from dinoherd.errors import BadInput
from dinoherd.system.resources import Hardware
from dinoherd.training.launcher_selection import LauncherSelection
from dinoherd.training.request import read_request
from dinoherd.training.results import Hooks
from dinoherd.training.session import RunSession
from tests.helpers import SMALL

NO_HOOKS = Hooks(ignore_event, ignore_event, ignore_event)


def test_the_default_launcher_is_inline_only(tmp_path):
    session = RunSession(tmp_path / "run", NO_HOOKS)
    request = read_request("cartpole", SMALL, minutes=None, steps=200)
    with pytest.raises(ValueError, match="inline=False"):
        session.train(request, inline=False, resume=True)
    assert not (tmp_path / "run").exists()
    assert session.train(request, inline=True, resume=True).summary.state == "finished"


def test_the_selected_launcher_gets_settings_for_its_hardware_and_a_failed_launch_leaves_no_run(tmp_path):
    events = []

    def reject_launch(settings, _spec, _run_directory, _control_server):
        events.append(f"launch {settings.actors.count} actors")
        raise BadInput("rejected")

    @contextmanager
    def select_launcher(_settings, method, *, inline):
        events.append(f"select {method} {inline=}")
        try:
            yield LauncherSelection(reject_launch, Hardware(8, 64 << 30, False, 12))
        finally:
            events.append("release")

    overrides = {key: value for key, value in SMALL.items() if key != "actors.count"}
    request = read_request("gym", overrides | {"env.id": "CartPole-v1"}, minutes=None, steps=200)
    with pytest.raises(BadInput, match="rejected"):
        RunSession(tmp_path / "run", NO_HOOKS, select_launcher).train(request, inline=False, resume=False)
    assert events == ["select dqn inline=False", "launch 3 actors", "release"]
    assert not (tmp_path / "run").exists()
