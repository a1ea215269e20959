"""summary.json: a run's state and its totals across resumes. Field names are stored."""

import secrets
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from dinoherd.configs.loading import read_json

FORMAT = 1

type RunState = Literal["running", "finished", "stopped", "failed"]
type ObservedState = Literal["running", "finished", "stopped", "failed", "killed"]
type Method = Literal["dqn", "clone", "neat"]


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    run_id: str  # the namespace of the run's Redis keys
    inline: bool
    method: Method = "dqn"
    state: RunState = "running"
    env_steps: int = 0
    warmup_steps: int = 0
    learner_samples: int = 0
    updates: int = 0
    lost_chunks: int = 0
    starts: Annotated[int, msgspec.Meta(ge=0, lt=2**30)] = 0  # the latest incarnation of any actor or learner
    seconds: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    best_score: float | None = None
    restarts: int = 0
    metrics_url: str = ""  # of the latest session
    versions: dict[str, str] = {}
    directory_inode: int | None = None  # of the directory that owns the keys of `run_id` in an external Redis

    def get_observed_state(self, *, is_live: bool) -> ObservedState:
        if is_live:
            return "running"
        if self.state == "running":  # the driver exited without updating the summary
            return "killed"
        return self.state


def generate_run_id() -> str:
    return secrets.token_hex(8)


def read_summary(path: Path) -> Summary:
    return read_json(path, Summary, FORMAT)
