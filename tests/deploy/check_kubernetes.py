"""The manifests and the manual's commands, against a real API server. No operator, scheduler or kubelet runs."""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from dinoherd.system.process import managed_process
from tests.deploy.manifests import (
    TOOLS,
    ReferenceChecker,
    list_container_ports,
    list_pod_templates,
    read_documented_scripts,
    read_manifests,
    read_yaml,
)
from tests.deploy.prometheus import query_series, start_prometheus
from tests.helpers import SMALL, to_cli_overrides
from tests.live import LiveRun, wait_until

API_PORT = 6443
POD_CREDENTIALS_DIRECTORY = Path("/run/secrets/kubernetes.io/serviceaccount")
CRD_DIRECTORY = TOOLS / "kuberay/ray-operator/config/crd/bases"
KINDS = "secret,serviceaccount,persistentvolumeclaim,service,statefulset,raycluster,rayjob"


class ApiServer:
    def __init__(self, directory):
        self.ca_path = directory / "apiserver.crt"
        self._directory = directory
        self._environment = os.environ | {
            "PATH": f"{TOOLS}/kubernetes/bin:{os.environ['PATH']}",
            "HOME": str(directory),
            "KUBECONFIG": str(directory / "kubeconfig"),
        }

    def __enter__(self):
        token = secrets.token_hex(16)
        (self._directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.run_script("openssl genrsa -out accounts.key 2048")
        api_server_command = f"""
            kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --secure-port={API_PORT}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
            --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=test
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        """
        with ExitStack() as stack:
            for command in (["etcd"], api_server_command.split()):
                log_path = self._directory / f"{command[0]}.log"
                stack.enter_context(managed_process(command, self._directory, log_path, env=self._environment))
            self.run_script(f"""
                kubectl config set-cluster test --server=https://127.0.0.1:{API_PORT} \
                    --certificate-authority={self.ca_path}
                kubectl config set-credentials test --token={token}
                kubectl config set-context test --cluster=test --user=test
                kubectl config use-context test
            """)
            wait_until(lambda: self.run_script("kubectl get --raw /readyz || true") == "ok", 120, 1)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def run_script(self, script, *, stdin="", directory=None):
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=directory or self._directory,
            env=self._environment,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create_object(self, manifest, flags=""):
        self.run_script(f"kubectl create --validate=strict {flags} -f -", stdin=json.dumps(manifest))


@pytest.fixture
def api_server(private_namespaces, tmp_path, deploy_copy):
    """A server with KubeRay's definitions, on which the manual's first Kubernetes script has run."""
    with ApiServer(tmp_path) as server:
        server.run_script(f"""
            kubectl create -f {CRD_DIRECTORY}/ray.io_rayclusters.yaml -f {CRD_DIRECTORY}/ray.io_rayjobs.yaml
            kubectl create serviceaccount default
        """)
        wait_until(lambda: server.run_script("kubectl get rayclusters,rayjobs && echo served || true"), 60, 1)
        server.run_script(read_documented_scripts("Kubernetes")[0], directory=deploy_copy.parent)
        yield server


def build_pod(template, name):
    metadata = template.get("metadata", {}) | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def test_documented_commands_create_objects_whose_references_resolve(api_server, deploy_copy):
    _, train_script, job_script = read_documented_scripts("Kubernetes")
    api_server.run_script(job_script, directory=deploy_copy.parent)
    stored_objects = json.loads(api_server.run_script(f"kubectl get {KINDS} --output=json"))["items"]
    stored_objects = [item for item in stored_objects if item["metadata"]["name"].startswith("dinoherd")]
    assert len(stored_objects) == len(read_manifests()) + 1  # the Secret

    checker = ReferenceChecker(stored_objects)
    assert list(checker.find_errors()) == []
    cluster = read_yaml("kuberay/raycluster.yaml")
    assert list(checker.find_command_errors(train_script, cluster["spec"])) == []
    # KubeRay creates this Service, with the head's ports.
    service_name, port = re.search(r"port-forward service/(\S+) (\d+)", train_script).groups()
    assert service_name == f"{cluster['metadata']['name']}-head-svc"
    assert int(port) in list_container_ports(cluster["spec"]["headGroupSpec"]["template"])

    # A custom resource's schema checks less than a pod's admission does: not the names of volumes, for example.
    for manifest in read_manifests():
        if manifest["kind"].startswith("Ray"):
            for template in list_pod_templates(manifest):
                api_server.create_object(build_pod(template, "probe"), "--dry-run=server")

    cluster["spec"]["rayVerison"] = cluster["spec"].pop("rayVersion")
    with pytest.raises(AssertionError, match=r'unknown field "spec\.rayVerison"'):
        api_server.create_object(cluster, "--dry-run=server")


def test_prometheus_discovers_and_scrapes_concurrent_runs_on_the_head(api_server, tmp_path):
    head_template, *worker_templates = list_pod_templates(read_yaml("kuberay/raycluster.yaml"))
    status = json.dumps({"status": {"phase": "Running", "podIP": "127.0.0.1"}})
    for name, template in (("head", head_template), ("worker", worker_templates[-1])):
        api_server.create_object(build_pod(template, name))
        api_server.run_script(f"kubectl patch pod {name} --subresource=status --type=merge --patch '{status}'")

    POD_CREDENTIALS_DIRECTORY.mkdir(parents=True)
    shutil.copy(api_server.ca_path, POD_CREDENTIALS_DIRECTORY / "ca.crt")
    api_server.run_script(f"""
        kubectl create serviceaccount prometheus
        kubectl create clusterrole prometheus --verb=list,watch --resource=pods
        kubectl create clusterrolebinding prometheus --clusterrole=prometheus --serviceaccount=default:prometheus
        kubectl create token prometheus > {POD_CREDENTIALS_DIRECTORY}/token
    """)

    pod_environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(API_PORT)}
    with ExitStack() as stack:
        stack.enter_context(start_prometheus("kubernetes.yml", tmp_path, **pod_environment))
        for name in ("first", "second"):
            path = tmp_path / name
            arguments = ["cartpole", *to_cli_overrides(SMALL), "--inline", "--minutes", 9, "--out", path]
            stack.enter_context(LiveRun(path, "train", *arguments))
        wait_until(lambda: len(query_series("dinoherd_steps_total")) == 2, 180, 1)
        labels = [series["metric"] for series in query_series("dinoherd_steps_total")]
    assert {(label["run"], label["namespace"]) for label in labels} == {("first", "default"), ("second", "default")}
    assert {label["instance"] for label in labels} == {"127.0.0.1:9466", "127.0.0.1:9467"}
