"""A Taxi run of format 1, whose Discrete observations were flattened and whose action masks were ignored."""

import shutil

import numpy as np
import pytest

import dinoherd
from tests.helpers import ROOT

RUN = ROOT / "tests/fixtures/run-flattened"


def test_the_policy_gives_the_results_of_its_release():
    expected_scores = [-0.6997058, -0.3037135, -0.5352494, -0.5726233, -0.6131752, 0.0231251]
    assert dinoherd.load(RUN).scores(np.eye(500)[7]) == pytest.approx(expected_scores, abs=1e-5)
    assert dinoherd.evaluate(RUN, episodes=3).scores == [-200, -191, -20]


def test_the_run_resumes_with_its_replay(tmp_path):
    notices = []
    run = dinoherd.resume(shutil.copytree(RUN, tmp_path / "run"), steps=100, on_notice=notices.append)
    assert "The learner restored 368 steps from the replay" in notices
    assert run.settings.env.flatten
    assert run.summary.lost_chunks == 0
    assert run.summary.updates > 67
