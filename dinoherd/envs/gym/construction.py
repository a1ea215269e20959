"""Creates the Gymnasium env that `env.id`, `env.kwargs` and `env.wrappers` describe."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration

from dinoherd.configs import user_code
from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.gym.unbatched_env import UnbatchedEnv
from dinoherd.errors import BadInput, suggest_name

type Env = gymnasium.Env[Any, Any]

_WRAPPER_FORM = "write module:Name or module:Name(size=3), with literal arguments"


def create_env(settings: EnvSettings, *, render: bool = False) -> Env:
    """Returns an env in this process. With `render`, it has the render mode rgb_array."""
    registration = find_registration(settings.id)
    if registration is None:
        env = _call_factory(settings, render=render)
    else:
        env = _make_registered_env(settings, registration, render=render)
    try:
        for reference in settings.wrappers:
            env = _apply_wrapper(env, reference)
        _require_spaces(env, settings)
        return _flatten_observations(env, settings) if settings.flatten else env
    except BaseException:
        env.close()
        raise


def find_registration(env_id: str) -> Registration | None:
    """Imports the module of `env_id`, if it has one. An id without a version means the latest."""
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        user_code.import_module("env.id", env_id)
        if "/" in name and name not in gymnasium.registry:
            _load_plugin(namespace=name.partition("/")[0])
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    versions = [item for item in gymnasium.registry.values() if item.id == f"{name}-v{item.version}"]
    registration = max(versions, key=lambda item: item.version, default=None)
    if registration is not None and not module_name and _is_ale_registration(registration):
        return None  # only a process that has imported ale_py would find it, and actors have not
    return registration


def _load_plugin(namespace: str) -> None:
    """Packages from before Gymnasium 1.0, such as MinAtar, register their ids in a hook that it no longer calls."""
    for entry_point in entry_points(group="gymnasium.envs", name=namespace):
        entry_point.load()()


def _make_registered_env(settings: EnvSettings, registration: Registration, *, render: bool) -> Env:
    kwargs = settings.kwargs | ({"render_mode": "rgb_array"} if render else {})
    with _reject_start_failure(settings):
        if registration.entry_point is None:
            return UnbatchedEnv(gymnasium.make_vec(registration, 1, **kwargs))
        return gymnasium.make(registration, **{"disable_env_checker": True} | kwargs)


def _call_factory(settings: EnvSettings, *, render: bool) -> Env:
    module_name, _, name = settings.id.rpartition(":")
    factory = getattr(user_code.import_module("env.id", settings.id), name, None) if module_name else None
    if not callable(factory):
        raise BadInput(f"env.id={settings.id} is not registered: {_suggest_id(settings.id)}")
    with _reject_start_failure(settings):
        env = factory(**settings.kwargs)
    _require_env(env, f"env.id={settings.id}")
    if render:
        env.unwrapped.render_mode = "rgb_array"  # a factory need not take it as an argument
    return env


@contextmanager
def _reject_start_failure(settings: EnvSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BadInput(f"env.id={settings.id} failed to start ({error}): check env.id and env.kwargs") from error


def _apply_wrapper(env: Env, reference: str) -> Env:
    wrap = _load_wrapper(reference)
    try:
        wrapped_env = wrap(env)
    except Exception as error:
        raise BadInput(f"env.wrappers={reference} failed ({error!r}): check its arguments; {_WRAPPER_FORM}") from error
    _require_env(wrapped_env, f"env.wrappers={reference}")
    return wrapped_env


def _load_wrapper(reference: str) -> Callable[[Env], Any]:
    try:
        name, args, kwargs = _parse_call(reference.partition(":")[2])
    except SyntaxError, ValueError:
        raise BadInput(f"env.wrappers={reference} is not valid: {_WRAPPER_FORM}") from None
    module = user_code.import_module("env.wrappers", reference)
    wrapper = getattr(module, name, None)
    if not callable(wrapper):
        hint = suggest_name(name, dir(module), "name a class or function that takes an env")
        raise BadInput(f"env.wrappers={reference} names nothing callable in {module.__name__}: {hint}")
    return lambda env: wrapper(env, *args, **kwargs)


def _parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Parses `Name` or `Name(1, size=3)` without executing it."""
    match ast.parse(text, mode="eval").body:
        case ast.Name(id=name):
            return name, [], {}
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            return name, list(map(ast.literal_eval, args)), kwargs
    raise ValueError(text)


def _require_env(env: object, setting: str) -> None:
    if not isinstance(env, gymnasium.Env):
        env_type = f"{type(env).__module__}.{type(env).__qualname__}"
        raise BadInput(
            f"{setting} returned a {env_type}, and a gymnasium.Env is expected: return one env,"
            " and derive one with the old Gym API from gymnasium.Env"
        )


def _require_spaces(env: Env, settings: EnvSettings) -> None:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, spaces.Space):
            raise BadInput(f"env.id={settings.id} has {name}={space!r:.60}: set it to a space from gymnasium.spaces")


def _flatten_observations(env: Env, settings: EnvSettings) -> Env:
    if isinstance(env.observation_space, spaces.Box):
        return env
    try:
        flat_env = gymnasium.wrappers.FlattenObservation(env)
    except NotImplementedError:
        flat_env = env
    if not isinstance(flat_env.observation_space, spaces.Box):
        raise BadInput(f"env.id={settings.id} has observations that cannot be flattened: set env.flatten=false")
    return flat_env


def _is_ale_registration(registration: Registration) -> bool:
    return "ale_py" in str(registration.entry_point)


def _suggest_id(env_id: str) -> str:
    from dinoherd.envs.atari_options import find_game_id, list_game_ids

    module_name, separator, name = env_id.rpartition(":")
    other_ids = [item.id for item in gymnasium.registry.values() if not _is_ale_registration(item)]
    if module_name:
        fallback = f"call gymnasium.register in {module_name}, or name a function in it that returns the env"
        return suggest_name(env_id, [module_name + separator + other_id for other_id in other_ids], fallback)
    if game_id := find_game_id(name):
        return f"use env.id={game_id}"
    return suggest_name(name, list_game_ids() + other_ids, "prefix a custom id with its module: my_module:MyEnv-v0")
