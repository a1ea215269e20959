"""Check Redis, the browser, ROMs, the device and memory, and suggest a fix for each failure."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from dinoherd.cli import options
from dinoherd.errors import BadInput, RunFailed

if TYPE_CHECKING:
    from dinoherd.configs.settings import Settings


def add_arguments(parser: ArgumentParser) -> None:
    options.add_settings(parser, "replay.url=redis://HOST")


def run_command(args: Namespace) -> int:
    from dinoherd.configs import loading
    from dinoherd.configs.applicability import require_effective
    from dinoherd.configs.conditions import CommandContext

    overrides = options.parse_overrides(args)
    settings = loading.resolve_settings("atari-nature", overrides)
    require_effective(CommandContext("doctor", settings), overrides, preset="atari-nature")
    checks: dict[str, Callable[[Settings], str]] = {
        "Redis": _check_redis,
        "browser": _check_browser,
        "ROMs": _check_roms,
        "device": _check_device,
        "memory": _check_memory,
    }
    exit_code = 0
    for name, check in checks.items():
        try:
            print(f"ok    {name:<8} {check(settings)}")
        except (BadInput, RunFailed) as error:
            print(f"FAIL  {name:<8} {error}")
            exit_code = 1
    return exit_code


def _check_redis(settings: Settings) -> str:
    from dinoherd.cluster.local_redis import LocalRedis
    from dinoherd.replay.transport.redis_requirements import check_server
    from dinoherd.system.process import temporary_directory

    if settings.replay.url:
        return f"{check_server(settings.replay.url)} responds at replay.url"
    with temporary_directory() as directory, closing(LocalRedis(directory, directory / "log")) as server:
        return f"{check_server(server.url)} starts and responds"


def _check_browser(settings: Settings) -> str:
    from dinoherd.configs.settings import EnvSettings
    from dinoherd.envs.browser.binaries import find_browser
    from dinoherd.envs.vector_env import get_env_spec

    get_env_spec(EnvSettings(id="dino", browser=settings.env.browser))
    return f"{find_browser(settings.env.browser)} runs Dino"


def _check_roms(_settings: Settings) -> str:
    from dinoherd.configs.settings import EnvSettings
    from dinoherd.envs.atari_options import list_game_ids
    from dinoherd.envs.vector_env import get_env_spec

    get_env_spec(EnvSettings(id="ALE/Pong-v5"))
    return f"Pong loads; ALE has {len(list_game_ids())} games"


def _check_device(settings: Settings) -> str:
    from dinoherd.models.hardware import choose_device, has_fast_bf16
    from dinoherd.system.resources import get_cpu_count

    device = choose_device(settings.learner.device)
    precision = "with bf16" if has_fast_bf16(device) else "in fp32 (no native bf16)"
    return f"the learner runs on {device} {precision}; {get_cpu_count()} cores"


def _check_memory(settings: Settings) -> str:
    from dinoherd.specs import EnvSpec
    from dinoherd.training.sizing import get_local_hardware, resolve_resources

    hardware = get_local_hardware(settings)
    atari_spec = EnvSpec.from_frame((84, 84), "uint8", 4, ("noop",))
    capacity = resolve_resources(settings, atari_spec, hardware, inline=False, allow_shrink=True).replay.capacity
    return f"{hardware.memory / 1e9:.1f} GB; the atari-nature preset's replay buffer holds {capacity:,} steps"
