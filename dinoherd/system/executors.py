"""Lets one code path run its tasks either in background threads or, reproducibly, in the calling thread."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor


class ImmediateExecutor(Executor):
    """Runs each task inside `submit`. As with a thread, its exception is raised by the future's `result`."""

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def create_executor(thread_count: int) -> Executor:
    return ThreadPoolExecutor(thread_count) if thread_count else ImmediateExecutor()
