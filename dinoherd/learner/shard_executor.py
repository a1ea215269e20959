"""Runs the shards of an update in parallel threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


class ShardExecutor:
    """The calling thread runs the first task. torch releases the GIL inside each operation."""

    def __init__(self, shard_count: int) -> None:
        self.shard_count = shard_count
        self._pool = ThreadPoolExecutor(shard_count - 1) if shard_count > 1 else None

    def run[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        if not self._pool:
            return [task() for task in tasks]
        first_task, *other_tasks = tasks
        futures = [self._pool.submit(task) for task in other_tasks]
        return [first_task(), *(future.result() for future in futures)]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
