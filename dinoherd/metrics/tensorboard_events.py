"""Encodes the rows of progress.csv as the records of a TensorBoard event file."""

import io
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from dinoherd.metrics.progress import STAGES, Progress


def encode_file_header() -> bytes:
    """Returns the first record of an event file."""
    return _encode_event(Event(file_version="brain.Event:2"))


def encode_scalars(row: Progress) -> bytes:
    """Returns a record with one scalar for each column of `row` that has a value."""
    event = Event(step=row.env_steps)
    for column, value in row._asdict().items():
        if value is not None:
            tag = f"time/{column}" if column in STAGES else column
            event.summary.value.add(tag=tag, simple_value=value)
    return _encode_event(event)


def _encode_event(event: Any) -> bytes:
    # TensorBoard's EventFileWriter writes from a background thread, where a full disk would go unnoticed.
    event.wall_time = time.time()
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()
