import random
from contextlib import contextmanager

import numpy as np
import pytest
import safetensors.torch
import torch

from dinoherd.actors.actor import Actor
from dinoherd.configs.settings import ModelSettings
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.errors import RunFailed
from dinoherd.learner import learner as learner_module
from dinoherd.learner.learner import Learner
from dinoherd.learner.placement import choose_placement, count_multiplications
from dinoherd.models.cuda_graph import CudaGraphRunner
from dinoherd.models.network import QNetwork
from dinoherd.replay.rate_limiter import compute_max_lag_chunks, compute_max_unread_chunks
from dinoherd.replay.transport.store import FileStore, MemoryStore, StoreUnavailableError
from dinoherd.specs import EnvSpec
from dinoherd.training.inline import LocalWeightStore
from tests.helpers import CUE, SMALL, make_settings
from tests.learner.agents import AGENTS


def make_workers(*overrides, store=None, checkpoint=None, asynchronous=False):
    settings = make_settings(SMALL, *overrides, preset="cartpole")
    store = store or MemoryStore()
    weights = LocalWeightStore()
    learner = Learner(settings, get_env_spec(settings.env), 0, store, weights, checkpoint, asynchronous=asynchronous)
    actors = [
        Actor(settings, index, index, store, weights, asynchronous=asynchronous)
        for index in range(settings.actors.count)
    ]
    return learner, actors, store


def train_until(learner, actor, update_count):
    while learner._updater.update_count < update_count:
        actor.step()
        learner.step()


@pytest.mark.parametrize("actor_count", [1, 3, 12])
@pytest.mark.parametrize("learner_fraction", [0.1, 0.9])
def test_the_replay_ratio_holds_whichever_side_is_faster(actor_count, learner_fraction):
    learner, actors, store = make_workers({"actors.count": actor_count, "replay.samples_per_step": 2})
    rng = random.Random(0)
    while learner._ingestor.env_steps < 1500:
        worker = learner if rng.random() < learner_fraction else rng.choice(actors)
        worker.step()
        assert len(store._unread) <= compute_max_lag_chunks(actor_count) + actor_count, "Redis would trim the rest"
    counters = learner.get_report().counters
    assert counters.learner_samples / (counters.env_steps - 100) == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("chunk_steps", [1, 8])
def test_background_threads_keep_the_ratio_and_the_write_limit(chunk_steps, device):
    overrides = {"replay.samples_per_step": 2, "replay.chunk_steps": chunk_steps, "learner.device": device.type}
    learner, (actor,), store = make_workers(overrides, {"actors.device": "auto"}, asynchronous=True)
    while learner._ingestor.env_steps < 1500:
        for _ in range(10):
            actor.step()
        learner.step()
        assert store._position - learner._ingestor._position <= compute_max_unread_chunks(1)
    counters = learner.get_report().counters
    assert counters.learner_samples / (counters.env_steps - 100) == pytest.approx(2, rel=0.05)
    assert counters.lost_chunks == 0
    assert counters.updates - 32 < actor.get_report().weights_update_count <= counters.updates
    actor.close()
    learner.close()


def test_a_captured_checkpoint_is_unaffected_by_later_updates(device):
    learner, (actor,), _ = make_workers({"learner.device": device.type})
    train_until(learner, actor, update_count=10)
    expected = learner.get_state()
    serialize_state = learner.capture_state()
    train_until(learner, actor, update_count=30)
    assert serialize_state() == expected != learner.get_state()


def test_a_replay_in_host_memory_is_announced_and_learned_from(device, monkeypatch):
    monkeypatch.setattr(
        learner_module, "choose_placement", lambda *args: choose_placement(*args)._replace(has_host_replay=True)
    )
    learner, (actor,), _ = make_workers(CUE, {"learner.device": device.type, "replay.alpha": 0.5})
    train_until(learner, actor, update_count=300)
    assert "host memory" in learner.get_report().notices[0]
    actor.get_report()
    train_until(learner, actor, update_count=400)
    assert max(episode.score for episode in actor.get_report().episodes) == 10
    td_errors = np.concatenate(list(learner._buffer.get_priorities().values()))
    assert np.median(td_errors) < 0.2, "the errors of an untrained network are near 1"


def test_out_of_gpu_memory_names_the_setting_to_lower(monkeypatch):
    def fail_allocation(_batch):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    learner, (actor,), _ = make_workers()
    monkeypatch.setattr(learner._updater, "compute_gradients", fail_allocation)
    with pytest.raises(RunFailed, match=r"out of GPU memory: lower learner\.batch_size"):
        train_until(learner, actor, update_count=1)


def test_convolutions_count_once_per_position():
    spec = EnvSpec.from_frame((84, 84), "uint8", 4, tuple("abcdef"))
    expected = 20**2 * 32 * 4 * 8**2 + 9**2 * 64 * 32 * 4**2 + 7**2 * 64 * 64 * 3**2 + 3136 * 512 + 512 * 7
    assert count_multiplications(QNetwork(spec, ModelSettings()), spec) == expected


def test_without_the_rate_limiter_neither_side_waits():
    learner, (actor,), store = make_workers({"replay.samples_per_step": "none"})
    learner.step()
    for _ in range(200):
        actor.step()
    assert len(store._unread) > 20
    for _ in range(300):
        learner.step()
    counters = learner.get_report().counters
    assert counters.learner_samples > 10 * counters.env_steps


def test_lost_and_corrupt_chunks_are_counted_and_block_no_worker():
    learner, (actor,), store = make_workers()
    for iteration in range(600):
        actor.step()
        if store._unread and store._position == 3:
            store._unread.pop()
        if iteration == 100:
            store.append(b"not a chunk")
        learner.step()
    counters = learner.get_report().counters
    assert counters.lost_chunks == 2
    assert counters.updates > 300


@pytest.mark.parametrize("alpha", [0.5, 1])
def test_a_restart_restores_counters_weights_replay_and_priorities_without_updating(alpha, tmp_path):
    overrides = {"replay.capacity": 320, "replay.alpha": alpha, "learner.average_updates": 5}
    learner, (actor,), store = make_workers(overrides, store=FileStore(tmp_path, 10))
    for _ in range(300):
        actor.step()
        learner.step()
    while store._unread:
        learner.step()
    restored, _, _ = make_workers(overrides, store=FileStore(tmp_path, 10), checkpoint=learner.get_state())
    for _ in range(50):
        restored.step()
    assert restored.get_report().counters == learner.get_report().counters
    assert restored.get_policy_weights() == learner.get_policy_weights()
    expected = learner._buffer.get_priorities()
    actual = restored._buffer.get_priorities()
    assert len(expected) == len(list(tmp_path.iterdir())) == 10
    for checksum, priorities in expected.items():
        assert actual[checksum] == pytest.approx(priorities, rel=1e-4)


def test_an_actor_holds_one_chunk_while_the_store_is_unavailable(monkeypatch):
    def fail_append(_data):
        raise StoreUnavailableError

    learner, (actor,), store = make_workers({"replay.samples_per_step": "none"})
    learner.step()
    with monkeypatch.context() as outage:
        outage.setattr(store, "append", fail_append)
        for _ in range(500):
            actor.step()
    assert actor._groups[0].envs.lengths.max() <= 8 + 3
    actor.step()
    assert len(store._unread) == 1


@contextmanager
def forbid_synchronization(device):
    if device.type != "cuda":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("agent", ["mlp", "hl-gauss", "noisy-iqn"])
def test_a_captured_update_matches_an_eager_one_and_never_synchronizes(agent, device, monkeypatch):
    """A CPU has no graphs, so there both learners call the function that a GPU would capture."""

    def run_eagerly(function, _device, _generators):
        return function

    overrides = {
        "learner.device": device.type,
        "learner.lr_decay_updates": 40,
        "learner.broadcast_every": 10**6,
        "learner.average_updates": 3,
        "replay.alpha": 0.5,
        "replay.capacity": 320,
    }
    monkeypatch.setattr(
        learner_module, "choose_placement", lambda *args: choose_placement(*args)._replace(use_cuda_graph=True)
    )
    results = []
    for runner in (CudaGraphRunner if device.type == "cuda" else run_eagerly, run_eagerly):
        monkeypatch.setattr(learner_module, "CudaGraphRunner", runner)
        learner, (actor,), _ = make_workers(AGENTS[agent], overrides)
        train_until(learner, actor, update_count=6)  # the capture synchronizes
        while learner._updater.update_count < 100:
            actor.step()
            with forbid_synchronization(device):
                learner.step()
        results.append(safetensors.torch.load(learner.get_state()))
    assert results[0]["priorities/errors"].unique().numel() > 100
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
