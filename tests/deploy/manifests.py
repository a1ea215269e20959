"""Reads deploy/ and the manual's commands, and finds references between Kubernetes objects that do not resolve."""

import json
import re
import shlex
from urllib.parse import urlsplit

import yaml

from dinoherd.configs import keys
from dinoherd.training.request import read_request
from tests.helpers import ROOT

DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".tools"
RAY_TOKEN_KEY = "auth_token"  # the key that KubeRay reads in a cluster's token Secret


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def read_dashboard():
    return json.loads((DEPLOY / "grafana/dinoherd.json").read_text())


def read_manifests():
    paths = sorted(DEPLOY.glob("kuberay/*.yaml"))
    return [manifest for path in paths for manifest in yaml.safe_load_all(path.read_text())]


def read_documented_scripts(heading):
    """Returns the shell blocks of that section of docs/cluster.md."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#+ [A-Z]|\Z)", (ROOT / "docs/cluster.md").read_text(), re.M | re.S)
    return re.findall(r"```sh\n(.*?)```", section[1], re.S)


def find_train_arguments(script):
    """Returns the arguments of the script's `dinoherd train` command, from `train` on."""
    command = re.search(r"dinoherd (train .*)", script.replace("\\\n", " "))[1]
    return shlex.split(command, comments=True)


def resolve_train_settings(script):
    _, preset, *arguments = find_train_arguments(script)
    overrides = keys.parse_overrides(argument for argument in arguments if "=" in argument)
    return read_request(preset, overrides, None, None).settings


def get_cluster_spec(manifest):
    if manifest["kind"] == "RayCluster":
        return manifest["spec"]
    return manifest.get("spec", {}).get("rayClusterSpec")


def list_pod_templates(manifest):
    if cluster := get_cluster_spec(manifest):
        return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    if manifest["kind"] == "StatefulSet":
        return [manifest["spec"]["template"]]
    return []


def list_container_ports(template):
    return [
        port["containerPort"] for container in template["spec"]["containers"] for port in container.get("ports", [])
    ]


class ReferenceChecker:
    def __init__(self, manifests):
        """`manifests` includes the Secrets."""
        self._manifests = manifests
        self._by_kind_and_name = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
        self._templates = [template for manifest in manifests for template in list_pod_templates(manifest)]

    def find_errors(self):
        for manifest in self._manifests:
            if cluster := get_cluster_spec(manifest):
                yield from self._check_token(manifest["metadata"]["name"], cluster)
            if manifest["kind"] == "Service":
                yield from self._check_service(manifest)
            if manifest["kind"] == "RayJob":
                yield from self.find_command_errors(manifest["spec"]["entrypoint"], cluster)
        for template in self._templates:
            yield from self._check_pod(template["spec"])

    def find_command_errors(self, script, cluster):
        """Checks that a training command can reach its Redis, and that Prometheus can reach its metrics."""
        settings = resolve_train_settings(script)
        redis_address = urlsplit(settings.replay.url)
        service = self._by_kind_and_name.get(("Service", redis_address.hostname))
        if not service or redis_address.port not in [port["port"] for port in service["spec"]["ports"]]:
            yield f"no Service serves replay.url={settings.replay.url}"
        head_ports = list_container_ports(cluster["headGroupSpec"]["template"])
        if settings.metrics.host != "0.0.0.0" or settings.metrics.port not in head_ports:
            yield f"the head does not expose {settings.metrics.url}"

    def _check_token(self, cluster_name, cluster):
        """KubeRay generates a token only if `secretName` is unset and no Secret has the cluster's name."""
        secret_name = cluster["authOptions"].get("secretName")
        if secret_name or ("Secret", cluster_name) in self._by_kind_and_name:
            yield from self._check_secret_key(secret_name or cluster_name, RAY_TOKEN_KEY)

    def _check_service(self, service):
        selector = service["spec"]["selector"].items()
        selected_ports = [
            port
            for template in self._templates
            if selector <= template.get("metadata", {}).get("labels", {}).items()
            for port in list_container_ports(template)
        ]
        for port in service["spec"]["ports"]:
            if port.get("targetPort", port["port"]) not in selected_ports:
                yield f"no pod of Service {service['metadata']['name']} has port {port['port']}"

    def _check_pod(self, pod):
        for container in pod["containers"]:
            for variable in container.get("env", []):
                reference = variable.get("valueFrom", {}).get("secretKeyRef")
                if reference and reference.get("optional"):
                    yield from self._check_exists("Secret", reference["name"])
                elif reference:
                    yield from self._check_secret_key(reference["name"], reference["key"])
        for volume in pod.get("volumes", []):
            yield from self._check_exists("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"])
        if "serviceAccountName" in pod:
            yield from self._check_exists("ServiceAccount", pod["serviceAccountName"])

    def _check_secret_key(self, secret_name, key):
        if key not in self._by_kind_and_name.get(("Secret", secret_name), {}).get("data", {}):
            yield f"Secret {secret_name} has no key {key}"

    def _check_exists(self, kind, name):
        if (kind, name) not in self._by_kind_and_name:
            yield f"{kind} {name} does not exist"
