"""Runs commands in the image of scripts/build_image.sh, each on its own host of a bridge network, as Compose does."""

import shlex
import subprocess
from contextlib import ExitStack

from tests.helpers import ROOT

IMAGE = "localhost/dinoherd:cuda"
BRIDGE_IP = "10.78.0.1"
EXITED = "exited with code"  # and the code, at the end of a container's log
# A PID namespace: all of a container's processes die when this process closes its standard input.
_CONTAINER_SHELL = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]


def run_script(script):
    return subprocess.check_output(["sh", "-ec", script], cwd=ROOT, text=True).strip()


class ContainerNetwork:
    """It needs the `private_namespaces` fixture, in whose network the bridge has no route to the outside."""

    def __init__(self, directory, hosts):
        self._directory = directory
        self._ips = {host: f"10.78.0.{index}" for index, host in enumerate(hosts, start=2)}

    def __enter__(self):
        hosts_path = self._directory / "hosts"
        hosts_path.write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {host}\n" for host, ip in self._ips.items()))
        resolver_path = self._directory / "resolv.conf"
        resolver_path.write_text(f"nameserver {BRIDGE_IP}\n")
        self._exit_stack = ExitStack()
        run_script(f"""
            mount --bind {hosts_path} /etc/hosts; mount --bind {resolver_path} /etc/resolv.conf
            ip link add bridge type bridge; ip address add {BRIDGE_IP}/24 dev bridge; ip link set bridge up
        """)
        self._exit_stack.callback(run_script, "umount /etc/hosts /etc/resolv.conf; ip link delete bridge")
        for host, ip in self._ips.items():
            self._exit_stack.callback(run_script, f"ip link delete {host}; ip netns delete {host}")
            run_script(f"""
                ip netns add {host}; ip link add {host} type veth peer name eth0 netns {host}
                ip link set {host} master bridge up
                ip -n {host} link set lo up; ip -n {host} link set eth0 up
                ip -n {host} address add {ip}/24 dev eth0; ip -n {host} route add default via {BRIDGE_IP}
            """)
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def start_container(self, host, command, environment, options=()):
        """Returns the path of the container's log."""
        container = run_script(f"buildah from --pull-never {IMAGE}")
        self._exit_stack.callback(run_script, f"buildah rm {container}")
        # gRPC's own resolver waits for a DNS server even if /etc/hosts has the name, and only Docker provides one.
        environment = environment | {"GRPC_DNS_RESOLVER": "native"}
        variables = [f"--env={name}={value}" for name, value in environment.items() if value is not None]
        run_options = ["--isolation=chroot", f"--hostname={host}", *variables, *options]
        buildah_command = ["buildah", "run", *run_options, container, "--", *command]
        script = f"mount -t tmpfs none /dev/shm; ({shlex.join(buildah_command)}; echo {EXITED} $?) & read -r _"
        log_path = self._directory / f"{host}.log"
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                ["nsenter", f"--net=/run/netns/{host}", *_CONTAINER_SHELL, script],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
            )
        self._exit_stack.enter_context(process)
        return log_path
