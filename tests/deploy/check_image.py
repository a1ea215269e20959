"""Training in the image: alone, and as the cluster that compose.yaml describes."""

import json
import os
import socket
import subprocess
from collections import Counter

import pytest
import redis

from dinoherd.configs.secret import PASSWORD_VARIABLE
from tests.deploy.containers import BRIDGE_IP, EXITED, ContainerNetwork
from tests.deploy.manifests import find_train_arguments, read_dashboard, read_documented_scripts, read_manifests
from tests.deploy.prometheus import query_series, start_prometheus
from tests.helpers import DINOHERD, SMALL, run_cli, to_cli_overrides
from tests.live import wait_until
from tests.object_storage import BUCKET, S3Server

pytestmark = pytest.mark.usefixtures("private_namespaces")

RAY_STARTED = "Ray runtime started"
REDIS_STARTED = "Ready to accept connections"
TIMEOUT_SECONDS = 240


def wait_for_log(log_path, text):
    wait_until(lambda: any(marker in log_path.read_text() for marker in (text, EXITED)), TIMEOUT_SECONDS, 0.5)
    log_text = log_path.read_text()
    assert text in log_text, log_text
    return log_text


def test_image_trains_in_the_browser_as_its_own_user(tmp_path):
    script = f"""
        echo "uid $(id -u)"
        dinoherd doctor && dinoherd train dino {" ".join(to_cli_overrides(SMALL))} --steps 300 --out run
    """
    with ContainerNetwork(tmp_path, ["single"]) as network:
        log_text = wait_for_log(network.start_container("single", ["sh", "-c", script], {}), f"{EXITED} 0")
    assert "uid 1000" in log_text
    assert "Finished after" in log_text


def test_redis_command_of_the_manifests_applies_its_configuration(tmp_path):
    (stateful_set,) = (manifest for manifest in read_manifests() if manifest["kind"] == "StatefulSet")
    (container,) = stateful_set["spec"]["template"]["spec"]["containers"]
    volume_path = tmp_path / "volume"
    volume_path.mkdir()
    volume_path.chmod(0o777)
    options = [f"--volume={volume_path}:{container['volumeMounts'][0]['mountPath']}"]
    with ContainerNetwork(tmp_path, ["redis"]) as network:
        log_path = network.start_container("redis", container["command"], {"PASSWORD": "secret"}, options)
        wait_for_log(log_path, REDIS_STARTED)
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("redis").ping()
        assert redis.Redis("redis", password="secret").info()["maxmemory"] == 2 << 30
    assert (volume_path / "appendonlydir").is_dir()


def find_panel_problems(panel):
    """Returns what would be wrong with a panel in Grafana, given the series that Prometheus has now."""
    legends = Counter()
    problems = []
    defaults = panel["fieldConfig"]["defaults"]
    for target in panel["targets"]:
        all_series = query_series(target["expr"].replace("$run", ".*"))
        if not all_series and "noValue" not in defaults:
            problems.append(f"{target['expr']} has no series")
        for series in all_series:
            legend = target["legendFormat"]
            for label, label_value in series["metric"].items():
                legend = legend.replace("{{" + label + "}}", label_value)
            legends[legend] += 1
            # A late report can push a fraction of time above 1.
            if defaults["unit"] == "percentunit" and not 0 <= float(series["value"][1]) < 2:
                problems.append(f"{legend} is not a fraction: {series['value'][1]}")
    problems += [f"bad legend {legend}" for legend, count in legends.items() if count > 1 or "{{" in legend]
    return [f"{panel['title']}: {problem}" for problem in problems]


def test_compose_services_train_into_object_storage_and_fill_the_dashboard(compose_command, deploy_copy, tmp_path):
    """Runs the commands of the head, a worker and Redis. The image's Redis stands in for that of redis:8."""
    with (
        ContainerNetwork(tmp_path, ["head", "worker", "redis"]) as network,
        S3Server(tmp_path / "s3", BRIDGE_IP) as storage,
        start_prometheus("compose.yml", tmp_path),
    ):
        subprocess.run([deploy_copy / "secrets.sh"], check=True)
        with (deploy_copy / ".env").open("a") as env_file:
            env_file.writelines(f"{name}={value}\n" for name, value in storage.environment.items())
        shell_environment = {"PATH": os.environ["PATH"]}
        config_command = [*compose_command, "config", "--format", "json"]
        config_text = subprocess.check_output(config_command, cwd=deploy_copy, env=shell_environment, text=True)
        services = json.loads(config_text.replace("$$", "$"))["services"]
        for name, text in (("redis", REDIS_STARTED), ("head", RAY_STARTED), ("worker", RAY_STARTED)):
            environment = services[name]["environment"] | {"AWS_EC2_METADATA_DISABLED": "true"}
            wait_for_log(network.start_container(name, services[name]["command"], environment), text)

        run_uri = f"s3://{BUCKET}/dino"
        address = f"http://{socket.gethostbyname('head')}:8265"  # Compose publishes this port on loopback
        (script,) = read_documented_scripts("Compose")
        arguments = [*find_train_arguments(script), "eval.every=2000", "eval.episodes=2", "replay.warmup=1000"]
        client_environment = os.environ | {"RAY_AUTH_TOKEN": services["head"]["environment"]["RAY_AUTH_TOKEN"]}
        assert PASSWORD_VARIABLE not in client_environment
        log_path = tmp_path / "client.log"
        with log_path.open("w") as log_file:
            client = subprocess.Popen(
                [*DINOHERD, *arguments, "--address", address, "--out", run_uri, "--minutes", "1.5"],
                cwd=tmp_path,
                env=client_environment,
                stdout=log_file,
                stderr=log_file,
            )
        has_loss_and_score = "dinoherd_loss and dinoherd_eval_score and dinoherd_weights_age_updates"
        wait_until(lambda: query_series(has_loss_and_score) or client.poll() is not None, TIMEOUT_SECONDS, 1)
        panels = [panel for panel in read_dashboard()["panels"] if panel["type"] != "row"]
        problems = [problem for panel in panels for problem in find_panel_problems(panel)]
        assert client.wait(TIMEOUT_SECONDS) == 0, log_path.read_text()
        assert problems == []

        variables = [f"{name}={value}" for name, value in storage.environment.items()]
        status = json.loads(run_cli("status", run_uri, "--json", prefix=["env", *variables]).stdout)
        assert status["state"] == "finished"
        assert status["updates"] > 0
