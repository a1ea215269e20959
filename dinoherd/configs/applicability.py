"""Declares when each setting has an effect, and rejects one that the caller sets without effect."""

from collections.abc import Iterable
from typing import NamedTuple

from dinoherd.configs import keys, loading
from dinoherd.configs.conditions import (
    ALE,
    ALE_FRAMES,
    BROWSER,
    BROWSER_FRAMES,
    CUSTOM_LOSS,
    DEMOS,
    DOCTOR,
    GRAYSCALE,
    GYM,
    HIDDEN_LAYERS,
    NOT_INLINE,
    ONE_MACHINE,
    Command,
    CommandContext,
    Condition,
    adapter_reads,
    any_of,
    differs_from,
    equals,
    uses_encoder,
)
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.secret import strip_password
from dinoherd.errors import BadInput

type Commands = tuple[Command, ...]


class Scope(NamedTuple):
    """A setting has an effect in these commands, if all of the conditions hold."""

    commands: Commands
    conditions: tuple[Condition, ...]


def _scope(commands: Commands, *conditions: Condition) -> Scope:
    return Scope(commands, conditions)


_TRAIN: Commands = ("train",)
_CLONE: Commands = ("clone",)
_EVOLVE: Commands = ("evolve",)
_RUN: Commands = ("train", "evolve")
_FIT: Commands = ("train", "clone")  # they build a network
_MEMORY: Commands = ("train", "doctor")  # they size the replay buffer
_REWARD: Commands = ("train", "record", "record --agent")  # the others use only the game's score
_LOCKSTEP: Commands = ("train", "evolve", "record --agent", "eval")
_ENV: Commands = ("train", "evolve", "record", "record --agent", "eval", "play")
_POLICY: Commands = ("record --agent", "eval", "play")  # they play a saved policy

_BUILT_IN_ENCODER = uses_encoder("cnn", "small_cnn", "resnet", "mlp", "cvae")
_CONVOLUTIONS = uses_encoder("cnn", "small_cnn", "resnet", "cvae")
_MARGIN_LOSS = differs_from("demos.weight", 0)

# No entry is a pattern, so a new setting has no scope until it is added here. A test checks that none is missing.
SCOPES: dict[str, Scope] = {
    "seed": _scope((*_ENV, "clone")),
    "checkpoint_seconds": _scope(_RUN),
    "hang_seconds": _scope(_TRAIN, NOT_INLINE),
    "budget.steps": _scope(_RUN),
    "budget.minutes": _scope(_RUN),
    "env.id": _scope(_ENV),
    "env.kwargs": _scope(_ENV, any_of(GYM, ALE)),
    "env.wrappers": _scope(_ENV, GYM),
    "env.masks": _scope(_ENV, GYM, equals("env.flatten", False)),
    "env.exclusive": _scope(_ENV, GYM),
    "env.flatten": _scope(_ENV, GYM),
    "env.stack": _scope(_ENV),
    "env.frame_skip": _scope(_ENV),
    "env.clip_rewards": _scope(_REWARD),
    "env.max_steps": _scope(_ENV),
    "env.height": _scope(_ENV, any_of(ALE_FRAMES, BROWSER_FRAMES)),
    "env.width": _scope(_ENV, any_of(ALE_FRAMES, BROWSER_FRAMES)),
    "env.crop_top": _scope(_ENV, ALE_FRAMES),
    "env.crop_bottom": _scope(_ENV, ALE_FRAMES),
    "env.sticky": _scope(_ENV, ALE),
    "env.noop_max": _scope(_ENV, ALE),
    "env.fire": _scope(_ENV, ALE),
    "env.reward_life": _scope(_REWARD, ALE),
    "env.page": _scope(_ENV, BROWSER),
    "env.adapter": _scope(_ENV, BROWSER),
    "env.allow_hosts": _scope(_ENV, BROWSER, differs_from("env.id", "dino")),
    "env.browser": _scope((*_ENV, "doctor"), any_of(BROWSER, DOCTOR)),
    "env.observe": _scope(_ENV, BROWSER),
    "env.region": _scope((*_ENV, "clone"), BROWSER, equals("env.observe", "screenshots")),
    "env.max_score": _scope((*_ENV, "clone"), BROWSER),
    "env.jitter": _scope(_LOCKSTEP, BROWSER),
    "env.delay": _scope(_LOCKSTEP, BROWSER, differs_from("env.frame_skip", 1)),
    "env.reward_step": _scope(_REWARD, BROWSER),
    "env.reward_crash": _scope(_REWARD, BROWSER),
    "env.reward_point": _scope(_REWARD, BROWSER),
    "env.reward_key": _scope(_REWARD, BROWSER),
    "env.duck": _scope(_ENV, BROWSER, adapter_reads("duck")),
    "env.acceleration": _scope(_ENV, BROWSER, adapter_reads("acceleration")),
    "env.random_speed": _scope(_RUN, BROWSER, adapter_reads("random_speed"), equals("env.acceleration", True)),
    "model.encoder": _scope((*_FIT, *_POLICY, "load")),
    "model.channels": _scope(_FIT, uses_encoder("cnn", "resnet", "cvae")),
    "model.kernels": _scope(_FIT, uses_encoder("cnn", "cvae")),
    "model.strides": _scope(_FIT, uses_encoder("cnn", "cvae")),
    "model.small_channels": _scope(_FIT, uses_encoder("small_cnn")),
    "model.hidden": _scope(_FIT, _BUILT_IN_ENCODER),
    "model.latent": _scope(_FIT, uses_encoder("cvae")),
    "model.activation": _scope(_FIT, _BUILT_IN_ENCODER, any_of(_CONVOLUTIONS, HIDDEN_LAYERS)),
    "model.layer_norm": _scope(_FIT, _BUILT_IN_ENCODER, HIDDEN_LAYERS),
    "model.dropout": _scope(_FIT, _BUILT_IN_ENCODER, HIDDEN_LAYERS),
    "model.standardize": _scope(_FIT),
    "model.dueling": _scope(_FIT),
    "model.noisy": _scope(_TRAIN),
    "model.head": _scope(_FIT),
    "model.bins": _scope(_FIT, equals("model.head", "categorical")),
    "model.max_value": _scope(_FIT, equals("model.head", "categorical")),
    "model.quantiles": _scope(_TRAIN, equals("model.head", "quantile")),
    "loss.type": _scope(_TRAIN),
    "loss.munchausen_alpha": _scope(_TRAIN),
    "loss.munchausen_tau": _scope(_TRAIN, any_of(differs_from("loss.munchausen_alpha", 0), CUSTOM_LOSS)),
    "actors.count": _scope(_MEMORY),
    "actors.games": _scope(_MEMORY),
    "actors.epsilon": _scope(_TRAIN),
    "actors.epsilon_spread": _scope(_TRAIN, differs_from("actors.epsilon", 0, 1)),
    "actors.epsilon_decay": _scope(_TRAIN, differs_from("actors.epsilon", 1)),
    "actors.device": _scope(_TRAIN, differs_from("learner.device", "cpu", "mps")),
    "actors.threads": _scope(_TRAIN, ALE, any_of(ONE_MACHINE, differs_from("actors.device", "cpu"))),
    "replay.url": _scope(_MEMORY, NOT_INLINE),
    "replay.capacity": _scope(_MEMORY),
    "replay.warmup": _scope(_MEMORY),
    "replay.samples_per_step": _scope(_TRAIN),
    "replay.chunk_steps": _scope(_MEMORY),
    "replay.alpha": _scope(_TRAIN),
    "replay.initial_priority": _scope(_TRAIN, differs_from("replay.alpha", 0)),
    "replay.beta": _scope(_TRAIN, differs_from("replay.alpha", 0)),
    "returns.gamma": _scope(_TRAIN),
    "returns.n": _scope(_MEMORY),
    "returns.double": _scope(_TRAIN),
    "returns.gap": _scope(_TRAIN),
    "learner.device": _scope((*_FIT, "doctor")),
    "learner.precision": _scope(_TRAIN),
    "learner.threads": _scope(_FIT),
    "learner.batch_size": _scope((*_FIT, "doctor")),
    "learner.lr": _scope(_FIT),
    "learner.lr_decay_updates": _scope(_TRAIN),
    "learner.lr_floor": _scope(_TRAIN, differs_from("learner.lr_decay_updates", 0)),
    "learner.adam_eps": _scope(_TRAIN),
    "learner.max_grad_norm": _scope(_TRAIN),
    "learner.average_updates": _scope(_TRAIN),
    "learner.reconstruction_weight": _scope(_TRAIN, uses_encoder("cvae")),
    "learner.kl_weight": _scope(_TRAIN, uses_encoder("cvae")),
    "learner.target_every": _scope(_TRAIN),
    "learner.broadcast_every": _scope(_TRAIN),
    "eval.episodes": _scope(_RUN),
    "eval.games": _scope((*_RUN, "eval")),
    "eval.epsilon": _scope((*_RUN, "clone", *_POLICY)),
    "eval.every": _scope(_RUN, differs_from("eval.share", 0)),
    "eval.share": _scope(_RUN),
    "demos.pretrain_updates": _scope(_TRAIN, DEMOS),
    "demos.share": _scope(_TRAIN, DEMOS),
    "demos.margin": _scope(_TRAIN, DEMOS, _MARGIN_LOSS),
    "demos.weight": _scope(_TRAIN, DEMOS),
    "demos.shift": _scope(_TRAIN, DEMOS, GRAYSCALE),
    "demos.fade_updates": _scope(_TRAIN, DEMOS, _MARGIN_LOSS),
    "clone.epochs": _scope(_CLONE),
    "clone.patience": _scope(_CLONE),
    "clone.balance": _scope(_CLONE),
    "clone.shift": _scope(_CLONE, GRAYSCALE),
    "clone.speckle": _scope(_CLONE, BROWSER_FRAMES),
    "clone.weight_decay": _scope(_CLONE),
    "neat.population": _scope(_EVOLVE),
    "neat.games": _scope(_EVOLVE),
    "neat.max_steps": _scope(_EVOLVE),
    "metrics.host": _scope(_RUN, differs_from("metrics.port", "off")),
    "metrics.port": _scope(_RUN),
}


def find_ineffective_keys(context: CommandContext, candidate_keys: Iterable[str]) -> dict[str, str]:
    """Returns the reason for each of `candidate_keys` that has no effect in `context`."""
    reasons = {}
    for key in candidate_keys:
        commands, conditions = SCOPES[keys.get_field_key(key)]
        unmet_conditions = [condition for condition in conditions if not condition.holds(context)]
        if context.command not in commands:
            reasons[key] = f"it applies only to {', '.join(commands)}"
        elif unmet_conditions:
            reasons[key] = f"it needs {unmet_conditions[0].description.replace('`', '')}"
    return reasons


def require_effective(
    context: CommandContext, overrides: FlatConfig, *, preset: str = "", inherited: FlatConfig | None = None
) -> None:
    """Rejects an override that has no effect in `context`, unless it repeats the value that the setting already has.

    That value is from `inherited`, such as a saved config, or else from `preset`, or else the default.
    """
    baseline = loading.read_preset(preset) | (inherited or {})
    for key, reason in find_ineffective_keys(context, overrides).items():
        value = overrides[key]
        if isinstance(value, str):
            value = strip_password(value)  # a saved URL has no password, and the message must not show one
        baseline_entry = {key: baseline[key]} if key in baseline else {}
        if keys.build_settings({key: value}) != keys.build_settings(baseline_entry):
            raise BadInput(f"{key}={value} has no effect, since {reason}: remove it")
