"""A default run makes no external connection: its processes use only loopback addresses, and send no datagram."""

import ipaddress
import re
import shutil
import subprocess

import pytest

from tests.helpers import run_cli

# A private network namespace. It has default routes, but both ends of its veth pair are inside it, so no
# packet can leave.
NETWORK_SCRIPT = """
set -e
ip link add out type veth peer name end
for link in lo out end; do ip link set $link up; done
ip address add 192.0.2.1/24 dev out
ip address add 2001:db8::1/64 dev out nodad
ip route add default dev out
ip -6 route add default dev out
"$@"
nstat --ignore --noupdate --zeros UdpOutDatagrams Udp6OutDatagrams
"""
ISOLATION_PREFIX = ["unshare", "--map-root-user", "--net", "sh", "-c", NETWORK_SCRIPT, "isolated"]
TRACED_SYSCALLS = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
STRACE_PREFIX = ["strace", "--follow-forks", "--seccomp-bpf", "--decode-fds=socket", "-e", TRACED_SYSCALLS]
SOCKET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
# Chromium checks for an IPv6 route by connecting a UDP socket, which sends nothing.
IPV6_ROUTE_PROBE = re.compile(r' connect\(\d+<UDPv6:.*htons\(443\).*"2001:4860:4860::8888"')
DNS_PORT = "53"


def is_external(syscall):
    port, host = SOCKET_ADDRESS.search(syscall).groups()
    return port == DNS_PORT or not ipaddress.ip_address(host).is_loopback


@pytest.mark.parametrize("preset", [pytest.param("pong", marks=pytest.mark.soak), "dino"])
def test_default_run_uses_only_loopback(preset, tmp_path):
    if not shutil.which("strace") or subprocess.run([*ISOLATION_PREFIX, "true"], check=False).returncode != 0:
        pytest.skip("requires strace and network namespaces")
    trace_path = tmp_path / "strace.log"
    arguments = [preset, "env.max_steps=50", "--minutes", 0.2, "--out", tmp_path / "run"]
    result = run_cli("train", *arguments, prefix=[*ISOLATION_PREFIX, *STRACE_PREFIX, "-o", trace_path])
    assert result.returncode == 0, result.stderr
    assert re.findall(r"OutDatagrams +(\d+)", result.stdout) == ["0", "0"]

    syscalls = [line for line in trace_path.read_text(errors="replace").splitlines() if SOCKET_ADDRESS.search(line)]
    assert sum(" bind(" in syscall for syscall in syscalls) > 5, "the trace should show Ray's and Redis's servers"
    assert [syscall for syscall in syscalls if is_external(syscall) and not IPV6_ROUTE_PROBE.search(syscall)] == []
