"""Resolves the names of suites and games."""

from collections.abc import Iterable
from typing import NamedTuple

from dinoherd.configs.atari_ids import parse_atari_id, remove_module_prefix
from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.atari_options import get_rom_name, list_game_ids
from dinoherd.errors import BadInput, suggest_name
from dinoherd.experiments.benchmark.reference import read_atari5_weights, read_baselines


class Game(NamedTuple):
    env_id: str
    rom_name: str


def resolve_games(names: Iterable[str]) -> list[Game]:
    """A name is a suite, an ALE id, or a game such as `SpaceInvaders` or `space_invaders`, which means its v5 id."""
    suites = {"atari5": list(read_atari5_weights()), "atari57": list(read_baselines())}
    games_by_rom: dict[str, Game] = {}
    for name in names:
        for game_name in suites.get(name.lower(), [name]):
            game = _resolve_game(game_name, list(suites))
            previous_game = games_by_rom.setdefault(game.rom_name, game)
            if previous_game != game:
                raise BadInput(f"{previous_game.env_id} and {game.env_id} are the same game: remove one of them")
    if not games_by_rom:
        raise BadInput("no game is given: pass atari5, atari57, or games such as Boxing")
    return list(games_by_rom.values())


def get_title(env_id: str) -> str:
    return env_id.removeprefix("ALE/").removesuffix("-v5")


def _resolve_game(name: str, suite_names: list[str]) -> Game:
    ids_by_title = {get_title(env_id): env_id for env_id in list_game_ids()}
    ids_by_lowercase_title = {title.lower(): env_id for title, env_id in ids_by_title.items()}
    env_id = ids_by_lowercase_title.get(name.replace("_", "").lower(), remove_module_prefix(name))
    atari_id = parse_atari_id(env_id)
    if atari_id is None or f"{atari_id.game}-v5" not in ids_by_title.values():
        fallback = "pass atari5, atari57 or a game such as Boxing; `sweep` runs other envs"
        hint = suggest_name(get_title(name), [*suite_names, *ids_by_title], fallback)
        raise BadInput(f"{name} is not an Atari game or suite: {hint}")
    return Game(env_id, get_rom_name(EnvSettings(id=env_id)))
