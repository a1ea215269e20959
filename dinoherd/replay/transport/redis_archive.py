"""Access to a run's whole stream in Redis between two sessions, in order to copy it."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from dinoherd.replay.rate_limiter import MAX_CHUNKS_PER_READ
from dinoherd.replay.transport.redis_connection import StoreTimeoutError, connect, translate_errors
from dinoherd.replay.transport.redis_store import KEY_NAMES, RedisReader, RedisWriter, StreamConfig, parse_counter

_TAKEOVER_FIELD_PATTERN = re.compile(rb"learner:(\d{1,10}):position")


class RedisArchive:
    def __init__(self, config: StreamConfig, incarnation: int = sys.maxsize) -> None:
        """`incarnation` is the latest that the run directory knows of. Any later one belongs to a copy of the run."""
        self._config = config
        self._incarnation = incarnation
        self._client = connect(config.url)
        self._writer = RedisWriter(config)

    def wait_until_loaded(self) -> None:
        """A server that has just started rejects commands while it loads its files."""
        while True:
            with suppress(StoreTimeoutError):
                self._read_writers_hash()
                return

    def has_later_learner(self) -> bool:
        return parse_counter(self._read_writers_hash().get(b"learner")) > self._incarnation

    def read_chunks(self) -> Iterator[bytes]:
        """Yields the chunks that exist now, up to where a later learner took over."""
        end_position = self._get_end_position()
        reader = RedisReader(self._config, self._incarnation)
        while entries := reader.read(MAX_CHUNKS_PER_READ, wait=False):
            for entry in entries:
                if entry.position > end_position:
                    return
                yield entry.data

    def append_chunk(self, data: bytes) -> None:
        self._writer.append(data)

    @translate_errors()
    def remove_all_chunks(self) -> None:
        self._client.delete(*map(self._config.get_key, KEY_NAMES))

    def _get_end_position(self) -> int:
        fields = self._read_writers_hash()
        positions = [parse_counter(fields.get(b"position"))]
        for name, value in fields.items():
            match = _TAKEOVER_FIELD_PATTERN.fullmatch(name)
            if match and int(match[1]) > self._incarnation:
                positions.append(parse_counter(value))
        return min(positions)

    @translate_errors()
    def _read_writers_hash(self) -> dict[bytes, bytes]:
        return dict(self._client.hgetall(self._config.get_key("writers")))
