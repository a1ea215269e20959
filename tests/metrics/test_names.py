"""Pins the names that saved runs, dashboards and alert rules depend on."""

from dataclasses import fields

from dinoherd.metrics.progress import Progress
from dinoherd.metrics.prometheus import Exporter
from dinoherd.metrics.reports import Counters

PROGRESS_CSV_HEADER = (
    "seconds,env_steps,warmup_steps,learner_samples,updates,steps_per_second,samples_per_second,"
    "samples_per_step,train_score,eval_score,loss,q,td_error,grad_norm,replay_fill,lost_chunks,actor_games,"
    "actor_inference,actor_chunks,actor_wait,learner_intake,learner_update,learner_sampling,learner_broadcast,"
    "learner_wait,driver_evaluation,actor_redis,learner_redis,replay_bytes,redis_bytes,redis_limit,sample_age,"
    "weights_age,actors,actors_alive,restarts,checkpoint_age,gpu_utilization,gpu_bytes,gpu_limit"
)
COLUMN_BY_METRIC = {
    "dinoherd_steps_total": "env_steps",
    "dinoherd_samples_total": "learner_samples",
    "dinoherd_updates_total": "updates",
    "dinoherd_lost_chunks_total": "lost_chunks",
    "dinoherd_restarts_total": "restarts",
    "dinoherd_training_seconds_total": "seconds",
    "dinoherd_steps_per_second": "steps_per_second",
    "dinoherd_samples_per_second": "samples_per_second",
    "dinoherd_replay_ratio": "samples_per_step",
    "dinoherd_train_score": "train_score",
    "dinoherd_eval_score": "eval_score",
    "dinoherd_loss": "loss",
    "dinoherd_q_value": "q",
    "dinoherd_td_error": "td_error",
    "dinoherd_gradient_norm": "grad_norm",
    "dinoherd_replay_fill_ratio": "replay_fill",
    "dinoherd_replay_bytes": "replay_bytes",
    "dinoherd_redis_bytes": "redis_bytes",
    "dinoherd_redis_limit_bytes": "redis_limit",
    "dinoherd_sample_age_steps": "sample_age",
    "dinoherd_weights_age_updates": "weights_age",
    "dinoherd_actors_wanted": "actors",
    "dinoherd_actors_alive": "actors_alive",
    "dinoherd_checkpoint_age_seconds": "checkpoint_age",
    "dinoherd_gpu_utilization_ratio": "gpu_utilization",
    "dinoherd_gpu_memory_bytes": "gpu_bytes",
    "dinoherd_gpu_memory_limit_bytes": "gpu_limit",
}
STAGES_BY_COMPONENT = {
    "actor": ["games", "inference", "chunks", "wait", "redis"],
    "learner": ["intake", "update", "sampling", "broadcast", "wait", "redis"],
    "driver": ["evaluation"],
}


def test_progress_columns():
    assert ",".join(Progress._fields) == PROGRESS_CSV_HEADER


def test_counter_fields():
    names = [field.name for field in fields(Counters)]
    assert names == ["env_steps", "warmup_steps", "learner_samples", "updates", "lost_chunks"]


def test_prometheus_metric_names_labels_and_source_columns():
    values = {column: index for index, column in enumerate(Progress._fields)}
    exporter = Exporter("my-run", 60)
    exporter.update(Progress(**values))
    samples = [sample for family in exporter.collect() for sample in family.samples]
    assert all(sample.labels["run"] == "my-run" for sample in samples)
    actual = {(sample.name, sample.labels.get("part"), sample.labels.get("stage")): sample.value for sample in samples}

    assert actual.pop(("dinoherd_checkpoint_interval_seconds", None, None)) == 60
    assert actual.pop(("dinoherd_last_row_timestamp_seconds", None, None)) > 0
    expected = {(name, None, None): values[column] for name, column in COLUMN_BY_METRIC.items()}
    for component, stages in STAGES_BY_COMPONENT.items():
        for stage in stages:
            expected["dinoherd_time_ratio", component, stage] = values[f"{component}_{stage}"]
    assert actual == expected
