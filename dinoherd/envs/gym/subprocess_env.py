"""Runs an env in its own process, for a simulator that allows one instance per process.

Gymnasium's `AsyncVectorEnv` does not serve, because it also creates an instance in the parent process.
"""

import os
import sys
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector.utils import CloudpickleWrapper

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvCrashError
from dinoherd.envs.gym.construction import Env, create_env
from dinoherd.envs.gym.masks import MaskSource, find_mask_source
from dinoherd.envs.gym.validation import OutputValidator
from dinoherd.errors import BadInput
from dinoherd.specs import ACTION_MASK
from dinoherd.system.process import connected_process

_CLOSE_TIMEOUT_SECONDS = 5.0
_SHARED_ATTRIBUTES = ("observation_space", "action_space", "metadata", "render_mode")


class SubprocessEnv(gymnasium.Env):  # type: ignore[misc]
    """Of an `info`, only the action mask is transferred. The env's output is discarded."""

    def __init__(self, settings: EnvSettings, *, render: bool = False) -> None:
        self._env_id = settings.id
        command = [sys.executable, "-m", __name__]
        variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with ExitStack() as stack:
            socket = stack.enter_context(connected_process(command, Path.cwd(), Path(os.devnull), env=variables))
            self._connection = stack.enter_context(Connection(socket.detach()))
            for name, value in self._call("open", settings, render).fn.items():
                setattr(self, name, value)
            self._resources = stack.pop_all()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._call("reset", seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def render(self) -> Any:
        return self._call("render")

    def close(self) -> None:
        with self._resources, suppress(OSError):
            self._connection.send(("close", ()))
            self._connection.poll(_CLOSE_TIMEOUT_SECONDS)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((method, arguments))
            result = self._connection.recv()
        except EOFError, OSError:
            raise EnvCrashError(f"the process of env.id={self._env_id} exited during {method}()") from None
        if isinstance(result, Exception):
            raise result
        return result


class _EnvServer:
    """The subprocess's end. Each method serves one kind of request."""

    def open(self, settings: EnvSettings, render: bool) -> Any:
        self._settings = settings
        self._env: Env = OutputValidator(create_env(settings, render=render), settings)
        # A space may hold a lambda, which only cloudpickle can send.
        return CloudpickleWrapper({name: getattr(self._env, name) for name in _SHARED_ATTRIBUTES})

    def reset(self, seed: int | None) -> tuple[Any, ...]:
        observation, info = self._env.reset(seed=seed)
        self._mask_source = find_mask_source(self._settings, self._env, info)
        return observation, self._reduce_info(observation, info)

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return observation, reward, terminated, truncated, self._reduce_info(observation, info)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _reduce_info(self, observation: Any, info: Any) -> dict[str, Any]:
        if self._mask_source in (None, MaskSource.FIELD):
            return {}
        return {ACTION_MASK: self._mask_source.read_mask(self._env, observation, info)}


def _serve_requests() -> None:
    server = _EnvServer()
    with Connection(os.dup(sys.stdin.fileno())) as connection, suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(getattr(server, method)(*arguments))
            except BadInput as error:
                connection.send(error)
            except Exception as error:  # its class may not be importable in the parent process
                connection.send(RuntimeError(repr(error)))


if __name__ == "__main__":
    _serve_requests()
