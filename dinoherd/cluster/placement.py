"""The interface that decides which resources each worker reserves, and on which node it runs."""

from typing import Any, NamedTuple, Protocol

from dinoherd.configs.settings import Settings
from dinoherd.specs import EnvSpec

type RayOptions = dict[str, Any]  # keyword arguments for a Ray actor class's `options`


class WorkerPlacement(NamedTuple):
    options: RayOptions
    settings: Settings  # restricted to the devices and threads that `options` reserve


class PlacementStrategy(Protocol):
    driver_host: str  # the IP address at which workers reach the driver's machine
    environment: dict[str, str]  # variables that each worker sets when it starts
    may_queue: bool  # whether a worker may wait indefinitely for a node with free resources

    def place_actor(self, settings: Settings, index: int) -> WorkerPlacement: ...

    def place_evaluator(self, settings: Settings) -> WorkerPlacement: ...

    def place_learner(self, settings: Settings, spec: EnvSpec) -> WorkerPlacement: ...

    def check_capacity(self, settings: Settings, spec: EnvSpec) -> None:
        """Raises BadInput if `actors.count` actors can never fit."""
