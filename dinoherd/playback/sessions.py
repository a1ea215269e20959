"""Serves a policy's play in a web page, alone or against a human."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing

from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.errors import BadInput
from dinoherd.evaluation.evaluation import Scores
from dinoherd.playback.match import Match, Phase
from dinoherd.playback.players import AgentPlayer, HumanPlayer
from dinoherd.playback.server import serve_match
from dinoherd.policies.policy import Policy

_SEED_CYCLE_LENGTH = 10_000


def serve_playback(policy: Policy, port: int, on_open: Callable[[str], None]) -> Scores:
    """Serves one episode of the policy, on its first test seed. Ctrl-C truncates it."""
    (seed,) = generate_env_seeds(policy.settings.seed, SeedSplit.TEST, 1)
    with closing(AgentPlayer(policy, seed)) as agent:
        match = Match(policy.settings.env.name, generate_seeds(), agent=agent)
        serve_match(match, port, on_open, is_done=lambda: match.phase == Phase.FINISHED)
        return agent.get_scores()


def serve_faceoff(policy: Policy, seeds: Iterator[int], port: int, on_open: Callable[[str], None]) -> None:
    """Serves matches between a human and the policy, until Ctrl-C."""
    env_settings = policy.settings.env
    if env_settings.kind == "gym":
        raise BadInput(
            f"env.id={env_settings.id} has no key bindings; use an ALE or browser game, or run `dinoherd play`"
        )
    seed = next(seeds)
    with closing(AgentPlayer(policy, seed)) as agent, closing(HumanPlayer(env_settings, seed)) as human:
        serve_match(Match(env_settings.name, seeds, human=human, agent=agent), port, on_open)


def generate_seeds(run_seed: int | None = None) -> Iterator[int]:
    """Returns an endless sequence of env seeds, which differs on each call if `run_seed` is None."""
    if run_seed is None:
        run_seed = secrets.randbits(32)
    return itertools.cycle(generate_env_seeds(run_seed, SeedSplit.TEST, _SEED_CYCLE_LENGTH))
