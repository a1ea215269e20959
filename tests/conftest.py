import os
import signal
from contextlib import closing

import hypothesis
import pytest
import torch

import dinoherd
from dinoherd.cli.main import main
from dinoherd.cluster.local_redis import LocalRedis
from tests.helpers import ROOT, SMALL

# `make check` deselects the `integration` marker, which every test that starts Ray or a browser must have.
# It is applied by file, test name, helper called in the test body, fixture or parameter value.
# A test that matches none of these needs an explicit `@pytest.mark.integration`.
INTEGRATION_FILES = {
    ROOT / "tests/cluster/test_control.py",
    ROOT / "tests/cluster/test_faults.py",
    ROOT / "tests/cluster/test_runs.py",
    ROOT / "tests/envs/test_browser.py",
    ROOT / "tests/playback/test_server.py",
    ROOT / "tests/test_network_use.py",
}
INTEGRATION_NAME_PREFIXES = ("test_doctor", "test_screenshot_clone")
INTEGRATION_HELPERS = {"LiveRun", "Tab", "VirtualNetwork", "open_match_page"}
INTEGRATION_FIXTURES = {"dino_run"}
INTEGRATION_PARAMETERS = {"dino", "dino_run"}

hypothesis.settings.register_profile("fast", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("fast")
torch.set_num_threads(1)
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - otherwise concurrent tests starve Ray's workers of CPU time


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the slow tests too, and the fault tests at full length")


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and subprocesses inherit that, so tests could not interrupt
    # them. This hook also runs in each xdist worker.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_integration_test(item):
            item.add_marker(pytest.mark.integration)
        if item.get_closest_marker("soak") and not config.getoption("--soak"):
            item.add_marker(pytest.mark.skip(reason="slow: add --soak"))


def is_integration_test(item):
    parameter_values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        item.path in INTEGRATION_FILES
        or item.name.startswith(INTEGRATION_NAME_PREFIXES)
        or not INTEGRATION_HELPERS.isdisjoint(item.function.__code__.co_names)
        or not INTEGRATION_FIXTURES.isdisjoint(item.fixturenames)
        or any(isinstance(value, str) and value in INTEGRATION_PARAMETERS for value in parameter_values)
    )


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture
def redis_url(tmp_path):
    with closing(LocalRedis(tmp_path / "redis", tmp_path / "redis.log")) as server:
        yield server.url


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    return dinoherd.train("cartpole", SMALL, out=tmp_path_factory.mktemp("cartpole"), steps=600, inline=True)


@pytest.fixture(scope="session")
def breakout_run(tmp_path_factory):
    overrides = SMALL | {"eval.episodes": 1}
    return dinoherd.train("breakout", overrides, out=tmp_path_factory.mktemp("breakout"), steps=300, inline=True)


@pytest.fixture(scope="session")
def dino_run(tmp_path_factory):
    return dinoherd.train("dino", SMALL, out=tmp_path_factory.mktemp("dino"), steps=150, inline=True)


@pytest.fixture
def assert_rejected(capsys):
    """A function that runs a command, asserts that it exits as bad input, and returns its one-line error message."""

    def run_rejected_command(*arguments):
        assert main([str(argument) for argument in arguments]) == 2
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return run_rejected_command


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.device(request.param)
