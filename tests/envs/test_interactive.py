"""An env that is advanced frame by frame must behave like the env that the policy was trained on."""

import io
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from dinoherd.envs.vector_env import VectorEnv
from dinoherd.specs import StepType
from tests.helpers import make_settings


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_image_size"),
    [
        ("breakout", {"env.noop_max": 0}, (160, 210)),
        (
            "atari-nature",
            {"env.noop_max": 0, "env.id": "SpaceInvadersNoFrameskip-v4", "env.max_steps": 150},
            (160, 210),
        ),
        ("pong", {"env.noop_max": 0, "env.max_steps": 100}, (160, 210)),
        ("dino", {"env.jitter": 0, "env.delay": 0}, (600, 150)),
    ],
)
def test_stepping_by_frames_matches_whole_steps(preset, overrides, expected_image_size):
    env_settings = make_settings(overrides, preset=preset).env
    with (
        closing(VectorEnv(env_settings, [3], "evaluate")) as reference,
        closing(VectorEnv(env_settings, [3], "interactive")) as interactive,
    ):
        for actions in np.random.default_rng(0).integers(len(reference.spec.actions), size=(250, 1)):
            for _ in range(3):
                interactive.renderer.step_frame(int(actions[0]))
            assert interactive.step(actions) == reference.step(actions)
            assert interactive.step_types == reference.step_types
            assert interactive.scores == reference.scores
            assert interactive.lives == reference.lives
            if reference.step_types[0] != StepType.MID:
                break
            assert np.abs(interactive.observations.astype(int) - reference.observations).max() <= 1
        image = Image.open(io.BytesIO(interactive.renderer.render_png()))
    assert reference.step_types[0] != StepType.MID
    assert image.size == expected_image_size
    assert np.asarray(image.convert("L")).std() > 10
