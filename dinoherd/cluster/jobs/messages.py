"""The JSON protocol between the client and a job: one request as an argument, and one event per output line."""

from typing import Any, Literal

from msgspec import Struct

from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import Settings

type Command = Literal["train", "resume", "sweep", "benchmark", "runs", "status", "logs", "scale", "stop", "fetch"]

TRAINING_COMMANDS = ("train", "resume", "sweep", "benchmark")  # the others run in temporary jobs


class JobRequest(Struct, omit_defaults=True):
    command: Command
    run: str
    settings: FlatConfig = {}
    options: dict[str, Any] = {}  # the command's keyword arguments
    password_key: str = ""  # the key of the Redis password, for `pop_secret`


class JobEvent(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Exactly one field is set. The last three end the stream."""

    start: tuple[str, Settings] | None = None  # the run's path, and its resolved settings
    progress: dict[str, Any] | None = None
    notice: str | None = None
    result: Any = None
    rejected: str | None = None  # the message of a BadInput
    failed: str | None = None  # the message of a RunFailed
