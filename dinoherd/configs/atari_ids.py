"""What an ALE id means in Gymnasium's registry, past or present, without importing Gymnasium."""

import re
from typing import NamedTuple

MODULE_PREFIX = "ale_py:"  # with it, `gymnasium.make` imports ALE by itself
_STICKY_PROBABILITY = 0.25
_NAMESPACED_ID = re.compile(r"ALE/(?P<name>.*?)(?P<ram>-ram)?(-v(?P<version>\d+))?")
_LEGACY_ID = re.compile(r"(?P<name>\w+?)(?P<ram>-ram)?(?P<variant>NoFrameskip|Deterministic)?-v(?P<version>[04])")
# The games with an id such as `Pong-v4`, which only the name distinguishes from `Taxi-v4`.
_LEGACY_GAMES = """
    Adventure AirRaid Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider Berzerk Bowling
    Boxing Breakout Carnival Centipede ChopperCommand CrazyClimber Defender DemonAttack DoubleDunk ElevatorAction Enduro
    FishingDerby Freeway Frostbite Gopher Gravitar Hero IceHockey Jamesbond JourneyEscape Kangaroo Krull KungFuMaster
    MontezumaRevenge MsPacman NameThisGame Phoenix Pitfall Pong Pooyan PrivateEye Qbert Riverraid RoadRunner Robotank
    Seaquest Skiing Solaris SpaceInvaders StarGunner Tennis TimePilot Tutankham UpNDown Venture VideoPinball WizardOfWor
    YarsRevenge Zaxxon
""".split()  # noqa: SIM905 - a list literal would take 62 lines


class AtariId(NamedTuple):
    game: str  # such as "ALE/Pong"; one value per ROM
    sticky: float
    is_ram: bool
    has_random_frame_skip: bool = False  # in Gymnasium; here a step is always `env.frame_skip` frames


def parse_atari_id(env_id: str) -> AtariId | None:
    """Returns None for any other id, including one with `MODULE_PREFIX`. The Atari backend checks the game's name."""
    if (match := _NAMESPACED_ID.fullmatch(env_id)) and match["version"] in (None, "5"):
        return AtariId(f"ALE/{match['name']}", _STICKY_PROBABILITY, is_ram=bool(match["ram"]))
    if (match := _LEGACY_ID.fullmatch(env_id)) and (match["variant"] or match["name"] in _LEGACY_GAMES):
        sticky = _STICKY_PROBABILITY if match["version"] == "0" else 0.0
        has_random_frame_skip = not match["variant"]
        return AtariId(f"ALE/{match['name']}", sticky, bool(match["ram"]), has_random_frame_skip)
    return None


def remove_module_prefix(env_id: str) -> str:
    """Maps `ale_py:ALE/Pong-v5` to `ALE/Pong-v5`, and returns any other id unchanged."""
    return env_id.removeprefix(MODULE_PREFIX)
