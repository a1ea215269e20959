"""The state machine of a match for a human, an agent or both: countdown, pause, winner and rematch."""

import math
from collections.abc import Callable, Iterator
from enum import StrEnum, auto
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from dinoherd.playback.players import AgentPlayer, HumanPlayer, Player

REACTION_FRAMES = {"easy": 4, "normal": 2, "hard": 1, "machine": 0}  # the agent's action delay, by difficulty level
_COUNTDOWN_SECONDS = 3
_FAST_FORWARD_SPEED = 4  # the agent's frames per tick after the human's episode has ended


class Phase(StrEnum):
    READY = auto()
    COUNTDOWN = auto()
    PLAYING = auto()
    PAUSED = auto()
    FINISHED = auto()


class Command(Struct, forbid_unknown_fields=True):
    """A message from the page."""

    keys: Annotated[list[str], Meta(max_length=32)] | None = None  # all held keys, in the order pressed
    request: Literal["start", "pause", "rematch"] | None = None
    level: str | None = None


class Match:
    def __init__(
        self,
        game: str,
        rematch_seeds: Iterator[int],
        *,
        human: HumanPlayer | None = None,
        agent: AgentPlayer | None = None,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        """Both players must have started on the same seed. `on_stop` is called whenever play pauses or ends."""
        self._game = game
        self._rematch_seeds = rematch_seeds
        self._human = human
        self._agent = agent
        self._on_stop = on_stop
        self.players: list[Player] = [player for player in (human, agent) if player]
        self.fps = self.players[0].renderer.fps
        self.phase = Phase.READY
        self._level = "normal" if human else "machine"
        self._countdown_frames = 0
        self._frame_count = 0
        self._winner: str | None = None
        self._win_counts = {"human": 0, "agent": 0, "draw": 0}

    def handle_command(self, command: Command) -> None:
        if command.keys is not None and self._human:
            self._human.set_held_keys(command.keys)
        if command.level in REACTION_FRAMES and self.phase in (Phase.READY, Phase.FINISHED):
            self._level = command.level
        match command.request:
            case "pause":
                self._pause()
            case "rematch":
                self._start_rematch()
            case "start" if self.phase == Phase.FINISHED:
                self._start_rematch()
            case "start" if self.phase in (Phase.READY, Phase.PAUSED):
                self._start_countdown()

    def tick(self) -> None:
        """Advances the match by one frame of wall-clock time."""
        if self.phase == Phase.COUNTDOWN:
            self._advance_countdown()
        elif self.phase == Phase.PLAYING:
            self._advance_players()
            if self._is_decided():
                self._finish()

    def get_state(self) -> dict[str, Any]:
        """Returns everything that the page displays, except the players' images."""
        first_player = self.players[0]
        state: dict[str, Any] = {
            "game": self._game,
            "phase": self.phase,
            "frame": self._frame_count,
            "countdown": math.ceil(self._countdown_frames / self.fps),
            "level": self._level,
            "reactionMilliseconds": {
                level: round(1000 * frames / self.fps) for level, frames in REACTION_FRAMES.items()
            },
            "winner": self._winner,
            "wins": self._win_counts,
            "actions": first_player.env.spec.actions,
            "keys": [sorted(keys) for keys in first_player.renderer.keys],
            "keyAliases": self._human.key_aliases if self._human else {},
            "human": None,
            "agent": None,
        }
        if self._human:
            state["human"] = _get_player_state(self._human)
        if self._agent:
            state["agent"] = _get_player_state(self._agent) | {
                "actionValues": self._agent.action_values.tolist(),
                "selectedAction": self._agent.selected_action,
            }
        return state

    def _advance_countdown(self) -> None:
        self._countdown_frames -= 1
        if self._countdown_frames <= 0:
            self.phase = Phase.PLAYING
        if self._human:
            self._human.clear_key_presses()

    def _advance_players(self) -> None:
        self._frame_count += 1
        for player in self.players:
            speed = _FAST_FORWARD_SPEED if self._human and self._human.is_done else 1
            for _ in range(speed):
                if not player.is_done:
                    player.tick()

    def _is_decided(self) -> bool:
        """The human always finishes the episode. The agent stops early once it leads, unless scores can decrease."""
        if all(player.is_done for player in self.players):
            return True
        if not (self._human and self._agent and self._human.is_done):
            return False
        return self._agent.score > self._human.score and not any(player.has_lost_points for player in self.players)

    def _pause(self) -> None:
        if self._human:
            self._human.set_held_keys([])  # a page that has disconnected never sends its key releases
        if self.phase in (Phase.COUNTDOWN, Phase.PLAYING):
            self._stop_play(Phase.PAUSED)

    def _finish(self) -> None:
        if self._human and self._agent:
            if self._human.score > self._agent.score:
                self._winner = "human"
            elif self._human.score < self._agent.score:
                self._winner = "agent"
            else:
                self._winner = "draw"
            self._win_counts[self._winner] += 1
        self._stop_play(Phase.FINISHED)

    def _start_rematch(self) -> None:
        self._stop_play(Phase.READY)
        seed = next(self._rematch_seeds)
        for player in self.players:
            player.reset(seed)
        self._frame_count = 0
        self._winner = None
        self._start_countdown()

    def _start_countdown(self) -> None:
        if self._agent:
            self._agent.reaction_frames = REACTION_FRAMES[self._level]
        self.phase = Phase.COUNTDOWN
        self._countdown_frames = round(_COUNTDOWN_SECONDS * self.fps) if self._human else 0

    def _stop_play(self, next_phase: Phase) -> None:
        self.phase = next_phase
        self._on_stop()


def _get_player_state(player: Player) -> dict[str, Any]:
    return {"score": player.score, "lives": player.env.lives, "done": player.is_done}
