import shutil
import socket
import subprocess

import pytest

from tests.deploy.manifests import DEPLOY, TOOLS


@pytest.fixture(scope="session")
def compose_command():
    for command in (["docker", "compose"], [TOOLS / "compose/bin/docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    pytest.skip("needs docker compose")


@pytest.fixture
def deploy_copy(tmp_path):
    """A copy of deploy/ without the user's secrets."""
    return shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env"))


@pytest.fixture(scope="session")
def private_namespaces():
    """Gives the session an empty /run, in the network and mount namespaces that scripts/deploy_check.sh creates."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("this check binds fixed ports and mounts over /run: start it with `make deploy-check`")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
