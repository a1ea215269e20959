import numpy as np
import pytest

from dinoherd.actors.chunk_builder import ChunkBuilder
from dinoherd.configs.settings import ReturnSettings, Settings
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.returns import compute_n_step_returns
from dinoherd.specs import FRAME_FIELD, EnvSpec, StepType

MID = np.array([StepType.MID], np.uint8)


def test_initial_priorities_bootstrap_from_allowed_actions():
    spec = EnvSpec.from_frame((1,), "uint8", 1, ("a", "b"), has_action_mask=True)
    builder = ChunkBuilder(
        ChunkLayout(spec, env_count=1, steps=1, n=1), Settings(returns=ReturnSettings(gamma=0.5, n=1))
    )
    for q_values in ([[2, 0]], [[10, 90]]):
        builder.add_observation(spec.pack_frames({FRAME_FIELD: [[0]]}, [[1, 0]]), MID, q_values, q_values)
        builder.add_action(np.array([0]), np.array([1.0]))
    assert builder.flush().priorities.tolist() == [[1 + 0.5 * 10 - 2]]


@pytest.mark.parametrize("step_count", range(12))
@pytest.mark.parametrize(("chunk_steps", "n"), [(4, 3), (2, 5)])
def test_a_partial_flush_stores_every_remaining_step_once(step_count, chunk_steps, n):
    layout = ChunkLayout(EnvSpec.from_frame((1,), "uint8", 2, ("a",)), env_count=1, steps=chunk_steps, n=n)
    builder = ChunkBuilder(layout, Settings(returns=ReturnSettings(gamma=1, n=n)))
    chunks = []
    for step in range(step_count):
        builder.add_observation([[step]], MID, [[0]], [[0]])
        builder.add_action(np.array([0]), np.array([1.0]))
        if builder.is_full:
            chunks.append(builder.flush())
    chunks += builder.flush_partial([[step_count]], MID)

    transitions = []
    for chunk in chunks:
        rewards, discounts, bootstrap_steps = compute_n_step_returns(
            chunk.rewards[:, 1:], chunk.step_types[:, 1:], 1, n
        )
        for row in np.flatnonzero(bootstrap_steps[0]):
            frames = chunk.frames[0, 1:, 0]
            transitions.append((frames[row], frames[row + bootstrap_steps[0, row]], rewards[0, row], discounts[0, row]))
    expected_ends = [min(step + n, step_count) for step in range(step_count)]
    assert transitions == [(step, end, end - step, 1) for step, end in enumerate(expected_ends)]
