"""Converts `--demos` and `--init` into the data that a run stores, so that it can resume without either."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

import torch

from dinoherd.configs import keys, loading
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.saved import find_game_specific_values
from dinoherd.configs.settings import REQUIRED_HEADS, EnvSettings, Settings
from dinoherd.configs.warm_start import WarmStart
from dinoherd.errors import BadInput
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import serialize_tensors
from dinoherd.policies.file import read_policy
from dinoherd.policies.policy import Policy
from dinoherd.replay.demonstrations import get_demo_layout
from dinoherd.replay.recording import Recording, open_recording
from dinoherd.runs.directory import resolve_policy_path
from dinoherd.specs import EnvSpec
from dinoherd.training.request import RunRequest

# A clone's logits are on a different scale from Q-values, and only their ranking of the actions is useful.
_CLONE_LOGIT_SCALE = 0.01
_LOSS_BY_HEAD = {head: loss_type for loss_type, head in REQUIRED_HEADS.items()}
_FRAME_SHAPE_NAMES = ("height", "width", "stack", "flatten")
_CROP_NAMES = ("crop_top", "crop_bottom")  # specific to a game


class WarmStartSources(NamedTuple):
    recording: Recording | None  # from --demos
    policy: Policy | None  # from --init

    @classmethod
    def read(cls, demos: Path | None, init: Path | None, request: RunRequest) -> Self:
        recording = open_recording(demos) if demos else None
        if recording and recording.env.observe == "screenshots":
            raise BadInput(
                f"--demos {demos} contains screenshots, which have no rewards: use `clone`, or play with `record`"
            )
        policy = None
        if init:
            encoder_override = {key: value for key, value in request.overrides.items() if key == "model.encoder"}
            policy = read_policy(resolve_policy_path(init), encoder_override, for_playing=False)
        return cls(recording, policy)

    def adapt_request(self, request: RunRequest) -> RunRequest:
        """Adopts the policy's model settings, and the source's frame shape, which a GPU preset must not change."""
        model_overrides: FlatConfig = {}
        if self.policy:
            source_env = self.policy.settings.env
            if source_env.kind != request.settings.env.kind:
                raise BadInput(
                    f"the policy of --init is for an env of kind {source_env.kind}, not {request.settings.env.kind}:"
                    " use the preset that it was trained with"
                )
            policy_config = keys.to_flat(self.policy.settings)
            model_overrides = {key: value for key, value in policy_config.items() if key.startswith("model.")}
            model_overrides["model.dropout"] = 0
            if "loss.type" in request.overrides:
                del model_overrides["model.head"]  # it follows the loss
            else:
                model_overrides["loss.type"] = _LOSS_BY_HEAD.get(self.policy.settings.model.head, "td")
        else:
            assert self.recording
            source_env = self.recording.env

        env_overrides = _get_frame_overrides(source_env, request.settings.env) | self._get_demo_overrides(request)
        variants = (request.settings, request.gpu_settings)
        has_same_env = all(env_overrides.items() <= keys.to_flat(variant).items() for variant in variants)
        if has_same_env and not model_overrides:
            return request
        adopted = model_overrides | env_overrides
        return RunRequest.from_preset(request.preset, adopted | request.overrides, adopted | (request.inherited or {}))

    def _get_demo_overrides(self, request: RunRequest) -> FlatConfig:
        """Returns the settings for the preset's own game that the recording has, even if it is of another game.

        Version 0.3.0 applied them to every game, and a run must have the rewards of its demonstrations.
        """
        if not self.recording:
            return {}
        recorded_values = find_game_specific_values(self.recording.env)
        game_table = loading.get_default_game_table(request.preset)
        return {key: value for key, value in game_table.items() if recorded_values.get(key) == value}

    def build_warm_start(self, settings: Settings, spec: EnvSpec, on_notice: Callable[[str], None]) -> WarmStart:
        return WarmStart(self._build_weights(settings, spec, on_notice), self._build_demo_chunks(settings, spec))

    def _build_weights(self, settings: Settings, spec: EnvSpec, on_notice: Callable[[str], None]) -> bytes | None:
        if not self.policy:
            return None
        source_spec, source_settings = self.policy.spec, self.policy.settings
        if (source_spec.fields, source_spec.stack) != (spec.fields, spec.stack):
            raise BadInput(f"the policy of --init is for {source_spec}, not {spec}: use its preset and settings")
        tensors = self.policy.network.state_dict()
        is_same_game = source_settings.env.game == settings.env.game and source_spec.actions == spec.actions
        if not is_same_game or source_settings.model.head != settings.model.head:
            tensors = _replace_head(tensors, settings, spec)
            on_notice(
                f"--init has a {source_settings.model.head} head for {source_settings.env.id}: keeping its encoder,"
                f" and starting a new {settings.model.head} head for {settings.env.id}"
            )
        elif self.policy.kind == "clone":
            tensors |= {
                name: _CLONE_LOGIT_SCALE * tensor for name, tensor in tensors.items() if name.startswith("head.")
            }
        try:
            weights = serialize_tensors(tensors)
            Policy(spec, settings, weights)  # verifies that the weights load
        except RuntimeError:
            raise BadInput("the weights of --init do not match the network: remove the model.* overrides") from None
        return weights

    def _build_demo_chunks(self, settings: Settings, spec: EnvSpec) -> list[bytes]:
        if not self.recording:
            return []
        self.recording.require_compatible(spec, settings.env)
        if settings.learner.batch_size < 2:
            raise BadInput(
                f"learner.batch_size={settings.learner.batch_size} cannot mix demonstrations with the agent's"
                " experience: set it to at least 2"
            )
        trajectory, _ = self.recording.read_trajectory()
        if len(trajectory.step_types) == 0:
            raise BadInput(f"--demos {self.recording.path} has no steps: add some with `record`")
        return list(trajectory.pack_chunks(get_demo_layout(spec, settings)))


def _replace_head(tensors: dict[str, torch.Tensor], settings: Settings, spec: EnvSpec) -> dict[str, torch.Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        head_state = QNetwork(spec, settings.model).head.state_dict(prefix="head.")
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("head.")} | head_state


def _get_frame_overrides(source: EnvSettings, target: EnvSettings) -> FlatConfig:
    if source.kind != target.kind:
        return {}
    names = _FRAME_SHAPE_NAMES + _CROP_NAMES if source.game == target.game else _FRAME_SHAPE_NAMES
    return {f"env.{name}": getattr(source, name) for name in names}
