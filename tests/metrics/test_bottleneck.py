import pytest

from dinoherd.metrics.bottleneck import find_bottleneck


@pytest.mark.parametrize(
    ("time_fractions", "expected_bottleneck", "expected_hint"),
    [
        ({"actor_games": 0.8, "actor_inference": 0.2, "learner_update": 0.3}, "games", "waits 70% of the time: add"),
        ({"actor_games": 0.2, "actor_inference": 0.7, "learner_update": 0.3}, "inference", "actors.games"),
        ({"actor_games": 0.2, "actor_chunks": 0.5, "actor_redis": 0.45, "learner_update": 0.2}, "redis", "replay.url"),
        ({"actor_games": 0.1, "learner_intake": 0.45, "learner_redis": 0.4, "learner_update": 0.1}, "redis", "80%"),
        ({"actor_games": 0.3, "learner_update": 0.9, "learner_sampling": 0.6}, "sampling", "learner.batch_size"),
        ({"actor_games": 0.3, "learner_update": 0.9, "learner_sampling": 0.1}, "learner", "samples_per_step"),
    ],
)
def test_bottleneck_is_the_busiest_stage(time_fractions, expected_bottleneck, expected_hint):
    bottleneck, advice = find_bottleneck(time_fractions, inline=False)
    assert bottleneck == expected_bottleneck
    assert expected_hint in advice
