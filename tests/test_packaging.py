import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

from tests.helpers import ROOT, SMALL, to_cli_overrides


@pytest.mark.slow
def test_wheel_contains_every_file_and_trains_from_another_directory(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    source_files = {path for path in (ROOT / "dinoherd").rglob("*.*") if "__pycache__" not in path.parts}
    assert {str(path.relative_to(ROOT)) for path in source_files} <= set(zipfile.ZipFile(wheel).namelist())

    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    arguments = ["train", "cartpole", *to_cli_overrides(SMALL), "--steps", "300", "--inline", "--out", "run"]
    code = f"from dinoherd.cli import main; assert main.__file__.startswith('{tmp_path}'); main.main({arguments})"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert (tmp_path / "run/policy.safetensors").exists()


def test_setup_has_no_download_urls_and_never_installs_dinoherd_by_name():
    assert "://" not in (ROOT / "constraints.txt").read_text()
    paths = [ROOT / "README.md", ROOT / "scripts/setup.sh", *ROOT.glob("docs/*.md"), *ROOT.glob("dinoherd/**/*.py")]
    assert not [path for path in paths if "install dinoherd" in path.read_text()]


def test_installers_reject_every_python_version_but_the_supported_one():
    """Otherwise pip fails later, on a dependency that has no build for that version."""
    specifier = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    supported_version = (ROOT / ".python-version").read_text().strip()
    assert list(specifier.filter(f"3.{minor}.1" for minor in range(30))) == [f"{supported_version}.1"]


def write_executable(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def run_setup(tmp_path):
    """A function that runs a copy of setup.sh with stub tools, and returns the installers that it called."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("pyproject.toml", "constraints.txt", "package.json", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "node_modules").mkdir()
    write_executable(tmp_path / ".venv/bin/python", 'echo "Python $(cat .python-version).0"')
    for name in ("redis-server", "chromium", "strace", "openssl", "ip", "promtool", "docker", "micromamba"):
        write_executable(tmp_path / "bin" / name, "true")
    for name in ("uv", "npm"):
        write_executable(tmp_path / "bin" / name, f"echo {name} >> calls.log; [ ! -e fail ]")
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}

    def run(profile):
        (tmp_path / "calls.log").write_text("")
        subprocess.run([tmp_path / "scripts/setup.sh", profile], env=environment, check=True)
        return (tmp_path / "calls.log").read_text().split()

    return run


def test_setup_calls_no_installer_once_everything_is_installed(run_setup):
    assert run_setup("run") == ["uv"]
    assert run_setup("run") == []
    assert run_setup("dev") == ["uv", "npm"]
    assert run_setup("dev") == []
    assert run_setup("run") == []


@pytest.mark.parametrize(
    ("changed_file", "installer"), [("pyproject.toml", "uv"), ("constraints.txt", "uv"), ("package.json", "npm")]
)
def test_setup_reinstalls_after_a_change_and_retries_after_a_failure(changed_file, installer, run_setup, tmp_path):
    run_setup("dev")
    with (tmp_path / changed_file).open("a") as file:
        file.write("\n")
    (tmp_path / "fail").touch()
    with pytest.raises(subprocess.CalledProcessError):
        run_setup("dev")
    (tmp_path / "fail").unlink()
    assert run_setup("dev") == [installer]
    assert run_setup("dev") == []
