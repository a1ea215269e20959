import csv
import json

import msgspec
import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.cluster.runtime_env import build_working_dir
from dinoherd.configs import keys, loading
from dinoherd.experiments.runner.config import ExperimentConfig, Range
from dinoherd.experiments.runner.experiment import ExperimentState
from dinoherd.experiments.runner.trial import InlineTrial, RunResult, list_pending_grid_runs
from dinoherd.experiments.sweeps.config import list_sweep_presets, read_sweep_config
from dinoherd.experiments.sweeps.ranking import rank_arms, to_csv
from tests.helpers import CUE, SMALL, read_csv_rows, run_cli, to_cli_overrides

GRID_TOML = """
preset = "gym"
steps = 800
seeds = [1]
episodes = 4
[arms]  # only the arms set env.id
"=slow" = { env.id = "tests.fake_envs:CueEnv-v0", learner.lr = 1e-9 }
fast = { env.id = "tests.fake_envs:CueEnv-v0" }
"""
SEARCH_TOML = """
preset = "gym"
steps = 400
seeds = [1]
episodes = 2
trials = {trials}
[search]
learner.lr = {{ low = 1e-4, high = 1e-2, log = true }}
"model.hidden" = [[8], [16, 16]]
"""


@pytest.mark.integration
@pytest.mark.soak
def test_grid_ranks_its_arms_and_resumes_with_a_new_seed(tmp_path):
    sweep_file = tmp_path / "sweep.toml"
    output_directory = tmp_path / "output"
    overrides = to_cli_overrides({key: value for key, value in CUE.items() if key != "env.id"})
    sweep_file.write_text(GRID_TOML)
    assert run_cli("sweep", sweep_file, *overrides, "--out", output_directory).returncode == 0
    modification_times = {path: path.stat().st_mtime_ns for path in output_directory.glob("runs/*/summary.json")}

    sweep_file.write_text(GRID_TOML.replace("seeds = [1]", "seeds = [1, 2]"))
    process = run_cli("sweep", sweep_file, *overrides, "--out", output_directory)
    assert (process.returncode, process.stderr) == (0, "")
    assert "needs 2 more runs of 800 steps" in process.stdout
    assert "/tmp/dinoherd-" not in process.stdout, "Tune's log output must be suppressed"
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times

    fast_row, slow_row = read_csv_rows(output_directory / "results.csv")
    assert (fast_row["arm"], fast_row["seed_1"], fast_row["seed_2"]) == ("fast", "10", "10")
    assert slow_row["arm"] == "'=slow"
    assert float(slow_row["mean"]) < 6
    best_settings = loading.resolve_settings(*loading.read_config(str(output_directory / "config.toml")))
    assert best_settings.learner.lr == 1e-3
    assert "1. fast" in (output_directory / "report.html").read_text()
    with pytest.raises(dinoherd.BadInput, match="another sweep"):
        dinoherd.sweep(sweep_file, output_directory, CUE | {"returns.n": 2})


@pytest.mark.integration
@pytest.mark.soak
def test_search_samples_within_its_space_and_resumes_with_more_trials(tmp_path, soak):
    sweep_file = tmp_path / "sweep.toml"
    output_directory = tmp_path / "output"
    overrides = to_cli_overrides(CUE)
    trial_counts = [1, 3] if soak else [3]
    for trial_count in trial_counts:
        sweep_file.write_text(SEARCH_TOML.format(trials=trial_count))
        process = run_cli("sweep", sweep_file, *overrides, "--out", output_directory)
        assert process.returncode == 0, process.stderr
    arms = dinoherd.sweep(sweep_file, output_directory, keys.parse_overrides(overrides))
    assert len({arm.settings["learner.lr"] for arm in arms}) == 3
    assert all(1e-4 <= arm.settings["learner.lr"] <= 1e-2 for arm in arms)
    assert all(arm.settings["model.hidden"] in ([8], [16, 16]) for arm in arms)
    assert arms[0].steps == 400


def test_stored_sweep_state_names_are_stable():
    config = ExperimentConfig(preset="gym", steps=9, search={"returns.n": Range(1, 5)})
    result = RunResult("a", {"returns.n": 2}, 1, "runs/a", steps=9, validation_score=3.0, score=4.0, fast_falls=5.0)
    assert json.loads(msgspec.json.encode(ExperimentState(1, config, [result]))) == {
        "format": 1,
        "plan": {
            "preset": "gym",
            "steps": 9,
            "seeds": [1, 2, 3],
            "episodes": 30,
            "settings": {},
            "arms": {},
            "grid": {},
            "search": {"returns.n": {"low": 1, "high": 5, "log": False}},
            "trials": 20,
        },
        "results": [
            {
                "arm": "a",
                "settings": {"returns.n": 2},
                "seed": 1,
                "run": "runs/a",
                "steps": 9,
                "validation": 3.0,
                "score": 4.0,
                "fast_falls": 5.0,
                "failure": "",
                "env_steps": 0,
                "seconds": 0.0,
            }
        ],
    }


def test_intervals_use_students_t_and_early_stopped_arms_rank_last():
    config = ExperimentConfig(preset="cartpole", steps=100, search={"returns.n": Range(1, 5)})
    complete_runs = [RunResult("a", {}, seed, "", steps=100, score=score) for seed, score in enumerate([1, 2, 6])]
    stopped_run = RunResult("b", {}, 0, "", steps=25, score=9)
    failed_run = RunResult("c", {}, 0, "", failure="NaN")
    complete_arm, stopped_arm = rank_arms(config, [stopped_run, *complete_runs, failed_run])
    assert (complete_arm.mean, complete_arm.low, complete_arm.high) == pytest.approx((3, -3.5724, 9.5724), abs=1e-3)
    _header, row = csv.reader(to_csv([stopped_arm]).decode().splitlines())
    assert row == ["2", "b", "25", "9", "", "", "9", ""]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "steps"),
        ("steps = 9\n[grid]\nlearner.lr = 0.1", "array"),
        ("steps = 9\n[grid]\nlr = [0.1]", "did you mean learner.lr?"),
        ("steps = 9\n[grid]\nlearner.lr = [0.1, 7]", "learner.lr=7"),
        ("steps = 9\n[grid]\nseed = [1, 2]", "`seeds`"),
        ("steps = 9\n[search]\nlearner.lr = { low = 1, high = 0.1 }", "low must be below"),
        ("steps = 9\ntrials = 9000\n[search]\nreturns.n = [1, 2]", "27,000 runs, and the limit is 2,000"),
        ('steps = 9\n[search]\nenv.id = ["CartPole-v1", "Acrobot-v1"]', "varies env.id, which changes what a score"),
        ("steps = 9\n[search]\nenv.max_steps = { low = 10, high = 500 }", "varies env.max_steps"),
        ("steps = 9\n[grid]\nenv.reward_key = [-1, -2]", "env.reward_key=-1 has no effect"),
    ],
)
def test_invalid_sweep_file_is_rejected_before_any_run(text, expected_message, tmp_path, assert_rejected):
    (tmp_path / "sweep.toml").write_text(f'preset = "cartpole"\n{text}')
    assert expected_message in assert_rejected("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "output")
    assert not (tmp_path / "output").exists()


def write_sweep_file(directory, text):
    path = directory / "sweep.toml"
    path.write_text(text)
    return str(path)


def score_pending_runs(config, output_directory):
    """Runs a grid's trials in this process, and saves their results as the sweep would."""
    (results,) = InlineTrial(config, list_pending_grid_runs(config, []), output_directory, None).run_stages()
    assert [result.failure for result in results if result.failure] == []
    (output_directory / "sweep.json").write_bytes(msgspec.json.encode(ExperimentState(1, config, results)))


@pytest.mark.parametrize(
    ("preset", "grid", "expected_task_count"),
    [
        ("atari", {"env.id": ["ALE/Pong-v5", "ALE/Seaquest-v5"]}, 2),
        ("atari", {"env.sticky": [0, 0.25]}, 2),
        ("atari", {"env.fire": [False, True]}, 2),
        ("atari", {"env.frame_skip": [2, 4], "env.max_steps": [100]}, 2),
        ("dino", {"env.max_score": [1000, 10_000]}, 2),
        ("dino", {"env.acceleration": [False, True]}, 2),
        ("cartpole", {"env.kwargs.sutton_barto_reward": [False, True]}, 2),
        ("atari", {"env.frame_skip": [2, 4], "env.stack": [2, 4], "env.height": [42, 84]}, 1),
        ("dino", {"env.duck": [False, True], "env.reward_key": [0, -1], "env.observe": ["pixels", "statistics"]}, 1),
    ],
)
def test_arms_are_ranked_only_against_arms_whose_scores_mean_the_same(preset, grid, expected_task_count):
    config = ExperimentConfig(preset=preset, steps=9, seeds=[1], grid=grid | {"returns.n": [1, 3]})
    results = [
        msgspec.structs.replace(run, score=float(index)) for index, run in enumerate(list_pending_grid_runs(config, []))
    ]
    winners = [arm for arm in rank_arms(config, results) if arm.rank == 1]
    assert len(winners) == len({arm.task for arm in winners}) == expected_task_count
    assert all(arm.settings["returns.n"] == 3 for arm in winners)


def test_sweep_over_games_has_a_best_config_for_each_and_none_overall(tmp_path, capsys):
    output_directory = tmp_path / "output"
    sweep_text = 'preset = "gym"\nsteps = 40\nseeds = [1]\nepisodes = 1\n[grid]\nenv.id = ["Acrobot-v1", "CartPole-v1"]'
    sweep_file = write_sweep_file(tmp_path, sweep_text)
    overrides = to_cli_overrides(SMALL | {"env.max_steps": 5})
    score_pending_runs(read_sweep_config(sweep_file, keys.parse_overrides(overrides)), output_directory)

    assert main(["sweep", sweep_file, *overrides, "--out", str(output_directory)]) == 0
    assert "With env.id=Acrobot-v1:" in capsys.readouterr().out
    rows = read_csv_rows(output_directory / "results.csv")
    assert [(row["rank"], row["task"]) for row in rows] == [("1", "env.id=Acrobot-v1"), ("1", "env.id=CartPole-v1")]
    config_names = sorted(path.name for path in output_directory.glob("*.toml"))
    assert config_names == ["config-1-env.id=Acrobot-v1.toml", "config-2-env.id=CartPole-v1.toml"]
    assert "1. env.id=CartPole-v1" in (output_directory / "report.html").read_text()

    # As after a release that changes a default.
    (saved_config,) = output_directory.glob("runs/1-*/config.toml")
    saved_config.write_text(saved_config.read_text().replace("max_steps = 5\n", "max_steps = 6\n"))
    write_sweep_file(tmp_path, sweep_text.replace("seeds = [1]", "seeds = [1, 2]"))
    with pytest.raises(dinoherd.BadInput, match=r"trained with env\.max_steps=6, and new runs would have"):
        dinoherd.sweep(sweep_file, output_directory, keys.parse_overrides(overrides))


@pytest.mark.soak
@pytest.mark.integration
def test_sweep_that_began_without_sticky_actions_keeps_them_off_for_new_seeds(tmp_path):
    output_directory = tmp_path / "output"
    sweep_text = 'preset = "atari"\nsteps = 40\nseeds = [1]\nepisodes = 1'
    overrides = to_cli_overrides(SMALL | {"env.max_steps": 5})
    sweep_file = write_sweep_file(tmp_path, sweep_text)
    score_pending_runs(read_sweep_config(sweep_file, keys.parse_overrides(overrides)), output_directory)
    saved_config = output_directory / "runs/1-base-seed1/config.toml"
    saved_config.write_text(saved_config.read_text().replace("sticky = 0.25", "sticky = 0.0"))

    write_sweep_file(tmp_path, sweep_text.replace("seeds = [1]", "seeds = [1, 2]"))
    process = run_cli("sweep", sweep_file, *overrides, "--out", output_directory)
    assert process.returncode == 0, process.stderr
    assert "sticky = 0.0" in (output_directory / "runs/1-base-seed2/config.toml").read_text()


def test_search_uploads_the_modules_of_every_choice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module_names = ["first_encoder", "second_encoder", "first_loss", "second_loss"]
    for name in [*module_names, "unrelated"]:
        (tmp_path / f"{name}.py").touch()
    sweep_text = """
        preset = "cartpole"
        steps = 9
        [search]
        model.encoder = ["first_encoder:Encoder", "second_encoder:Encoder"]
        loss.type = ["td", "first_loss:Loss", "second_loss:Loss"]
    """
    config = read_sweep_config(write_sweep_file(tmp_path, sweep_text), {})
    with build_working_dir(config.list_covering_settings()) as working_dir:
        assert {path.stem for path in working_dir.glob("*.py")} == set(module_names)


def test_trials_accept_a_custom_loss_and_a_setting_that_affects_only_another_arm(tmp_path):
    sweep_text = """
        preset = "cartpole"
        steps = 40
        seeds = [1]
        episodes = 1
        [settings]
        model.bins = 11
        [grid]
        loss.type = ["hl_gauss", "dinoherd.losses.td:TdLoss"]
    """
    score_pending_runs(read_sweep_config(write_sweep_file(tmp_path, sweep_text), SMALL), tmp_path / "output")


def test_built_in_sweeps_are_valid():
    arm_counts = {name: len(read_sweep_config(name, {}).expand_grid()) for name in list_sweep_presets()}
    assert arm_counts == {"ducking": 4, "encoders": 3, "switches": 5}


@pytest.mark.parametrize("arm", ["cnn", "mlp", "cvae"])
def test_encoders_sweep_matches_the_pong_presets(arm):
    config = read_sweep_config("encoders", {})
    assert (
        config.build_run_request(config.arms[arm]).settings.model == loading.resolve_settings(f"pong-{arm}", {}).model
    )
