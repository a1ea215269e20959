"""`dinoherd check`."""

import json

import numpy as np
import pytest
from PIL import Image

import dinoherd
from dinoherd.checking import random_play
from dinoherd.cli.main import main

MODULE = "tests.envs.gym_envs"


@pytest.fixture(autouse=True)
def shorten_random_play(monkeypatch):
    monkeypatch.setattr(random_play, "SPEED_SECONDS", 0.02)


def run_check(capsys, *arguments):
    exit_code = main(["check", *map(str, arguments)])
    return exit_code, capsys.readouterr().out


def test_json_has_the_fields_the_network_and_the_score_of_random_play(capsys, tmp_path):
    sheet_path = tmp_path / "sheet.png"
    exit_code, output = run_check(capsys, "gym", f"env.id={MODULE}:ImageAndText", "--json", "--out", sheet_path)
    result = json.loads(output)
    assert (exit_code, result["problems"]) == (0, [])
    assert [(field["name"], field["encoder"]) for field in result["fields"]] == [
        ("camera", "cnn"),
        ("sensors.0", "mlp"),
        ("sensors.1", "mlp"),
    ]
    assert result["steps_per_second"] > 0
    assert result["random_score"] == pytest.approx(5, abs=1.2)
    assert "mission" in result["notices"][0]
    assert result["contact_sheet"] == str(sheet_path)
    assert {100, 250} <= set(np.unique(Image.open(sheet_path)))


def test_random_play_obeys_masks_and_a_vector_env_has_no_contact_sheet(capsys, tmp_path):
    exit_code, output = run_check(capsys, "gym", f"env.id={MODULE}:Masked", "--out", tmp_path / "sheet.png")
    assert exit_code == 0
    assert "4, masked" in output
    assert not (tmp_path / "sheet.png").exists()


def test_the_contact_sheet_has_the_colour_screen_beside_grayscale_frames(tmp_path):
    overrides = {"eval.episodes": 1, "actors.games": 1, "env.max_steps": 100}
    result = dinoherd.check("pong", overrides, out=tmp_path / "sheet.png")
    assert result.problems == []
    first_row = np.array(Image.open(tmp_path / "sheet.png"))[130]
    is_gray = first_row.min(axis=1) == first_row.max(axis=1)
    assert not is_gray[8:168].any()
    assert is_gray[168:].mean() > 0.9


@pytest.mark.parametrize(
    ("name", "kwargs", "expected_problem"),
    [
        ("Scripted", {"observation": [0.5]}, "The observation never changes"),
        ("Scripted", {"observation": [2.5], "first_step": 5}, "The field frame has the value 2.5, outside"),
        ("Scripted", {"reward": 0}, "Random play got no reward"),
        ("Unseeded", {}, "The same seed and actions give different observations"),
    ],
)
def test_a_problem_is_reported_with_exit_code_1(name, kwargs, expected_problem, capsys):
    arguments = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    exit_code, output = run_check(capsys, "gym", f"env.id={MODULE}:{name}", *arguments, "--json")
    (problem,) = json.loads(output)["problems"]
    assert exit_code == 1
    assert problem.startswith(expected_problem)


def test_an_endless_env_is_a_problem_until_max_steps_is_lowered(monkeypatch):
    monkeypatch.setattr(random_play, "MAX_PLAY_SECONDS", 0.05)
    overrides = {"env.id": f"{MODULE}:Endless"}
    result = dinoherd.check("gym", overrides)
    assert result.random_score is None
    assert "lower env.max_steps=27000" in result.problems[0]
    assert dinoherd.check("gym", overrides | {"env.max_steps": 1}).problems == []


def test_gymnasiums_warnings_are_shown_but_are_not_problems():
    overrides = {"env.id": f"{MODULE}:Scripted", "env.kwargs.reward": [1]}
    result = dinoherd.check("gym", overrides)
    assert result.problems == []
    assert "reward returned by `step()` must be a float" in result.details["Gymnasium's checker"]


def test_check_rejects_what_train_rejects(assert_rejected, tmp_path):
    assert "old Gym API" in assert_rejected("check", "gym", f"env.id={MODULE}:OldStep")
    assert "has no effect" in assert_rejected("check", "cartpole", "env.sticky=0.5")
    assert ".png" in assert_rejected("check", "pong", "--out", tmp_path / "policy.safetensors")
