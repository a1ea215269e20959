"""Teach agents to play games from pixels."""

from dinoherd.api.checking import check
from dinoherd.api.experiments import benchmark, evolve, sweep
from dinoherd.api.imitation import clone, import_screenshots, record
from dinoherd.api.policies import evaluate, export, faceoff, load, make_env, play
from dinoherd.api.runs import fetch, list_runs, read_logs, report, scale, status, stop
from dinoherd.api.training import resume, train
from dinoherd.envs.registration import register_on_import
from dinoherd.errors import BadInput, RunFailed

__all__ = [
    "BadInput",
    "RunFailed",
    "benchmark",
    "check",
    "clone",
    "evaluate",
    "evolve",
    "export",
    "faceoff",
    "fetch",
    "import_screenshots",
    "list_runs",
    "load",
    "make_env",
    "play",
    "read_logs",
    "record",
    "report",
    "resume",
    "scale",
    "status",
    "stop",
    "sweep",
    "train",
]

register_on_import()
