"""Connects this process to Ray, and afterwards restores the global handlers that Ray replaces."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def ray_session(**init_options: Any) -> Iterator[Any]:
    """Yields the context that `ray.init` returns."""
    import ray

    excepthook = sys.excepthook
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        yield ray.init(log_to_driver=False, logging_level=logging.ERROR, **init_options)
    finally:
        ray.shutdown()
        sys.excepthook = excepthook
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
