"""Resolves an ALE id and its `env.kwargs` to a ROM and the options of its emulator."""

import re
from typing import Literal

import ale_py
import gymnasium
import msgspec

from dinoherd.configs.settings import EnvSettings
from dinoherd.errors import BadInput, suggest_name

gymnasium.register_envs(ale_py)

_ID_DECORATIONS = re.compile(r"^ale/|(-ram)?(noframeskip|deterministic)?(-v\d+)?$|_")
# Arguments of Gymnasium's ALE env that are settings here.
_SETTING_BY_ARGUMENT = {
    "frameskip": "env.frame_skip",
    "repeat_action_probability": "env.sticky",
    "max_episode_steps": "env.max_steps",
}


class AtariOptions(msgspec.Struct, frozen=True):
    """The arguments of Gymnasium's ALE env that `env.kwargs` may set."""

    mode: int | None = None
    difficulty: int | None = None
    full_action_space: bool = False
    obs_type: Literal["grayscale", "ram"] = "grayscale"

    @property
    def needs_emulator(self) -> bool:
        """Whether an option is set that ALE's vector env lacks."""
        return self.mode is not None or self.difficulty is not None or self.obs_type == "ram"


def read_options(settings: EnvSettings) -> AtariOptions:
    for name, value in settings.kwargs.items():
        argument = f"env.kwargs.{name}={value}"
        if name in _SETTING_BY_ARGUMENT:
            raise BadInput(f"{argument} is a setting for an ALE game: use {_SETTING_BY_ARGUMENT[name]}={value}")
        if name not in AtariOptions.__struct_fields__:
            known_names = ", ".join(AtariOptions.__struct_fields__)
            raise BadInput(f"{argument} does not apply to an ALE game, which takes {known_names}: remove it")
    try:
        return msgspec.convert(settings.kwargs, AtariOptions)
    except msgspec.ValidationError as error:
        raise BadInput(
            f"env.kwargs={settings.kwargs} is not valid ({error}): mode and difficulty are integers,"
            " full_action_space is true or false, and obs_type is grayscale or ram"
        ) from None


def list_game_ids() -> list[str]:
    """Returns one id per game."""
    return [env_id for env_id in gymnasium.registry if env_id.startswith("ALE/")]


def find_game_id(name: str) -> str | None:
    """Returns the v5 id of a game, however `name` spells it: `space_invaders` and `ALE/SpaceInvaders-v4` match."""
    ids_by_name = {_normalize_name(game_id): game_id for game_id in list_game_ids()}
    return ids_by_name.get(_normalize_name(name))


def get_rom_name(settings: EnvSettings) -> str:
    game_id = f"{settings.game}-v5"
    if game_id not in gymnasium.registry:
        misspelled_game_id = find_game_id(settings.id)
        hint = f"use env.id={misspelled_game_id}" if misspelled_game_id else _suggest_similar_id(settings)
        raise BadInput(f"env.id={settings.id} is not an ALE game: {hint}")
    return str(gymnasium.spec(game_id).kwargs["game"])


def _suggest_similar_id(settings: EnvSettings) -> str:
    """Keeps the form of the id, since that selects sticky actions."""
    name = settings.game.removeprefix("ALE/")
    titles = [game_id.removeprefix("ALE/").removesuffix("-v5") for game_id in list_game_ids()]
    candidate_ids = [settings.id.replace(name, title, 1) for title in titles] if name else []
    return suggest_name(settings.id, candidate_ids, "use an id such as ALE/Pong-v5")


def _normalize_name(name: str) -> str:
    return _ID_DECORATIONS.sub("", name.lower())
