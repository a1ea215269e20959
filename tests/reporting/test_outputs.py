"""The outputs of a run: status, report, video, ONNX export and fetched copies."""

import json
import shutil
from contextlib import closing

import av
import numpy as np
import onnxruntime
import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.reporting.curves import aggregate_seeds, compute_score_curve
from tests.browser import Tab
from tests.helpers import INJECTION_TEXT, ROOT, SMALL
from tests.live import wait_until

VIDEO_PANEL_WIDTH = 240
SELECTED_ACTION_RGB = (255, 107, 154)


@pytest.fixture
def killed_run_path(cartpole_run, tmp_path):
    """A run that was killed during a write: its CSV files end in partial rows, and its summary says "running"."""
    path = shutil.copytree(cartpole_run.path, tmp_path / INJECTION_TEXT)
    for file_name, partial_row in (("progress.csv", b"99,1"), ("episodes.csv", b"99,1,tr\0\0")):
        with (path / file_name).open("ab") as file:
            file.write(partial_row)
    summary_path = path / "summary.json"
    summary_path.write_text(summary_path.read_text().replace("finished", "running"))
    return path


def test_status_reads_a_run_with_partially_written_rows(killed_run_path, cartpole_run, capsys):
    assert main(["status", str(killed_run_path), "--json", "--watch"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert status["state"] == "killed"
    assert status["env_steps"] == cartpole_run.summary.env_steps
    assert status["steps_per_second"] == pytest.approx(status["env_steps"] / status["seconds"], rel=0.5)
    assert main(["status", str(killed_run_path)]) == 0
    assert f"bottleneck {status['bottleneck']}: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "expected_steps_per_second"),
    [
        (["1,8000,0,8000", "5,30000,150,5500", "5.5,30000,161,0"], 30_000 / 5.5),
        (["1,8000,0,8000", "5,30000,150,5500", "5.1,30010,161,100"], 30_010 / 5.1),
        (["1,8000,0,8000", "5,30000,150,5500", "10,35000,300,1000"], 1000),
    ],
    ids=["only updates after the warm-up", "a short last row", "warm-up excluded"],
)
def test_a_short_finished_run_has_a_rate(rows, expected_steps_per_second, cartpole_run, tmp_path):
    run_path = shutil.copytree(cartpole_run.path, tmp_path / "run")
    (run_path / "progress.csv").write_text("\n".join(["seconds,env_steps,updates,steps_per_second", *rows, ""]))
    assert dinoherd.status(run_path).steps_per_second == pytest.approx(expected_steps_per_second)


def test_status_json_field_names_are_stable(cartpole_run, capsys):
    assert main(["status", str(cartpole_run.path), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)) == [
        "run",
        "game",
        "state",
        "live",
        "seconds",
        "env_steps",
        "learner_samples",
        "updates",
        "restarts",
        "best_score",
        "train_score",
        "eval_score",
        "steps_per_second",
        "samples_per_second",
        "samples_per_step",
        "replay_fill",
        "actors",
        "actors_alive",
        "shares",
        "bottleneck",
        "advice",
        "metrics_url",
        "events",
        "gpu_utilization",
        "gpu_bytes",
        "gpu_limit",
    ]


def test_report_is_self_contained_escapes_run_names_and_plays_its_clip(killed_run_path, tmp_path):
    other_paths = [
        dinoherd.train("cartpole", SMALL | overrides, out=tmp_path / name, steps=600, inline=True).path
        for name, overrides in (("$seed$", {"seed": 2}), ("slow", {"learner.lr": 1e-5}))
    ]
    report_path = tmp_path / "report.html"
    assert main(["report", str(killed_run_path), *map(str, other_paths), "--out", str(report_path)]) == 0
    with closing(Tab(report_path.as_uri())) as tab:

        def get_texts(selector):
            return tab.evaluate(f"[...document.querySelectorAll({selector!r})].map((element) => element.textContent)")

        assert get_texts(".legend span") == [f"{INJECTION_TEXT}, $seed$", "slow"]
        assert get_texts("h2 + .card td:first-child") == ["seed", "learner.lr"], "the settings that differ"
        assert tab.evaluate("document.scripts.length") == 0
        assert tab.evaluate("document.querySelectorAll('svg').length") == 5
        assert tab.evaluate("performance.getEntriesByType('resource').length") == 0
        wait_until(lambda: tab.evaluate("document.querySelector('video').videoWidth"))


def test_score_curve_has_the_min_mean_and_max_of_each_20_training_episodes():
    episodes = np.zeros(210, [("seconds", "f8"), ("kind", "S5"), ("score", "f8")])
    episodes["seconds"] = np.arange(210)
    episodes["score"] = np.arange(210)
    episodes["kind"][:200] = b"train"
    episodes["kind"][200:] = b"eval"
    curve = compute_score_curve(episodes, "seconds")
    assert (curve.x[1], curve.lower[1], curve.mean[1], curve.upper[1]) == (39, 20, 29.5, 39)
    band = aggregate_seeds([curve, curve._replace(mean=curve.mean + 10)])
    assert (band.lower[0], band.mean[0], band.upper[0]) == (9.5, 14.5, 19.5)


def test_run_saved_by_the_first_release_opens_and_resumes(tmp_path):
    run_path = shutil.copytree(ROOT / "tests/fixtures/run", tmp_path / "run")
    initial_status = dinoherd.status(run_path)
    assert "<svg" in dinoherd.report(run_path, tmp_path / "report.html", clip=False).read_text()
    old_lines = (run_path / "progress.csv").read_text().splitlines()
    events = []
    dinoherd.resume(run_path, steps=100, on_notice=events.append)
    new_lines = (run_path / "progress.csv").read_text().splitlines()
    assert all(new_line.startswith(old_line) for old_line, new_line in zip(old_lines, new_lines, strict=False))
    assert len({line.count(",") for line in new_lines}) == 1
    assert any("The learner restored" in event for event in events)
    assert dinoherd.status(run_path).updates > initial_status.updates > 0
    assert dinoherd.evaluate(run_path, episodes=2).mean > 0


@pytest.mark.parametrize(
    ("run_fixture", "file_name", "expected_frame_count"), [("breakout_run", "a.MP4", 60), ("dino_run", "a.gif", 20)]
)
def test_video_shows_the_game_and_the_action_values(run_fixture, file_name, expected_frame_count, request, tmp_path):
    dinoherd.play(request.getfixturevalue(run_fixture), video=tmp_path / file_name, seconds=1)
    with av.open(tmp_path / file_name) as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == expected_frame_count
    has_changed = np.abs(frames[-1] - frames[0]).max(axis=2) > 50
    assert has_changed[:, :-VIDEO_PANEL_WIDTH].any()
    panel = frames[-1][:, -VIDEO_PANEL_WIDTH:]
    assert (np.abs(panel - SELECTED_ACTION_RGB).max(axis=2) < 30).any(), "the selected action's bar is highlighted"


@pytest.mark.parametrize("run_fixture", ["breakout_run", "cartpole_run"])
@pytest.mark.slow
def test_onnx_model_selects_the_same_actions_as_the_policy(run_fixture, request, tmp_path):
    run = request.getfixturevalue(run_fixture)
    policy = dinoherd.load(run)
    model_path = dinoherd.export(run, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(model_path)
    observations = []
    with closing(VectorEnv(policy.settings.env, range(5))) as envs:
        for actions in np.random.default_rng(0).integers(2, size=(40, 5)):
            envs.step(actions)
            observations.append(envs.observations)
    for batch in (np.concatenate(observations), observations[0][:1]):
        scores, actions = session.run(["scores", "actions"], {"observations": batch})
        np.testing.assert_allclose(scores, policy.scores(batch), atol=1e-4)
        assert np.array_equal(actions, policy.act(batch))
    assert json.loads(session.get_modelmeta().custom_metadata_map["action_names"]) == list(policy.action_names)
    assert str(ROOT).encode() not in model_path.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("export {run} --out {run}/policy.safetensors", "ends in .onnx"),
        ("play {run} --video a.avi", ".mp4 or .gif"),
        ("play {run} --video a.gif --seconds 0", "above 0"),
        ("report {run}/logs --out a.html", "holds no run"),
        ("status {run}/none", "holds no run"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_message, assert_rejected, cartpole_run):
    assert expected_message in assert_rejected(*arguments.format(run=cartpole_run.path).split())


def test_fetch_updates_a_copy_unless_the_copy_was_trained_further(cartpole_run, tmp_path):
    source = shutil.copytree(cartpole_run.path, tmp_path / "source")
    copy = dinoherd.fetch(source, tmp_path / "copy")
    dinoherd.resume(source, steps=100)
    assert dinoherd.status(dinoherd.fetch(source, copy)).env_steps == dinoherd.status(source).env_steps
    copy_env_steps = dinoherd.resume(copy, steps=200).summary.env_steps
    with pytest.raises(dinoherd.BadInput, match="trained on"):
        dinoherd.fetch(source, copy)
    assert dinoherd.status(copy).env_steps == copy_env_steps
