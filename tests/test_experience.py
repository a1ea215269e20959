"""The counting env through actor, chunk and replay buffer, checked against its rules."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dinoherd.actors.actor import Actor
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.replay.buffer import PrioritizedReplayBuffer
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.transport.store import FlowControl, MemoryStore
from tests.fake_envs import CountingEnv
from tests.helpers import COUNTING, make_settings


def collect_chunks(settings, chunk_count):
    """Returns the chunks' bytes, and every stack that the actor saw, by its newest frame."""
    store = MemoryStore()
    store.set_flow_control(FlowControl(10**9, 0))
    actor = Actor(settings, 0, 0, store, None)
    packed = []
    stacks_by_frame = {}
    compute_q_values = actor._compute_q_values

    def record_stacks(envs):
        for stack in envs.observations.reshape(envs.initial_env_count, -1, 4):
            stacks_by_frame[tuple(stack[-1, :3])] = stack  # not a copy: later steps must leave it unchanged
        return compute_q_values(envs)

    actor._compute_q_values = record_stacks
    while len(packed) < chunk_count:
        actor.step()
        packed += [entry.data for entry in store.read(1, wait=False)]
    actor.close()
    return packed, stacks_by_frame


def check_samples(stack, n, chunk_steps, lost_index, device, thread_count=1):
    overrides = {"actors.threads": thread_count, "env.stack": stack, "returns.n": n, "replay.chunk_steps": chunk_steps}
    settings = make_settings(
        COUNTING, overrides, {"returns.gamma": 0.5, "replay.capacity": 12 * chunk_steps, "replay.alpha": 0}
    )
    layout = ChunkLayout.from_settings(get_env_spec(settings.env), settings)
    buffer = PrioritizedReplayBuffer(layout, settings.replay, settings.returns, device, seed=0)
    packed, stacks_by_frame = collect_chunks(settings, chunk_count=8)  # the buffer holds three
    for index, data in enumerate(packed):
        if index == lost_index:
            continue
        buffer.add(buffer.prepare(layout.unpack(data)))
        batch = [column.cpu().numpy() for column in buffer.sample(48)]
        for observation, action, reward, discount, next_observation, *_ in zip(*batch, strict=True):
            observation, next_observation = observation.reshape(stack, 4), next_observation.reshape(stack, 4)
            seed, episode, frame, _ = observation[-1]
            remaining_steps = CountingEnv.get_episode_length(seed, episode) - (frame - 1)
            bootstrap_steps = min(n, remaining_steps)
            assert bootstrap_steps > 0, "a final frame has no action"
            assert np.array_equal(observation, stacks_by_frame[seed, episode, frame])
            assert np.array_equal(next_observation, stacks_by_frame[seed, episode, frame + bootstrap_steps])
            assert action == stacks_by_frame[seed, episode, frame + 1][-1, 3]
            assert reward == sum(0.5**k * (frame + k) for k in range(bootstrap_steps))
            assert discount == (0 if bootstrap_steps == remaining_steps and episode % 2 == 0 else 0.5**bootstrap_steps)


@given(st.integers(1, 5), st.integers(1, 6), st.integers(1, 9), st.integers(0, 8), st.integers(1, 2))
def test_samples_are_what_the_policy_saw(stack, n, chunk_steps, lost_index, thread_count):
    check_samples(stack, n, chunk_steps, lost_index, torch.device("cpu"), thread_count)


def test_samples_are_correct_on_each_device(device):
    check_samples(4, 3, 8, 2, device)


def test_every_step_is_stored_once():
    settings = make_settings(COUNTING, {"env.stack": 4, "replay.alpha": 0})
    layout = ChunkLayout.from_settings(get_env_spec(settings.env), settings)
    buffer = PrioritizedReplayBuffer(layout, settings.replay, settings.returns, torch.device("cpu"), seed=0)
    steps = sum(buffer.add(buffer.prepare(layout.unpack(data))) for data in collect_chunks(settings, chunk_count=5)[0])
    sampled = {tuple(stack[-1, :3].tolist()) for stack in buffer.sample(10_000).observations}
    assert len(sampled) == steps
    for seed, episode, frame in sampled:
        previous = (
            (episode, frame - 1) if frame > 1 else (episode - 1, CountingEnv.get_episode_length(seed, episode - 1))
        )
        assert (episode, frame) == (0, 1) or (seed, *previous) in sampled


@pytest.mark.parametrize("stack", [1, 3])
def test_stacks_start_with_zeros(stack):
    _, stacks_by_frame = collect_chunks(make_settings(COUNTING, {"env.stack": stack}), chunk_count=3)
    for (_, _, frame), frames in stacks_by_frame.items():
        assert frames[:, 2].tolist() == [max(0, frame - age) for age in reversed(range(stack))]
