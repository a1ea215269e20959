"""Settings and functions that inject faults into `tests.faulty_envs.FaultyEnv`."""

from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.learner.checkpoint import read_counters
from tests.helpers import SMALL, read_csv_rows

FREQUENT_EVALUATIONS = {"eval.every": 100, "eval.share": 1}


def make_faulty_overrides(directory, *, evaluator_only):
    overrides = SMALL | {"seed": 1, "env.id": "tests.faulty_envs:FaultyEnv-v0", "env.kwargs.directory": str(directory)}
    if evaluator_only:
        overrides["env.kwargs.faulty_seeds"] = generate_env_seeds(1, SeedSplit.VALIDATION, 1)
    return overrides


def request_fault(directory, fault):
    """Returns the file that the env deletes when it injects `fault`."""
    partial_path = directory / "fault.part"
    partial_path.write_text(fault)
    return partial_path.rename(directory / "fault")


def read_eval_scores(run_path):
    return [float(row["score"]) for row in read_csv_rows(run_path / "episodes.csv") if row["kind"] == "eval"]


def read_saved_counters(run_path):
    return read_counters((run_path / "checkpoints/learner.safetensors").read_bytes())
