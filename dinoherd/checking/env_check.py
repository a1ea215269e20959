"""Resolves a request as `train` does, plays its env at random, and collects the results and the problems."""

import math
import statistics
from dataclasses import dataclass

from dinoherd.checking.contact_sheet import draw_contact_sheet
from dinoherd.checking.random_play import RandomPlay, measure_steps_per_second, play_randomly
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.settings import EnvSettings, Settings
from dinoherd.envs.diagnosis import Diagnosis
from dinoherd.models.network import QNetwork
from dinoherd.specs import EnvSpec, FieldSpec
from dinoherd.training.env_sizing import adapt_request_to_env
from dinoherd.training.request import RunRequest
from dinoherd.training.sizing import resolve_request

_MIN_IMAGE_SIZE = 3


@dataclass(frozen=True)
class FieldSummary:
    name: str
    shape: tuple[int, ...]  # of an observation, which stacks `env.stack` frames
    dtype: str
    lower: float  # the extremes of the declared bounds; null in JSON if unbounded
    upper: float
    one_hot: bool
    encoder: str


@dataclass(frozen=True)
class EnvCheck:
    """The result of `dinoherd.check`. Its fields are those of `check --json`."""

    env: str
    fields: list[FieldSummary]
    actions: tuple[str, ...]
    has_action_mask: bool
    parameter_count: int
    steps_per_second: float  # of one actor's envs, without the network
    random_score: float | None  # None if no episode ended
    random_episodes: int
    details: dict[str, str]
    notices: list[str]
    problems: list[str]
    contact_sheet: str | None = None  # its path


def check_env(request: RunRequest, *, draw_sheet: bool) -> tuple[EnvCheck, bytes | None]:
    """Also returns the contact sheet, if `draw_sheet` is set and the env is a browser game or has an image field."""
    notices: list[str] = []
    if request.settings.env.kind != "browser":  # its diagnosis lists as problems what `train` would reject
        request, notices = adapt_request_to_env(request)
    settings, spec = resolve_request(request, None, inline=False)
    context = CommandContext("train", settings, spec)
    require_effective(context, request.overrides, preset=request.preset, inherited=request.inherited)

    play = play_randomly(settings)
    diagnosis = _diagnose_env(settings.env)
    result = EnvCheck(
        env=settings.env.name,
        fields=[_summarize_field(field, spec, settings) for field in spec.fields],
        actions=spec.actions,
        has_action_mask=spec.has_action_mask,
        parameter_count=sum(parameter.numel() for parameter in QNetwork(spec, settings.model).parameters()),
        steps_per_second=measure_steps_per_second(settings),
        random_score=statistics.fmean(play.scores) if play.scores else None,
        random_episodes=len(play.scores),
        details=diagnosis.details,
        notices=notices,
        problems=_list_problems(play, settings.env) + diagnosis.problems,
    )

    image_fields = [field for field in spec.fields if _is_viewable(field)]
    if draw_sheet and (image_fields or settings.env.kind == "browser"):
        return result, draw_contact_sheet(settings, image_fields)
    return result, None


def _summarize_field(field: FieldSpec, spec: EnvSpec, settings: Settings) -> FieldSummary:
    lower, upper = field.get_bounds()
    return FieldSummary(
        name=field.name,
        shape=spec.get_stacked_shape(field),
        dtype=field.dtype,
        lower=float(lower.min()),
        upper=float(upper.max()),
        one_hot=field.is_categorical,
        encoder=settings.model.resolve_encoder(spec, field),
    )


def _is_viewable(field: FieldSpec) -> bool:
    return min(field.image_size or (0,)) >= _MIN_IMAGE_SIZE


def _list_problems(play: RandomPlay, env: EnvSettings) -> list[str]:
    problems = []
    if not play.has_changing_observation and env.kind != "browser":  # whose own diagnosis names the cause
        problems.append("The observation never changes, so the agent cannot tell states apart: observe more of the env")
    for name, value in play.invalid_values.items():
        if math.isfinite(value):
            problems.append(f"The field {name} has the value {value:g}, outside its declared bounds: widen them")
        else:
            problems.append(f"The field {name} has the value {value}: return finite observations")
    if not play.has_finite_rewards:
        problems.append("A reward is NaN or infinite: return finite rewards")
    if not play.has_reward:
        problems.append(
            f"Random play got no reward in {play.env_count} episodes of up to {play.max_length:,} steps, so learning"
            " may never start: reward partial progress"
        )
    if not play.scores:
        problems.append(
            f"No episode ended within {play.max_length:,} steps, so evaluation may take long:"
            f" end episodes in the env, or lower env.max_steps={env.max_steps}"
        )
    return problems


def _diagnose_env(env: EnvSettings) -> Diagnosis:
    if env.kind == "gym":
        from dinoherd.envs.gym import diagnosis as gym_diagnosis

        return gym_diagnosis.diagnose_env(env)
    if env.kind == "browser":
        from dinoherd.envs.browser import diagnosis as browser_diagnosis

        return browser_diagnosis.diagnose_env(env)
    return Diagnosis([], {})
