"""The checks of deploy/ that are quick and need no root. `make deploy-check` adds the check_*.py files."""

import json
import re
import subprocess
import sys
from importlib.metadata import distribution, version

import jsonschema
import pytest

from dinoherd.configs.settings import MetricsSettings
from dinoherd.metrics.progress import Progress
from dinoherd.metrics.prometheus import FALLBACK_PORT_COUNT, Exporter
from tests.deploy.manifests import DEPLOY, ReferenceChecker, list_container_ports, read_manifests, read_yaml
from tests.helpers import ROOT

RAY_SCHEMA_PATH = "ray/autoscaler/ray-schema.json"
SECRET = {
    "kind": "Secret",
    "metadata": {"name": "dinoherd-secrets"},
    "data": {"auth_token": "", "DINOHERD_REDIS_PASSWORD": ""},
}


def test_aws_config_is_valid_and_names_the_profiles_of_its_template():
    config = read_yaml("aws.yaml")
    jsonschema.validate(config, json.loads(distribution("ray").locate_file(RAY_SCHEMA_PATH).read_text()))
    assert "--env NVIDIA_VISIBLE_DEVICES=all" in config["docker"]["run_options"]

    resources = read_yaml("aws-roles.yaml")["Resources"]
    for name, node_type in config["available_node_types"].items():
        profile = resources["HeadProfile" if name == config["head_node_type"] else "WorkerProfile"]
        assert node_type["node_config"]["IamInstanceProfile"] == {"Name": profile["Properties"]["InstanceProfileName"]}


def test_compose_file_is_valid_and_publishes_ports_only_on_loopback(compose_command, deploy_copy):
    command = [*compose_command, "config", "--format", "json"]
    assert "secrets.sh" in subprocess.run(command, cwd=deploy_copy, capture_output=True, text=True).stderr

    subprocess.run([deploy_copy / "secrets.sh"], check=True)
    services = json.loads(subprocess.check_output(command, cwd=deploy_copy))["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    bind_mounts = [mount for service in services for mount in service.get("volumes", []) if mount["type"] == "bind"]
    assert bind_mounts
    assert all((deploy_copy / mount["source"]).is_file() for mount in bind_mounts)

    built_images = [service["image"] for service in services if "build" in service]
    assert built_images == ["dinoherd:cpu"]
    for service in services:
        if service["image"] in built_images:  # a registry could serve an untrusted image under that name
            assert service["pull_policy"] in ("build", "never")
        else:
            assert re.search(r":v?\d+\.\d+", service["image"])


def test_image_and_manifests_are_consistent_with_the_project():
    python_version = (ROOT / ".python-version").read_text().strip()
    assert f"FROM python:{python_version}-" in (DEPLOY / "Dockerfile").read_text()

    job = read_yaml("kuberay/rayjob.yaml")["spec"]
    cluster = read_yaml("kuberay/raycluster.yaml")["spec"]
    assert "--resume" in job["entrypoint"].split()
    assert job["rayClusterSpec"] | {"headGroupSpec": None} == cluster | {"headGroupSpec": None}
    assert cluster["rayVersion"] == version("ray")
    assert list(ReferenceChecker([*read_manifests(), SECRET]).find_errors()) == []


def test_secret_with_the_name_of_a_cluster_is_taken_for_its_token():
    cluster = read_yaml("kuberay/raycluster.yaml")
    del cluster["spec"]["authOptions"]["secretName"]
    secret = {"kind": "Secret", "metadata": {"name": "dinoherd"}, "data": {"DINOHERD_REDIS_PASSWORD": ""}}
    assert set(ReferenceChecker([cluster, secret]).find_errors()) == {
        "Secret dinoherd has no key auth_token",
        "Secret dinoherd-secrets has no key DINOHERD_REDIS_PASSWORD",
        "Secret dinoherd-secrets does not exist",
        "PersistentVolumeClaim dinoherd-runs does not exist",
        "ServiceAccount dinoherd-head does not exist",
    }


def test_every_fallback_port_of_the_metrics_is_scraped():
    ports = [MetricsSettings().port + offset for offset in range(1 + FALLBACK_PORT_COUNT)]
    (scrape_config,) = read_yaml("prometheus/compose.yml")["scrape_configs"]
    assert scrape_config["static_configs"] == [{"targets": [f"head:{port}" for port in ports]}]
    head_template = read_yaml("kuberay/raycluster.yaml")["spec"]["headGroupSpec"]["template"]
    assert set(ports) <= set(list_container_ports(head_template))


def test_dashboard_queries_only_exported_metrics():
    exporter = Exporter("run", 60)
    exporter.update(Progress(**dict.fromkeys(Progress._fields, 1)))
    exported_names = {sample.name for family in exporter.collect() for sample in family.samples}
    queried_names = set(re.findall(r"\bdinoherd_\w+", (DEPLOY / "grafana/dinoherd.json").read_text()))
    assert "dinoherd_steps_total" in queried_names
    assert queried_names <= exported_names


# Debian builds Prometheus without Kubernetes service discovery, so check_kubernetes.py has kubernetes.yml.
@pytest.mark.parametrize("command", ["test rules alerts_test.yml", "check config compose.yml"])
def test_promtool_passes(command):
    subprocess.run(["promtool", *command.split()], cwd=DEPLOY / "prometheus", check=True)


def test_dashboard_is_up_to_date():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/grafana_dashboard.py"], text=True)
    assert generated == (DEPLOY / "grafana/dinoherd.json").read_text(), "run `make docs`"
