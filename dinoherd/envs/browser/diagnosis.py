"""Finds the faults of a page and its adapter, by playing copies of one episode that differ in one input each."""

import itertools
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.browser.adapter_info import sends_input
from dinoherd.envs.browser.backend import RESET_ACTION, BrowserBackend
from dinoherd.envs.diagnosis import Diagnosis
from dinoherd.errors import BadInput
from dinoherd.specs import FRAME_FIELD

MAX_PROBE_STEPS = 500  # an action that has changed nothing by then has no effect
_MIN_CHECK_STEPS = 200  # `check` compares this many steps for determinism; training only waits for the effects
_RESTART_STEPS = 10  # a restart that has changed nothing by then has no effect
_ACTIONS_PER_PROBE = 16
_SEED = 1
_REFERENCE, _DUPLICATE = 0, 1  # env indices; the envs with a muted action follow


def validate_env(settings: EnvSettings) -> list[str]:
    """Raises `BadInput` for a custom game that cannot be learned, and returns notices about lesser faults."""
    if not settings.page:
        return []
    with closing(BrowserBackend(settings, "evaluate")) as backend:
        examination = _Examination(backend, min_step_count=0)
        if examination.faults:
            raise BadInput(examination.faults[0])
        return examination.warnings


def diagnose_env(settings: EnvSettings) -> Diagnosis:
    with closing(BrowserBackend(settings, "evaluate")) as backend:
        examination = _Examination(backend, _MIN_CHECK_STEPS)
        log = backend.page.log
        details = examination.details
        details["console errors"] = "; ".join(log.exceptions + log.errors) or "none"
        details["blocked requests"] = ", ".join(log.blocked_urls.values()) or "none"
        return Diagnosis(examination.faults + examination.warnings, details)


class _Probe:
    """Envs with one seed play the same random actions. Each after the first two has one of `muted_actions` muted."""

    def __init__(self, backend: BrowserBackend, muted_actions: Sequence[int]) -> None:
        self._backend = backend
        self._rng = np.random.default_rng(_SEED)
        self.muted_actions = muted_actions
        self._env_count = 2 + len(muted_actions)
        self._frames = backend.reset([_SEED] * self._env_count)
        backend.mute_actions([None, None, *muted_actions])
        self._first_image = self._get_image()
        self._reset_mask = np.zeros(self._env_count, bool)
        self._episode_length = 0
        self.has_frame_changed = False
        self.step_count = 0
        self.use_counts = np.zeros(len(backend.spec.actions), int)
        self.uses_until_effect: dict[int, int] = {}  # by muted action
        self.nondeterministic_step: int | None = None

    def run(self, min_step_count: int) -> None:
        while self.step_count < MAX_PROBE_STEPS:
            has_diverged = self._step()
            if has_diverged[_DUPLICATE] and self.nondeterministic_step is None:
                self.nondeterministic_step = self.step_count
            for action in itertools.compress(self.muted_actions, has_diverged[_DUPLICATE + 1 :]):
                self.uses_until_effect.setdefault(action, int(self.use_counts[action]))
            is_conclusive = len(self.uses_until_effect) == len(self.muted_actions) and self._is_in_progress()
            if is_conclusive and self.step_count >= min_step_count:
                return

    def has_restart_effect(self) -> bool:
        """Resets every env in mid-episode, and compares one that restarts its game with one that does not."""
        if not self._is_in_progress():
            return True
        self._backend.mute_actions([None, RESET_ACTION, *self.muted_actions])
        self._reset_mask[:] = True
        return any(self._step()[_DUPLICATE] for _ in range(_RESTART_STEPS))

    def _step(self) -> list[bool]:
        """Returns whether each env differs from the reference."""
        masks = self._backend.spec.get_action_masks(self._frames)
        action = self._rng.choice(len(self.use_counts) if masks is None else np.flatnonzero(masks[_REFERENCE]))
        if self._reset_mask[_REFERENCE]:
            self._episode_length = 0
        else:
            self._episode_length += 1
            self.use_counts[action] += 1
        result = self._backend.step(np.full(self._env_count, action), self._reset_mask)
        self.step_count += 1
        self._frames = result.frames
        self._reset_mask = result.terminated | result.truncated
        if self._is_in_progress():
            self.has_frame_changed = True

        outcomes = np.column_stack([result.frames.reshape(self._env_count, -1), result.score_deltas, self._reset_mask])
        return list((outcomes != outcomes[_REFERENCE]).any(axis=1))

    def _is_in_progress(self) -> bool:
        """Returns whether the reference is within an episode, and looks different from the start of the first."""
        is_within_episode = self._episode_length > 0 and not self._reset_mask[_REFERENCE]
        return is_within_episode and self._get_image() != self._first_image

    def _get_image(self) -> bytes:
        images = self._backend.spec.unpack_frames(self._frames)[FRAME_FIELD]
        return np.asarray(images[_REFERENCE]).tobytes()


class _Examination:
    """Runs probes until every action is covered. `faults` prevent learning, and `warnings` may not."""

    def __init__(self, backend: BrowserBackend, min_step_count: int) -> None:
        self._backend = backend
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.details: dict[str, str] = {}

        actions = backend.page.adapter_info["actions"]
        input_actions = [index for index, action in enumerate(actions) if sends_input(action)]
        first_batch, *other_batches = list(itertools.batched(input_actions, _ACTIONS_PER_PROBE, strict=False)) or [()]
        probe = _Probe(backend, first_batch)
        probe.run(min_step_count)
        if not probe.has_frame_changed:
            self._add_fault(
                f"the observation never changed in {probe.step_count} steps: make restart() start the game, and check"
                " the canvas, element, crop() or statistics()"
            )
            return

        self._examine_determinism(probe)
        self._examine_actions(probe)
        if not probe.has_restart_effect():
            self._add_fault('restart() has no effect: make it start a new episode at once, or set restart: "reload"')
        self.warnings += [f"the page threw {exception}" for exception in backend.page.log.exceptions]
        for batch in other_batches:
            probe = _Probe(backend, batch)
            probe.run(0)
            self._examine_actions(probe)

    def _examine_determinism(self, probe: _Probe) -> None:
        if probe.nondeterministic_step is None:
            self.details["determinism"] = f"two envs with one seed agree for {probe.step_count} steps"
            return
        self.details["determinism"] = "no"
        self.warnings.append(
            f"two envs with one seed differ after {probe.nondeterministic_step} steps, so the game depends on something"
            " that lockstep does not control: see docs/your-own-game.md"
        )

    def _examine_actions(self, probe: _Probe) -> None:
        for action in probe.muted_actions:
            name = self._backend.spec.actions[action]
            use_count = probe.use_counts[action]
            if action in probe.uses_until_effect:
                effect = f"changes the game by use {probe.uses_until_effect[action]}"
            elif use_count == 0:
                effect = f"was not tried in {probe.step_count} steps"
            else:
                effect = f"changes nothing in {use_count} uses"
                self._add_fault(
                    f"action {name} changed neither the observation nor the score in {use_count} uses: check its key or"
                    " click, or exclude it with actionMask() while the game ignores it"
                )
            self.details[f"action {name}"] = effect

    def _add_fault(self, description: str) -> None:
        page = self._backend.page
        self.faults.append("; ".join([f"{page.adapter_path}: {description}", *page.list_load_failures()]))
