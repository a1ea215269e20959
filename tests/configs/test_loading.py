import subprocess
import sys

import pytest

from dinoherd.configs import keys, loading
from dinoherd.system import resources
from dinoherd.training.request import read_request
from tests.helpers import ROOT

CANONICAL_TOML = 'preset = "pong"\nseed = 3\n[learner]\nbatch_size = 64\n'


def load_settings(source, arguments=(), steps=None):
    return read_request(str(source), keys.parse_overrides(arguments), None, steps).settings


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_TOML.replace("\n", "\r\n"),
        '# My run\n\nPreset = "Pong"\nSEED = "3"\n\n[Learner]\nBatch-Size = 64.0',
        'preset = "pong"\nseed = 3\n"learner.batch_size" = 64\n',
    ],
)
def test_config_file_variants_resolve_to_the_same_settings(text, tmp_path):
    path = tmp_path / "config.TOML"
    path.write_bytes(text.encode())
    assert load_settings(path) == load_settings("pong", ["seed=3", "learner.batch_size=64"])


def test_command_line_overrides_the_file_and_replaces_its_entire_budget(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(CANONICAL_TOML + "[budget]\nminutes = 9\n")
    settings = load_settings(path, ["seed=4", "learner.lr=.001"], steps=500)
    assert settings.seed == 4
    assert settings.learner.lr == 0.001
    assert settings.budget.steps == 500
    assert settings.budget.minutes == 0


def test_values_parse_as_toml_or_strings_and_kwargs_keep_their_case():
    arguments = ["env.id=ALE/Pong-v5", "model.hidden=[3,4]", "env.kwargs.Map={a=1}", "env.kwargs.on=False"]
    settings = load_settings("gym", arguments)
    assert settings.env.kwargs == {"Map": {"a": 1}, "on": False}
    assert settings.model.hidden == (3, 4)
    assert settings.env.stack == 4


def test_saved_config_resolves_to_the_settings_of_its_run(cartpole_run):
    assert load_settings(cartpole_run.path / "config.toml") == cartpole_run.settings


@pytest.mark.parametrize("url", ["redis://me:hunter2@host:1/0", "redis://me@host:1/0?password=hunter2"])
def test_redis_password_is_not_saved(url):
    assert 'url = "redis://me@host:1/0"' in loading.to_toml(load_settings("pong", [f"replay.url={url}"]))


def test_settings_page_is_up_to_date():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/settings_page.py"], text=True)
    assert generated == (ROOT / "docs/settings.md").read_text(), "run `make docs`"


@pytest.mark.parametrize(
    "cgroup_files",
    [
        {"cpu.max": "100000 100000", "memory.max": "5000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "5000"},
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_apply(cgroup_files, tmp_path):
    for name, text in cgroup_files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert resources.get_cpu_count(tmp_path) == 1
    assert resources.get_memory_bytes(tmp_path) == 5000


def test_cgroup_quota_of_max_is_unlimited(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert resources.get_cpu_count(tmp_path) == resources.get_cpu_count(tmp_path / "missing")


def test_gpu_table_applies_unless_the_architecture_is_overridden():
    request = read_request("pong", {"learner.lr": 0.01}, None, None)
    assert request.settings.env.height == 32
    assert request.gpu_settings.env.height == 84
    assert request.gpu_settings.learner.lr == 0.01
    assert request.gpu_settings == read_request("pong-cnn", {"learner.lr": 0.01}, None, None).gpu_settings

    custom_request = read_request("pong", {"model.channels": [8, 8]}, None, None)
    assert custom_request.gpu_settings == custom_request.settings
