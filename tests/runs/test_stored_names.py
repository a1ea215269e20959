"""Python field names define the names in a run's files. Renaming one would break saved runs and users' scripts."""

import json
from contextlib import closing

import pytest

from dinoherd.runs.clone_results import CloneResults, CloneScores, Example
from dinoherd.runs.directory import RunDirectory

SUMMARY_KEYS = (
    "format,run_id,inline,method,state,env_steps,warmup_steps,learner_samples,updates,lost_chunks,starts,seconds,"
    "best_score,restarts,metrics_url,versions,directory_inode"
)
PROGRESS_HEADER = (
    "seconds,env_steps,warmup_steps,learner_samples,updates,steps_per_second,samples_per_second,samples_per_step,"
    "train_score,eval_score,loss,q,td_error,grad_norm,replay_fill,lost_chunks,actor_games,actor_inference,actor_chunks,"
    "actor_wait,learner_intake,learner_update,learner_sampling,learner_broadcast,learner_wait,driver_evaluation,"
    "actor_redis,learner_redis,replay_bytes,redis_bytes,redis_limit,sample_age,weights_age,actors,actors_alive,"
    "restarts,checkpoint_age,gpu_utilization,gpu_bytes,gpu_limit"
)
EPISODES_HEADER = "seconds,env_steps,kind,score,length,epsilon"


@pytest.fixture
def run_path(tmp_path):
    with closing(RunDirectory(tmp_path, print)) as run_directory:
        run_directory.create("", inline=True)
    return tmp_path


def test_summary_keys_are_stable(run_path):
    assert ",".join(json.loads((run_path / "summary.json").read_text())) == SUMMARY_KEYS


def test_csv_headers_are_stable(run_path):
    assert (run_path / "progress.csv").read_text() == f"{PROGRESS_HEADER}\n"
    assert (run_path / "episodes.csv").read_text() == f"{EPISODES_HEADER}\n"


@pytest.mark.parametrize(
    ("struct", "expected_keys"),
    [
        (
            CloneResults,
            "format,scores,counts,trained_on,duplicates,conflicts,curves,mistakes,duplicate_examples,conflict_examples",
        ),
        (CloneScores, "scored_on,frames,accuracy,balanced_accuracy,majority_baseline,recall,actions,confusion"),
        (Example, "png,caption"),
    ],
)
def test_clone_json_keys_are_stable(struct, expected_keys):
    assert ",".join(struct.__struct_encode_fields__) == expected_keys
