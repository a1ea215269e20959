"""The chunk stream in Redis.

A run has three keys. Their names and fields persist across resumes and releases:

    chunks   a stream of entries with `position` and `data`
    writers  a hash with the latest `position`, the latest `learner` incarnation, each writer's last append, and
             the position at which each learner took over
    gate     a stream that holds only the latest `FlowControl`, as `grant` and `weights_version`
"""

import itertools
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dinoherd.errors import RunFailed
from dinoherd.replay.transport.redis_connection import connect, send_write_probe, translate_errors
from dinoherd.replay.transport.store import PAUSED, Entry, FlowControl

KEY_NAMES = ("chunks", "writers", "gate")
_BLOCK_MS = 50  # the server checks timeouts ten times a second, so a read that times out takes up to 150 ms

type StreamEntry = tuple[bytes, dict[bytes, bytes]]  # entry ID and fields, as redis-py returns them


@dataclass(frozen=True)
class StreamConfig:
    """The location and the maximum length of a run's stream."""

    url: str = field(repr=False)  # may contain a password
    run_id: str
    max_chunks: int  # older chunks are trimmed

    def get_key(self, name: str) -> str:
        return f"dinoherd:{{{self.run_id}}}:{name}"


class _StreamClient:
    def __init__(self, config: StreamConfig) -> None:
        self.config = config  # replaced when scaling raises the stream's maximum length
        self._client = connect(config.url)
        self._chunks_key = config.get_key("chunks")
        self._writers_key = config.get_key("writers")
        self._flow_control_key = config.get_key("gate")
        self._script_keys = [self._chunks_key, self._writers_key, self._flow_control_key]

    def _register_script(self, file_name: str) -> Any:
        return self._client.register_script(Path(__file__).with_name(file_name).read_bytes())

    def _read_entries(self, key: str, after_id: bytes, max_count: int, *, wait: bool) -> list[StreamEntry]:
        response = self._client.xread({key: after_id}, count=max_count, block=_BLOCK_MS if wait else None)
        if not response:
            return []
        [(_, entries)] = response
        return list(entries)


class RedisWriter(_StreamClient):
    """Implements `ChunkWriter`."""

    def __init__(self, config: StreamConfig) -> None:
        super().__init__(config)
        self._append_script = self._register_script("append.lua")
        self._writer_id = secrets.token_hex(8)
        self._sequence_number = 1  # with the writer ID, it lets the server deduplicate a retried append
        self._position = 0
        self._flow_control = PAUSED
        self._flow_control_id = b"0"

    @translate_errors()
    def append(self, data: bytes) -> tuple[int, FlowControl]:
        arguments = [self._writer_id, self._sequence_number, data, self.config.max_chunks]
        self._position, raw_entries = self._append_script(self._script_keys, arguments)
        self._sequence_number += 1
        # A script returns an entry's fields as a flat list of names and values.
        entries = [(entry_id, dict(itertools.batched(fields, 2, strict=True))) for entry_id, fields in raw_entries]
        self._update_flow_control(entries)
        return self._position, self._flow_control

    @translate_errors()
    def wait_for_flow_control(self) -> tuple[int, FlowControl]:
        entries = self._read_entries(self._flow_control_key, self._flow_control_id, 1, wait=True)
        if not entries:
            # A restarted server may have lost this writer's last chunk, or the last flow control entry that it read.
            pipeline = self._client.pipeline(transaction=False)
            send_write_probe(pipeline)
            pipeline.hget(self._writers_key, "position")
            pipeline.xrevrange(self._flow_control_key, count=1)
            _, head_position, entries = pipeline.execute()
            self._position = min(self._position, parse_counter(head_position))
        self._update_flow_control(entries)
        return self._position, self._flow_control

    def _update_flow_control(self, entries: list[StreamEntry]) -> None:
        if entries:
            self._flow_control_id, fields = entries[-1]
            self._flow_control = FlowControl(
                write_limit=parse_counter(fields.get(b"grant")),
                weights_version=parse_counter(fields.get(b"weights_version")),
            )


class RedisReader(_StreamClient):
    """Implements `ChunkReader`."""

    def __init__(self, config: StreamConfig, incarnation: int) -> None:
        """`incarnation` is the fencing token: it increases with each new learner of the run."""
        super().__init__(config)
        self._flow_control_script = self._register_script("flow_control.lua")
        self._head_script = self._register_script("head.lua")
        self._incarnation = incarnation
        self._last_read_id = b"0-0"

    @translate_errors()
    def read(self, max_count: int, *, wait: bool) -> list[Entry]:
        entries = self._read_entries(self._chunks_key, self._last_read_id, max_count, wait=wait)
        if entries:
            self._last_read_id, _ = entries[-1]
        return [Entry(parse_counter(fields.get(b"position")), fields.get(b"data", b"")) for _, fields in entries]

    @translate_errors()
    def get_head_position(self) -> int | None:
        send_write_probe(self._client)
        head_id, head_position = self._head_script(self._script_keys)
        if _parse_entry_id(head_id) > _parse_entry_id(self._last_read_id):
            return None
        # This rewinds if the server lost the stream's tail. Its clock may then be behind, and new IDs be lower.
        self._last_read_id = head_id
        return int(head_position)

    @translate_errors()
    def set_flow_control(self, flow_control: FlowControl) -> None:
        if flow_control == PAUSED:
            # A full server accepts no other write, and replay.capacity may have been lowered to free memory.
            self._client.xtrim(self._chunks_key, self.config.max_chunks, approximate=False)
        arguments = [self._incarnation, flow_control.write_limit, flow_control.weights_version]
        is_accepted = self._flow_control_script(self._script_keys, arguments)
        if not is_accepted:
            raise RunFailed("a newer learner has taken over this run's keys in Redis: stop the other copy of the run")


def parse_counter(value: bytes | None) -> int:
    """Returns 0 for a missing or malformed value, which another client may have written."""
    if value and value.isdigit() and len(value) < 20:
        return int(value)
    return 0


def _parse_entry_id(entry_id: bytes) -> tuple[int, int]:
    milliseconds, sequence_number = entry_id.split(b"-")
    return int(milliseconds), int(sequence_number)
