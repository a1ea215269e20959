"""A setting that the caller sets without effect is rejected, and every other source of values is accepted."""

import shutil

import gymnasium
import pytest

import dinoherd
from dinoherd.configs import keys, loading
from dinoherd.configs.applicability import SCOPES, find_ineffective_keys, require_effective
from dinoherd.configs.conditions import CommandContext
from dinoherd.specs import EnvSpec
from tests.helpers import CATCH, ROOT, SMALL, make_settings

IMAGE_SPEC = EnvSpec.from_frame((84, 84), "uint8", 4, ("noop",))


def is_effective(key, preset, overrides, command="train", **context_fields):
    context = CommandContext(command, make_settings(overrides, preset=preset), **context_fields)
    return not find_ineffective_keys(context, [key])


def test_every_setting_declares_its_scope():
    assert list(SCOPES) == list(keys.get_fields()), "add the setting to SCOPES in dinoherd/configs/applicability.py"


@pytest.mark.parametrize(
    ("key", "preset", "overrides", "enabling_overrides"),
    [
        ("env.wrappers", "atari-nature", {}, {"env.id": "CartPole-v1"}),
        ("env.crop_top", "pong", {"env.kwargs.obs_type": "ram"}, {"env.kwargs.obs_type": "grayscale"}),
        ("env.sticky", "cartpole", {}, {"env.id": "PongNoFrameskip-v4"}),
        ("env.height", "dino-stats", {}, {"env.observe": "pixels"}),
        ("env.region", "dino-classic", {}, {"env.observe": "screenshots"}),
        ("env.delay", "dino-stats", {"env.frame_skip": 1}, {"env.frame_skip": 2}),
        ("env.random_speed", "dino-stats", {"env.acceleration": False}, {"env.acceleration": True}),
        ("env.duck", "page", CATCH, {"env.adapter": str(ROOT / "dinoherd/envs/browser/dino.js")}),
        ("model.channels", "pong", {}, {"model.encoder": "resnet"}),
        ("model.kernels", "atari-nature", {"model.encoder": "resnet"}, {"model.encoder": "auto"}),
        ("model.hidden", "atari-nature", {"model.encoder": "mine:Encoder"}, {"model.encoder": "resnet"}),
        ("model.activation", "pong", {"model.hidden": []}, {"model.encoder": "resnet"}),
        ("model.dropout", "atari-nature", {"model.encoder": "resnet", "model.hidden": []}, {"model.hidden": [8]}),
        ("model.latent", "atari-nature", {}, {"model.encoder": "cvae"}),
        ("model.bins", "cartpole", {"loss.type": "iqn"}, {"loss.type": "hl_gauss"}),
        ("model.max_value", "cartpole", {}, {"model.head": "categorical"}),
        ("model.quantiles", "cartpole", {"loss.type": "hl_gauss"}, {"loss.type": "iqn"}),
        ("loss.munchausen_tau", "cartpole", {}, {"loss.munchausen_alpha": 0.9}),
        ("loss.munchausen_tau", "cartpole", {}, {"loss.type": "mine:Loss"}),
        ("actors.epsilon_spread", "cartpole", {"actors.epsilon": 0}, {"actors.epsilon": 0.1}),
        ("actors.epsilon_decay", "cartpole", {"actors.epsilon": 1}, {"actors.epsilon": 0}),
        ("actors.device", "cartpole", {"learner.device": "cpu"}, {"learner.device": "auto"}),
        ("actors.threads", "cartpole", {}, {"env.id": "ALE/Pong-v5"}),
        ("replay.beta", "dino-classic", {}, {"replay.alpha": 0.5}),
        ("learner.lr_floor", "dino-classic", {}, {"learner.lr_decay_updates": "budget"}),
        ("learner.kl_weight", "pong-cnn", {}, {"model.encoder": "cvae"}),
        ("eval.every", "cartpole", {"eval.share": 0}, {"eval.share": 0.1}),
        ("metrics.host", "cartpole", {"metrics.port": "off"}, {"metrics.port": 0}),
    ],
)
def test_a_setting_depends_on_other_settings(key, preset, overrides, enabling_overrides):
    assert not is_effective(key, preset, overrides, spec=IMAGE_SPEC)
    assert is_effective(key, preset, overrides | enabling_overrides, spec=IMAGE_SPEC)


@pytest.mark.parametrize(
    ("key", "field", "enabling_value"),
    [("replay.url", "inline", False), ("actors.threads", "on_cluster", False), ("demos.share", "has_demos", True)],
)
def test_a_setting_depends_on_command_options(key, field, enabling_value):
    assert is_effective(key, "pong", {}, **{field: enabling_value})
    assert not is_effective(key, "pong", {}, **{field: not enabling_value})


@pytest.mark.parametrize(
    ("arguments", "expected_reason"),
    [
        ("train cartpole --inline env.reward_key=-5", "needs a browser game"),
        ("train cartpole --inline model.channels=[8,8,8]", "needs model.encoder cnn"),
        ("train pong --inline model.channels=[32,64,64]", "needs model.encoder cnn"),
        ("train cartpole --inline demos.share=0.5", "needs --demos"),
        ("train cartpole --inline hang_seconds=9", "without --inline"),
        ("train cartpole --inline neat.games=2", "only to evolve"),
        ("evolve cartpole learner.lr=0.1", "only to train, clone"),
        ("record pong learner.lr=0.1", "only to train, clone"),
        ("record pong env.duck=false", "needs a browser game"),
        ("clone {recording} learner.lr_floor=0.5", "only to train"),
        ("clone {recording} clone.speckle=0.5", "needs a browser game"),
    ],
)
def test_commands_reject_an_ineffective_setting(arguments, expected_reason, assert_rejected, tmp_path):
    words = [word.format(recording=ROOT / "tests/fixtures/recording") for word in arguments.split()]
    message = assert_rejected(*words, "--out", tmp_path / "out")
    assert words[-1].partition("=")[0] in message
    assert "has no effect" in message
    assert expected_reason in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("override", ["env.sticky=0.25", "env.clip_rewards=true", "model.dropout=0.5", "loss.type=iqn"])
def test_eval_rejects_an_ineffective_setting(override, assert_rejected, cartpole_run):
    assert "has no effect" in assert_rejected("eval", cartpole_run.path, override)


def test_the_gymnasium_dino_env_rejects_an_ineffective_argument():
    with pytest.raises(dinoherd.BadInput, match=r"env\.sticky=0\.25 has no effect"):
        gymnasium.make("dinoherd/Dino-v0", sticky=0.25)


def test_a_redis_password_is_neither_shown_nor_compared():
    overrides = {"replay.url": "redis://:hunter2@localhost"}
    context = CommandContext("train", make_settings(overrides, preset="cartpole"), inline=True)
    with pytest.raises(dinoherd.BadInput, match=r"replay\.url=redis://localhost has no effect"):
        require_effective(context, overrides)
    require_effective(context, overrides, inherited={"replay.url": "redis://localhost"})


def test_a_handwritten_config_file_is_checked(assert_rejected, tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "cartpole"\n[env]\nreward_key = -5\n')
    assert "has no effect" in assert_rejected("train", tmp_path / "mine.toml", "--inline", "--out", tmp_path / "run")


def test_ineffective_values_of_a_preset_and_a_saved_config_are_accepted(assert_rejected, tmp_path):
    # The preset has a frame size and convolutions, and CartPole uses neither.
    overrides = SMALL | {"env.id": "CartPole-v1"}
    run = dinoherd.train("pong", overrides, out=tmp_path / "run", steps=50, inline=True, on_notice=print)
    assert "has no effect" in assert_rejected("resume", run.path, "learner.kl_weight=1", "--steps", 50)
    resumed = dinoherd.resume(run, {"model.channels": [24, 32]}, steps=50, on_notice=print)
    assert resumed.summary.env_steps > run.summary.env_steps

    config_path = shutil.copy(run.path / "config.toml", tmp_path / "copy.toml")
    assert loading.is_saved_config(str(config_path))
    copy = dinoherd.train(config_path, out=tmp_path / "copy", steps=50, inline=True, on_notice=print)
    assert copy.settings.model == run.settings.model
    message = assert_rejected("train", config_path, "env.height=40", "--inline", "--out", tmp_path / "rejected")
    assert "env.height=40 has no effect" in message

    dinoherd.train("pong", overrides, out=tmp_path / "warm", init=run.path, steps=50, inline=True)
