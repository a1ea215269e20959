"""Forwards each progress row to Prometheus, to the caller and to TensorBoard."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import NamedTuple

from dinoherd.configs.settings import MetricsSettings, Settings
from dinoherd.metrics.progress import Progress
from dinoherd.metrics.prometheus import Exporter, serve_metrics
from dinoherd.runs.directory import TENSORBOARD, RunDirectory

type ProgressListener = Callable[[Progress], None]


class Monitors(NamedTuple):
    listeners: list[ProgressListener]
    metrics_settings: MetricsSettings  # with the port that was actually bound

    def publish_progress(self, progress: Progress) -> None:
        for listener in self.listeners:
            listener(progress)


@contextmanager
def open_monitors(settings: Settings, run_directory: RunDirectory, on_progress: ProgressListener) -> Iterator[Monitors]:
    listeners: list[ProgressListener] = []
    metrics_settings = settings.metrics
    with ExitStack() as stack:
        requested_port = settings.metrics.port
        if not isinstance(requested_port, str):  # "off"
            host = settings.metrics.host
            exporter = Exporter(run_directory.path.resolve().name, settings.checkpoint_seconds)
            is_default_port = requested_port == MetricsSettings().port
            bound_port = stack.enter_context(
                serve_metrics(exporter, host, requested_port, allow_fallback_port=is_default_port)
            )
            metrics_settings = MetricsSettings(host=host, port=bound_port)
            listeners.append(exporter.update)
        listeners.append(on_progress)
        if find_spec("tensorboard"):
            listeners.append(_create_tensorboard_writer(run_directory))
        run_directory.save_summary(metrics_url=metrics_settings.url)
        yield Monitors(listeners, metrics_settings)


def _create_tensorboard_writer(run_directory: RunDirectory) -> ProgressListener:
    from dinoherd.metrics.tensorboard_events import encode_file_header, encode_scalars

    file_name = f"{TENSORBOARD}/events.out.tfevents.{time.time_ns()}"
    run_directory.save(file_name, encode_file_header())
    return lambda progress: run_directory.append_to_file(file_name, encode_scalars(progress))
