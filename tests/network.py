"""Simulates several hosts on this machine: network namespaces on a bridge that has no route to the outside.

Each node has its own HOME and Ray directory, and no copy of the package. Only the head mounts the volume of runs.
"""

import json
import os
import secrets
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from dinoherd.system.process import temporary_directory
from tests.helpers import DINOHERD, ROOT
from tests.live import wait_until

HOST_IPS = {
    "head": "10.77.0.1",
    "redis": "10.77.0.2",
    "client": "10.77.0.3",
    "s3": "10.77.0.4",
    "worker1": "10.77.0.11",
    "worker2": "10.77.0.12",
    "worker3": "10.77.0.13",
}
DASHBOARD_URL = f"http://{HOST_IPS['head']}:8265"
_START_TIME = time.monotonic()
_BRIDGE_IP = "10.77.0.254"
# Creates the bridge, then keeps its namespaces alive until standard input closes.
_BRIDGE_SCRIPT = f"""
mount -t tmpfs none /run
ip link set lo up; ip link add bridge type bridge; ip address add {_BRIDGE_IP}/24 dev bridge; ip link set bridge up
echo ready; read -r _
"""
_ISOLATED_SHELL = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
# A PID namespace: all of a node's processes die when this process closes the node's standard input.
_NODE_SHELL = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]


def print_progress(message):
    print(f"{time.monotonic() - _START_TIME:5.0f} s  {message}", flush=True)


def supports_namespaces():
    probe = [*_ISOLATED_SHELL, "unshare --pid --fork --mount-proc ip link add x type bridge"]
    return subprocess.run(probe, check=False).returncode == 0


def _get_nsenter_command(host):
    return f"nsenter --net=/run/netns/{host}"


class VirtualNetwork:
    def __enter__(self):
        self._exit_stack = ExitStack()
        self._nodes = {}
        self.directory = self._exit_stack.enter_context(temporary_directory())
        self.runs_volume = self.directory / "volume"
        self.client_directory = self.directory / "client"
        self._home_directory = self.directory / "home"
        for directory in (self.runs_volume, self.client_directory, self._home_directory):
            directory.mkdir()
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self._home_directory),
            "RAY_TMPDIR": str(self._home_directory),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_niceness": "0",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        self._create_bridge()
        self._create_hosts()
        return self

    def __exit__(self, *_):
        for host in list(self._nodes):
            self.destroy_node(host)
        self._exit_stack.close()

    def start_node(self, host, command, **environment):
        home = shlex.quote(str(self._home_directory))
        mount_volume = ""
        if host == "head":
            mount_volume = f"mkdir {home}/dinoherd-runs; mount --bind {self.runs_volume} {home}/dinoherd-runs"
        script = f"""
            mount -t tmpfs none {home}; mount -t tmpfs none /dev/shm; echo {{}} > {home}/ray_bootstrap_config.yaml
            {mount_volume}
            mount -t tmpfs none {self.runs_volume}; mount -t tmpfs none {shlex.quote(str(ROOT / "dinoherd"))}
            cd {home}
            {command} &
            read -r _
        """
        with (self.directory / f"{host}.log").open("w") as log_file:
            self._nodes[host] = subprocess.Popen(
                [*self._get_host_prefix(host), *_NODE_SHELL, script],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=self.environment | environment,
            )

    def start_ray_node(self, host, cpu_count, options="", **environment):
        role = "--head --dashboard-host=0.0.0.0" if host == "head" else f"--address={HOST_IPS['head']}:6379"
        resources = f"--num-cpus={cpu_count} --memory={4 << 30} --object-store-memory={200 << 20}"
        command = f"ray start --block {role} --node-ip-address={HOST_IPS[host]} {resources} {options}"
        self.start_node(host, command, **environment)
        wait_until(lambda: "Ray runtime started" in (self.directory / f"{host}.log").read_text())

    def destroy_node(self, host):
        self._nodes.pop(host).communicate()

    def connect_node(self, host):
        self._run_script(f"ip link set {host} master bridge")

    def disconnect_node(self, host):
        self._run_script(f"ip link set {host} nomaster")

    def run_on_client(self, *command, check=True, **environment):
        options = self._get_client_popen_options(command, environment)
        result = subprocess.run(**options, capture_output=True, timeout=240, check=False)
        if check:
            assert result.returncode == 0, result.stdout + result.stderr
        return result

    def run_cli(self, *arguments, **options):
        """Runs a dinoherd command on the client, with the cluster's `--address`."""
        return self.run_on_client(*DINOHERD, *arguments, "--address", DASHBOARD_URL, **options)

    def submit_job(self, log_path, *arguments, **environment):
        """Like `run_cli`, but returns the running client process, which follows the job."""
        options = self._get_client_popen_options([*DINOHERD, *arguments, "--address", DASHBOARD_URL], environment)
        with log_path.open("w") as log_file:
            return subprocess.Popen(**options, stdout=log_file, stderr=log_file)

    def get_status(self, run):
        return json.loads(self.run_cli("status", run, "--json").stdout)

    def query_dashboard(self, endpoint):
        headers = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        request = f"urllib.request.Request({DASHBOARD_URL + endpoint!r}, headers={headers})"
        code = f"import urllib.request; print(urllib.request.urlopen({request}).read().decode())"
        return json.loads(self.run_on_client(sys.executable, "-c", code).stdout)

    def list_alive(self, resource):
        """Returns the live entries of a resource of Ray's state API, such as "nodes" or "actors"."""
        entries = self.query_dashboard(f"/api/v0/{resource}")["data"]["result"]["result"]
        return [entry for entry in entries if entry["state"] == "ALIVE"]

    def get_worker_ips(self, class_name="ActorWorker"):
        """Returns the node's IP address for each live Ray actor of that class."""
        ip_by_node_id = {node["node_id"]: node["node_ip"] for node in self.list_alive("nodes")}
        workers = [worker for worker in self.list_alive("actors") if worker["class_name"] == class_name]
        return sorted(ip_by_node_id.get(worker["node_id"], "") for worker in workers)

    def _create_bridge(self):
        bridge = subprocess.Popen([*_ISOLATED_SHELL, _BRIDGE_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._exit_stack.enter_context(bridge)
        assert bridge.stdout.readline() == b"ready\n"
        namespaces = ["--user", "--net", "--mount"]
        self._bridge_prefix = ["nsenter", f"--target={bridge.pid}", *namespaces, "--preserve-credentials"]

    def _create_hosts(self):
        for host, ip in HOST_IPS.items():
            self._run_script(f"""
                ip netns add {host}; ip link add {host} type veth peer name eth0 netns {host}
                ip link set {host} master bridge up
                {_get_nsenter_command(host)} sh -ec 'ip link set lo up; ip link set eth0 up
                    ip address add {ip}/24 dev eth0; ip route add default via {_BRIDGE_IP}'
            """)
        # The client can reach only the dashboard's port, and object storage.
        self._run_script(f"""{_get_nsenter_command("client")} sh -ec '
            ip rule add priority 1 to {HOST_IPS["head"]} ipproto tcp dport 8265 table main
            ip rule add priority 1 to {HOST_IPS["s3"]} table main
            ip rule add priority 2 prohibit'
        """)

    def _get_host_prefix(self, host):
        return [*self._bridge_prefix, *_get_nsenter_command(host).split()]

    def _get_client_popen_options(self, command, environment):
        """The command runs in `client_directory`, and cannot see the volume of runs."""
        script = f'mount -t tmpfs none {self.runs_volume}; cd {self.client_directory}; exec "$@"'
        prefix = [*self._get_host_prefix("client"), "unshare", "--mount", "sh", "-ec", script, "sh"]
        return {"args": [*prefix, *map(str, command)], "env": self.environment | environment, "text": True}

    def _run_script(self, script):
        subprocess.run([*self._bridge_prefix, "sh", "-ec", script], check=True)
