"""Serves the latest row of progress.csv at /metrics. The number of series does not depend on the run's size."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from dinoherd.errors import BadInput
from dinoherd.metrics.progress import STAGES, Progress

FALLBACK_PORT_COUNT = 3  # deploy/ scrapes this many ports after the default one


class _MetricSpec(NamedTuple):
    name: str  # without the prefix `dinoherd_`
    column: str  # of progress.csv
    help_text: str


_COUNTERS = (
    _MetricSpec("steps", "env_steps", "Env steps that the learner has ingested"),
    _MetricSpec("samples", "learner_samples", "Transitions that the learner has sampled"),
    _MetricSpec("updates", "updates", "Gradient steps"),
    _MetricSpec("lost_chunks", "lost_chunks", "Chunks that were corrupt, or were trimmed before they were read"),
    _MetricSpec("restarts", "restarts", "Restarts of actors, browsers, learners and Redis servers"),
    _MetricSpec("training_seconds", "seconds", "Training time, across resumes"),
)
_GAUGES = (
    _MetricSpec("steps_per_second", "steps_per_second", "Env steps per second, since the previous row"),
    _MetricSpec("samples_per_second", "samples_per_second", "Samples per second, since the previous row"),
    _MetricSpec("replay_ratio", "samples_per_step", "Samples per env step, over the whole run"),
    _MetricSpec("train_score", "train_score", "Mean score of the last 20 training episodes"),
    _MetricSpec("eval_score", "eval_score", "Mean score of the last evaluation"),
    _MetricSpec("loss", "loss", "Mean loss"),
    _MetricSpec("q_value", "q", "Mean Q-value of the actions taken"),
    _MetricSpec("td_error", "td_error", "Mean absolute TD error"),
    _MetricSpec("gradient_norm", "grad_norm", "Mean gradient norm, before clipping"),
    _MetricSpec("replay_fill_ratio", "replay_fill", "Fraction of the replay buffer's capacity that is used"),
    _MetricSpec("replay_bytes", "replay_bytes", "Memory used by the steps in the learner's replay buffer"),
    _MetricSpec("redis_bytes", "redis_bytes", "Memory used by Redis"),
    _MetricSpec("redis_limit_bytes", "redis_limit", "Redis's maxmemory, or its host's memory if that is unset"),
    _MetricSpec("sample_age_steps", "sample_age", "Mean age of a sample, in steps inserted after it"),
    _MetricSpec("weights_age_updates", "weights_age", "Mean age of the actors' weights, in updates"),
    _MetricSpec("actors_wanted", "actors", "Requested number of actors"),
    _MetricSpec("actors_alive", "actors_alive", "Number of running actors"),
    _MetricSpec("checkpoint_age_seconds", "checkpoint_age", "Time since the last checkpoint, or since the start"),
    _MetricSpec("gpu_utilization_ratio", "gpu_utilization", "Fraction of the time in which the learner's GPU is busy"),
    _MetricSpec("gpu_memory_bytes", "gpu_bytes", "Memory used on the learner's GPU, by all processes"),
    _MetricSpec("gpu_memory_limit_bytes", "gpu_limit", "Total memory of the learner's GPU"),
)


class Exporter:
    """A Prometheus collector for one run."""

    def __init__(self, run_name: str, checkpoint_seconds: float) -> None:
        self._run_name = run_name
        self._checkpoint_seconds = checkpoint_seconds
        self._values: dict[str, float | None] = {}
        self._update_time = time.time()

    def update(self, row: Progress) -> None:
        """Replaces the exported values with those of `row`."""
        values = row._asdict()
        # A restarted learner's totals decrease, which Prometheus would interpret as a counter reset to zero.
        for counter in _COUNTERS:
            values[counter.column] = max(values[counter.column], self._values.get(counter.column) or 0)
        self._values = values
        self._update_time = time.time()

    def collect(self) -> Iterator[Metric]:
        values = self._values  # read once, because this runs in the server's thread
        for family_type, specs in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for spec in specs:
                value = values.get(spec.column)
                if value is not None:
                    yield self._create_metric(family_type, spec.name, spec.help_text, value)
        yield self._create_metric(
            GaugeMetricFamily, "checkpoint_interval_seconds", "The setting checkpoint_seconds", self._checkpoint_seconds
        )
        yield self._create_metric(
            GaugeMetricFamily, "last_row_timestamp_seconds", "Unix time of the last progress row", self._update_time
        )

        time_fractions = GaugeMetricFamily(
            "dinoherd_time_ratio", "Fraction of a component's time spent in a stage", labels=["run", "part", "stage"]
        )
        for column in STAGES:
            component, stage = column.split("_")
            time_fractions.add_metric([self._run_name, component, stage], values.get(column) or 0)
        yield time_fractions

    def _create_metric(
        self, family_type: type[CounterMetricFamily | GaugeMetricFamily], name: str, help_text: str, value: float
    ) -> Metric:
        family = family_type(f"dinoherd_{name}", help_text, labels=["run"])
        family.add_metric([self._run_name], value)
        return family


@contextmanager
def serve_metrics(exporter: Exporter, host: str, port: int, *, allow_fallback_port: bool) -> Iterator[int]:
    """Yields the bound port. With `allow_fallback_port`, a later port, or else any free one, replaces one in use."""
    registry = CollectorRegistry()
    registry.register(exporter)
    try:
        server = _start_server(registry, host, port, allow_fallback_port=allow_fallback_port)
    except (OSError, UnicodeError) as error:
        raise BadInput(
            f"cannot serve metrics at {host}:{port} ({error}): change metrics.host or metrics.port"
        ) from None
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _start_server(registry: CollectorRegistry, host: str, port: int, *, allow_fallback_port: bool) -> WSGIServer:
    ports = [port]
    if allow_fallback_port:
        ports += [*range(port + 1, port + 1 + FALLBACK_PORT_COUNT), 0]
    for candidate_port in ports[:-1]:
        try:
            return start_http_server(candidate_port, host, registry)[0]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return start_http_server(ports[-1], host, registry)[0]
