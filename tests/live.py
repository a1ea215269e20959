"""Runs training in a subprocess, so that a test can observe it and inject faults."""

import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import psutil
import redis

from dinoherd.replay.transport.redis_store import StreamConfig
from tests.helpers import DINOHERD, ROOT, find_live_processes, get_descendants

TEMPORARY_DIRECTORY_PATTERN = r"/tmp/dinoherd-\w+"


def wait_until(condition, timeout_seconds=90, interval_seconds=0.05):
    """Returns the first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result


def check_log(process, log_path, text):
    """Returns whether the log contains `text`. Fails if `process` has exited without writing it."""
    has_exited = process.poll() is not None
    log_text = log_path.read_text()
    assert text in log_text or not has_exited, log_text
    return text in log_text


def signal_processes(processes, signal_number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


class StreamState(NamedTuple):
    write_limit: int
    weights_version: int
    writer_count: int  # including writers that have died


class LiveRun:
    def __init__(self, path, *arguments, prefix=(), tty=None):
        """`tty` is a file descriptor that replaces the log as the standard streams."""
        self.path = path
        self.log_path = path.with_suffix(".log")
        self._redis_client = None
        command = [*prefix, *DINOHERD, *map(str, arguments)]
        with self.log_path.open("w") as log_file:
            self.driver = subprocess.Popen(
                command, cwd=ROOT, stdin=tty, stdout=tty or log_file, stderr=subprocess.STDOUT
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.driver.poll() is None:
            self.kill_all()

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    def read_log(self):
        return self.log_path.read_text()

    def log_contains(self, text):
        return check_log(self.driver, self.log_path, text)

    def find_processes(self, pattern, ancestor_pid=None):
        """Returns the descendants of `ancestor_pid`, or of the driver, whose command line matches `pattern`."""
        descendants = get_descendants(ancestor_pid or self.driver.pid)
        return [process for process, command_line in descendants.items() if re.search(pattern, command_line, re.S)]

    def read_stream_state(self):
        """Returns None while Redis is unavailable, or before the first weights are published."""
        assert self.driver.poll() is None, self.read_log()
        if self._redis_client is None:
            self._redis_client = self._connect_to_redis()
        get_key = StreamConfig("", self.summary["run_id"], 0).get_key
        try:
            _, flow_control_fields = self._redis_client.xrange(get_key("gate"))[0]
            writer_fields = self._redis_client.hkeys(get_key("writers"))
        except redis.ConnectionError, redis.TimeoutError, IndexError:
            return None
        write_limit, weights_version = map(int, flow_control_fields.values())
        if weights_version == 0:
            return None
        writer_count = sum(field.endswith(b":sequence") for field in writer_fields)
        return StreamState(write_limit, weights_version, writer_count)

    def kill_all(self, grace_seconds=0):
        """Sends SIGKILL to every process of the run. With `grace_seconds`, sends SIGTERM that long before."""
        self.driver.send_signal(signal.SIGSTOP)  # so that it starts no more processes
        descendants = get_descendants(self.driver.pid)
        processes = [*descendants, self.driver]
        if grace_seconds:
            signal_processes(processes, signal.SIGTERM)
            signal_processes(processes, signal.SIGCONT)
            time.sleep(grace_seconds)
        signal_processes(processes, signal.SIGKILL)
        self.driver.wait()
        assert find_live_processes(descendants) == []
        # The processes that would have removed these directories were killed too.
        for directory in set(re.findall(TEMPORARY_DIRECTORY_PATTERN, " ".join(descendants.values()))):
            shutil.rmtree(directory, ignore_errors=True)

    def _connect_to_redis(self):
        """The port and password exist only in the environment of the shell that starts the run's server."""
        shell = self.find_processes("^/bin/sh.*redis-server")[0]
        config_text = shell.environ()["WATCHDOG_STDIN"]
        config = dict(line.split(" ", 1) for line in config_text.strip().splitlines())
        client = redis.Redis("127.0.0.1", config["port"], password=config["requirepass"], socket_timeout=0.5)
        client.set_retry(redis.retry.Retry(redis.backoff.NoBackoff(), 0))
        return client
