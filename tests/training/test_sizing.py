import pytest

from dinoherd.configs import loading
from dinoherd.errors import BadInput
from dinoherd.specs import EnvSpec
from dinoherd.system.resources import Hardware
from dinoherd.training.sizing import resolve_resources


def resolve_atari_settings(overrides=None, *, cores=2, memory_bytes=64e9, gpu=False, cluster_cores=None, gpu_memory=0):
    spec = EnvSpec.from_frame((84, 84), "uint8", 4, ("a",))
    settings = loading.resolve_settings("atari-nature", overrides or {}, gpu=gpu)
    hardware = Hardware(cores, memory_bytes, gpu, cluster_cores, gpu_memory)
    return resolve_resources(settings, spec, hardware, inline=False, allow_shrink=not overrides)


@pytest.mark.parametrize(
    ("cores", "gpu", "expected_actors", "expected_threads"),
    [
        (1, False, 1, 1),
        (2, False, 1, 2),
        (8, False, 2, 6),
        (64, False, 4, 16),
        (1, True, 1, 1),
        (16, True, 2, 1),
        (64, True, 8, 1),
    ],
)
def test_actors_and_threads_scale_with_the_cores(cores, gpu, expected_actors, expected_threads):
    settings = resolve_atari_settings(cores=cores, gpu=gpu)
    assert (settings.actors.count, settings.learner.threads) == (expected_actors, expected_threads)


def test_a_presets_capacity_shrinks_and_an_explicit_one_is_rejected_with_the_maximum():
    max_capacity = resolve_atari_settings(memory_bytes=8e9).replay.capacity
    assert 400_000 < max_capacity < 800_000
    with pytest.raises(BadInput, match=f"replay.capacity={max_capacity + 1} .* at most {max_capacity}$"):
        resolve_atari_settings({"replay.capacity": max_capacity + 1}, memory_bytes=8e9)
    assert resolve_atari_settings({"replay.capacity": max_capacity}, memory_bytes=8e9).replay.capacity == max_capacity


def test_on_a_cluster_actors_scale_with_all_cores_and_the_learner_with_its_own_node():
    assert resolve_atari_settings(cores=4, gpu=True, cluster_cores=12).actors.count == 1 + 8
    settings = resolve_atari_settings(cores=8, cluster_cores=40)
    assert (settings.actors.count, settings.learner.threads) == (4, 8)
    settings = resolve_atari_settings({"actors.count": 1000}, cores=8, memory_bytes=16e9, cluster_cores=40)
    assert settings.replay.capacity == 1_000_000


def test_cpu_actors_fill_a_gpu_nodes_cores():
    overrides = {"actors.device": "cpu", "actors.threads": 1}
    assert resolve_atari_settings(overrides, cores=12, gpu=True).actors.count == 11
    assert resolve_atari_settings(overrides | {"actors.device": "auto"}, cores=12, gpu=True).actors.count == 11
    assert resolve_atari_settings(cores=4, gpu=True).actors.threads == 4


def test_the_replay_is_sized_for_the_memory_that_holds_it():
    def get_capacity(overrides=None, **memory):
        return resolve_atari_settings(overrides, cores=4, gpu=True, **memory).replay.capacity

    assert get_capacity(memory_bytes=8e9, gpu_memory=80e9) == 1_000_000
    assert 300_000 < get_capacity(memory_bytes=64e9, gpu_memory=8e9) < 600_000
    assert get_capacity(memory_bytes=64e9, gpu_memory=4e9) == 1_000_000, "in host memory"
    assert get_capacity({"replay.capacity": 2_000_000}, memory_bytes=64e9, gpu_memory=8e9) == 2_000_000
    with pytest.raises(BadInput, match="set it to at most"):
        get_capacity({"replay.capacity": 2_000_000}, memory_bytes=8e9, gpu_memory=8e9)
