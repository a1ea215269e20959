"""An S3 server for tests: SeaweedFS with one bucket and random credentials. scripts/setup.sh installs it."""

import json
import secrets
import shlex
import socket
from contextlib import ExitStack
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from dinoherd.system.process import managed_process
from tests.helpers import ROOT
from tests.live import wait_until

WEED = ROOT / ".tools/seaweedfs/bin/weed"
BUCKET = "runs"
_PORT_FLAGS = [f"{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]


class S3Server:
    """Only its S3 port listens on `host`. `environment` makes a client use it, and contact nothing else."""

    def __init__(self, directory, host="127.0.0.1"):
        self._directory = directory
        self._exit_stack = ExitStack()
        ports = dict(zip(_PORT_FLAGS, _find_free_ports(len(_PORT_FLAGS)), strict=True))
        self.port = ports["s3.port"]
        self._ports = list(ports.values())
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{self.port}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_REGION": "us-east-1",
            "AWS_CONFIG_FILE": str(directory / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(directory / "no-credentials"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        directory.mkdir(parents=True, exist_ok=True)
        keys = {
            "accessKey": self.environment["AWS_ACCESS_KEY_ID"],
            "secretKey": self.environment["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "300ms",
            "master.heartbeatInterval": "100ms",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 30,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.ip.bind": host,
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        self.command = [str(WEED), "server", "-s3", *flags]

    def __enter__(self):
        self._exit_stack.callback(self.remove_sockets)
        self._exit_stack.enter_context(managed_process(self.command, self._directory, self._directory / "weed.log"))
        try:
            create_bucket(self.environment)
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def remove_sockets(self):
        """SeaweedFS has no option for where it creates these."""
        for port in self._ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink()

    @property
    def shell_command(self):
        return shlex.join(self.command)


def connect_s3(environment):
    """Returns a client that shares no code with the product's."""
    return boto3.client(
        "s3",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environment["AWS_SECRET_ACCESS_KEY"],
        region_name=environment["AWS_REGION"],
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )


def create_bucket(environment):
    """Waits until the server stores objects."""
    client = connect_s3(environment)

    def try_to_write():
        try:
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # for its first 15 s, the server accepts only one write
                client.put_object(Bucket=BUCKET, Key="probe", Body=b"data")
            client.delete_object(Bucket=BUCKET, Key="probe")
        except BotoCoreError, ClientError:
            return False
        return True

    wait_until(try_to_write, interval_seconds=0.1)


def _find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
