"""The policy file: safetensors, with the env spec and the env and model settings in the header."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dinoherd.configs import keys, user_code
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import Command, CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.loading import migrate_saved_config
from dinoherd.configs.saved import override_saved_config, select_relevant_env_settings
from dinoherd.configs.stored_spec import StoredEnvSpec
from dinoherd.errors import BadInput
from dinoherd.models.tensor_file import Header, read_header, serialize_with_checksum
from dinoherd.policies.policy import Policy, PolicyKind

FORMAT = 2
MAX_FILE_BYTES = 2 << 30


class _Header(Header):
    kind: PolicyKind
    game: StoredEnvSpec
    settings: dict[str, Any]
    env_steps: int
    score: float | None  # mean of the evaluation that selected it


def is_policy_setting(key: str) -> bool:
    return key in ("seed", "eval.epsilon", "eval.games") or key.startswith(("env.", "model."))


def encode_policy(policy: Policy, env_steps: int, score: float | None) -> bytes:
    config = keys.to_flat(policy.settings)
    settings = {key: value for key, value in config.items() if is_policy_setting(key) and not key.startswith("env.")}
    settings |= select_relevant_env_settings(policy.settings.env)
    header = _Header(policy.kind, StoredEnvSpec.from_spec(policy.spec), settings, env_steps, score, format=FORMAT)
    return serialize_with_checksum(policy.network.state_dict(), header)


def read_policy(path: Path, overrides: FlatConfig, *, for_playing: bool, command: Command | None = None) -> Policy:
    """The env's code must be trusted only if the policy is `for_playing`.

    `overrides` must have an effect in `command`, which by default is "eval" if `for_playing` and otherwise "load".
    """
    header, data = _read_file(path)
    saved = {key: value for key, value in keys.flatten(header.settings).items() if is_policy_setting(key)}
    saved = migrate_saved_config(saved)
    used = saved if for_playing else {"model.encoder": saved.get("model.encoder")}
    user_code.require_trusted(path, used, overrides)
    settings = keys.build_settings(override_saved_config(saved, overrides))
    spec = header.game.to_spec()
    default_command: Command = "eval" if for_playing else "load"
    require_effective(CommandContext(command or default_command, settings, spec), overrides, inherited=saved)
    try:
        return Policy(spec, settings, data, header.kind)
    except RuntimeError, SafetensorError:
        raise BadInput(f"the weights in {path} do not match the network: remove the model.* overrides") from None


def read_saved_score(path: Path) -> float | None:
    """Returns None for a policy that is missing, corrupt or not yet evaluated: any other may replace it."""
    try:
        header, _ = _read_file(path)
    except BadInput:
        return None
    return header.score


def _read_file(path: Path) -> tuple[_Header, bytes]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise BadInput(f"{path} is not a regular file of at most 2 GiB: pass a run directory or a policy file")
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path} ({error.strerror}): pass a run directory or a policy file") from None
    return read_header(data, _Header, FORMAT, str(path), "copy policy.safetensors again from its run"), data
