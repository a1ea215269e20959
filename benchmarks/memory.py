"""Prints the memory use of a live run's processes in MB, once a minute: `memory.py DRIVER_PID`."""

import itertools
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

MIN_REPORTED_BYTES = 2e6


def get_process_group(process: psutil.Process, driver: psutil.Process) -> str:
    """The evaluation browser is short-lived, so it is listed separately from the actors' browsers."""
    if process == driver:
        return "driver"
    name = process.name()
    if not name.startswith("chrom"):
        return name
    if any(parent.name().startswith("ray::Actor") for parent in process.parents()):
        return "actor browsers"
    return "evaluation browser"


def measure_memory(driver: psutil.Process) -> Counter[str]:
    """Returns the proportional set size in bytes, by process group."""
    bytes_by_group: Counter[str] = Counter()
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            bytes_by_group[get_process_group(process, driver)] += process.memory_full_info().pss
    return bytes_by_group


def main(driver_pid: str) -> None:
    driver = psutil.Process(int(driver_pid))
    with suppress(psutil.NoSuchProcess):
        for minute in itertools.count():
            sizes = sorted(measure_memory(driver).items())
            entries = [f"{group} {size / 1e6:.0f}" for group, size in sizes if size > MIN_REPORTED_BYTES]
            print(minute, ", ".join(entries), flush=True)
            time.sleep(60)


if __name__ == "__main__":
    main(*sys.argv[1:])
