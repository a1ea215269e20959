"""Runs in object storage, against a real S3 server. Each HOME stands for one machine."""

import json
import secrets
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.errors import BadInput, RunFailed
from dinoherd.runs.directory import CHECKPOINT, SUMMARY
from dinoherd.runs.snapshots import TAIL_BYTES
from dinoherd.runs.storage import lease, mirror
from dinoherd.runs.storage.client import StorageClient, connect_storage
from dinoherd.runs.storage.uri import parse_uri
from dinoherd.runs.storage.working_directory import open_mirror
from tests.helpers import SMALL, to_cli_overrides
from tests.live import wait_until
from tests.object_storage import BUCKET, WEED, S3Server, connect_s3

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not WEED.exists(), reason="requires SeaweedFS, which `make setup-dev` installs with micromamba"),
]
SETTINGS = SMALL | {"metrics.port": "off", "eval.episodes": 1}


class Bucket:
    """The test's own access to the objects of one run."""

    def __init__(self, server):
        self.key = f"{secrets.token_hex(4)}/lr=1 é%20+run"
        self.uri = f"s3://{BUCKET}/{self.key}"
        self.parent_uri = self.uri.rpartition("/")[0]
        self._client = connect_s3(server.environment)

    def list_names(self):
        objects = self._client.list_objects_v2(Bucket=BUCKET, Prefix=f"{self.key}/").get("Contents", [])
        return {entry["Key"].removeprefix(f"{self.key}/") for entry in objects}

    def read(self, name):
        return self._client.get_object(Bucket=BUCKET, Key=f"{self.key}/{name}")["Body"].read()

    def write(self, name, data):
        self._client.put_object(Bucket=BUCKET, Key=f"{self.key}/{name}", Body=data)

    def read_json(self, name):
        return json.loads(self.read(name))

    def upload_run(self, run_path):
        for path in run_path.rglob("*"):
            if path.is_file() and path.parent.name != "replay":
                self.write(path.relative_to(run_path), path.read_bytes())

    def write_lease(self, **fields):
        record = {"session_id": "other", "uri": self.uri, "host": "other-host"} | fields
        self.write(lease.LEASE, json.dumps(record).encode())


class Proxy:
    """Forwards connections to the server. While `is_down`, it closes each one that sends anything."""

    def __init__(self, server_port):
        self.is_down = False
        self._server_port = server_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server_port))
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._forward_data, args=pair, daemon=True).start()

    def _forward_data(self, source, destination):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_down:
                destination.sendall(data)
            source.shutdown(socket.SHUT_RDWR)
            destination.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as s3_server:
        yield s3_server


@pytest.fixture
def use_machine(monkeypatch, tmp_path):
    return lambda name: monkeypatch.setenv("HOME", str(tmp_path / name))


@pytest.fixture
def bucket(server, monkeypatch, use_machine):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(mirror, "RETRY_SECONDS", 0.05)
    use_machine("first")
    return Bucket(server)


@pytest.fixture
def proxy(server, bucket, monkeypatch):
    proxy = Proxy(server.port)
    with proxy.listener:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.listener.getsockname()[1]}")
        yield proxy


def train(uri, **options):
    return dinoherd.train("cartpole", SETTINGS, out=uri, inline=True, **({"steps": 300} | options))


def open_test_mirror(uri, on_notice=print):
    return open_mirror(parse_uri(uri), on_notice, allow_new=True, allow_existing=True)


def test_run_moves_between_machines_without_losing_training(bucket, use_machine, tmp_path):
    first = train(bucket.uri)
    assert bucket.read(CHECKPOINT) == (first.path / CHECKPOINT).read_bytes()
    assert bucket.read_json(SUMMARY)["state"] == "finished"
    assert not [name for name in bucket.list_names() if name.startswith("replay")]
    with pytest.raises(BadInput, match="already contains a run: add --resume"):
        train(first)

    use_machine("second")
    second = train(bucket.uri, steps=600, resume=True)
    assert second.summary.updates > first.summary.updates > 0
    assert second.summary.run_id == first.summary.run_id
    assert second.summary.directory_inode == second.path.stat().st_ino, "it should own the keys in an external Redis"
    assert bucket.read("progress.csv").startswith((first.path / "progress.csv").read_bytes())

    use_machine("first")  # its working directory is now outdated, and must not be uploaded
    notices = []
    assert dinoherd.resume(bucket.uri, on_notice=notices.append).summary.env_steps == second.summary.env_steps
    assert bucket.read(CHECKPOINT) == (second.path / CHECKPOINT).read_bytes()
    (backup_path,) = (tmp_path / "first/dinoherd-runs/superseded").iterdir()
    assert str(backup_path) in notices[0]
    assert dinoherd.status(backup_path).env_steps == first.summary.env_steps


def test_every_reader_takes_a_uri(bucket, cartpole_run, tmp_path, capsys):
    bucket.upload_run(cartpole_run.path)
    bucket.write("logs/events.log", b"one\ntwo\n")
    uri = bucket.uri
    assert dinoherd.evaluate(uri, episodes=2) == dinoherd.evaluate(cartpole_run, episodes=2)
    for location in (f"{uri}/policy.safetensors", f"S3{uri[2:]}/", Path(uri)):
        assert dinoherd.load(location).action_names == dinoherd.load(cartpole_run).action_names
    assert list(dinoherd.read_logs(uri, follow=True)) == ["one", "two"]
    assert [(run.run, run.state) for run in dinoherd.list_runs(bucket.parent_uri)] == [(uri, "finished")]
    assert not dinoherd.stop(uri)
    copy_path = dinoherd.fetch(uri, tmp_path / "copy")
    assert (copy_path / CHECKPOINT).read_bytes() == (cartpole_run.path / CHECKPOINT).read_bytes()
    assert main(["report", uri, "--no-clip", "--out", str(tmp_path / "report.html")]) == 0
    assert "lr=1 é%20+run" in (tmp_path / "report.html").read_text()
    assert train(tmp_path / "warm", init=uri, steps=100).summary.state == "finished"

    header, *_, last_row = (cartpole_run.path / "progress.csv").read_bytes().splitlines(keepends=True)
    other_cells = last_row.partition(b",")[2]
    rows = [b"%d,%s" % (5 * index, other_cells) for index in range(1, 2 * TAIL_BYTES // len(last_row))]
    for progress in (b"", header + last_row, header + b"".join(rows)):
        bucket.write("progress.csv", progress)
        (copy_path / "progress.csv").write_bytes(progress)
        assert vars(dinoherd.status(uri)) == vars(dinoherd.status(copy_path)) | {"run": uri}


def test_checkpoint_is_uploaded_first_and_summary_last(bucket, cartpole_run, monkeypatch):
    written_names = []
    write_object = StorageClient.write_object

    def record_write(client, name, data):
        written_names.append(name)
        write_object(client, name, data)

    monkeypatch.setattr(StorageClient, "write_object", record_write)
    monkeypatch.setattr(mirror, "UPLOAD_INTERVAL_SECONDS", 3600)
    with open_test_mirror(bucket.uri) as run_mirror:
        path = dinoherd.fetch(cartpole_run, run_mirror.directory.path)
        wait_until(lambda: SUMMARY in bucket.list_names())
        assert (written_names[0], written_names[-1]) == (CHECKPOINT, SUMMARY)
        upload_count = len(written_names)
        run_mirror.directory.write_atomically(CHECKPOINT, b"later")
        wait_until(lambda: bucket.read(CHECKPOINT) == b"later")
        path.rename(path.with_name("renamed"))
        run_mirror.directory.write_atomically(SUMMARY, b"final")
    assert written_names[upload_count:] == [CHECKPOINT, SUMMARY]


def test_training_continues_through_an_outage(bucket, proxy):
    notices = []

    def on_start(*_):
        proxy.is_down = True

    def on_notice(line):
        notices.append(line)
        if "upload failed" in line:  # the last row of progress precedes the end of the session
            wait_until(lambda: dinoherd.status(parse_uri(bucket.uri).working_directory).updates > 0)
            proxy.is_down = False

    run = train(bucket.uri, steps=3000, on_start=on_start, on_notice=on_notice)
    assert len(notices) == 3
    assert bucket.read("logs/events.log").decode().endswith("have resumed\n")
    assert bucket.read(CHECKPOINT) == (run.path / CHECKPOINT).read_bytes()


def test_failed_final_upload_is_reported_and_resume_repeats_it(bucket, proxy, monkeypatch):
    monkeypatch.setattr(mirror, "FINAL_RETRY_SECONDS", 0)
    with pytest.raises(RunFailed, match=r"its upload failed .* resume s3://"):
        train(bucket.uri, on_start=lambda *_: setattr(proxy, "is_down", True))
    assert CHECKPOINT not in bucket.list_names()
    proxy.is_down = False
    run = dinoherd.resume(bucket.uri)
    assert bucket.read(CHECKPOINT) == (run.path / CHECKPOINT).read_bytes()
    assert bucket.read_json(lease.LEASE)["is_released"]


def test_second_writer_is_rejected(bucket, cartpole_run, use_machine):
    bucket.upload_run(cartpole_run.path)
    with open_test_mirror(bucket.uri):
        with pytest.raises(BadInput, match="being trained on this machine"):
            dinoherd.resume(bucket.uri, steps=100)
        use_machine("second")
        assert dinoherd.status(bucket.uri).live
        for command in (dinoherd.resume, dinoherd.stop):
            with pytest.raises(BadInput, match=f"being trained on {socket.gethostname()}"):
                command(bucket.uri)
    assert not dinoherd.status(bucket.uri).live


def test_only_one_of_two_simultaneous_writers_gets_the_lease(bucket):
    client = connect_storage(parse_uri(bucket.uri))
    assert client.replace_object(lease.LEASE, b"a", None)
    assert not client.replace_object(lease.LEASE, b"b", None)
    observed = client.read_object(lease.LEASE)
    assert client.replace_object(lease.LEASE, b"c", observed)
    assert not client.replace_object(lease.LEASE, b"d", observed)
    assert bucket.read(lease.LEASE) == b"c"


@pytest.mark.parametrize("is_copy", [False, True])
def test_expired_lease_is_taken_over(is_copy, bucket, cartpole_run, monkeypatch):
    monkeypatch.setattr(lease, "DURATION_SECONDS", 0.2)
    bucket.upload_run(cartpole_run.path)
    bucket.write_lease(uri="s3://original/run" if is_copy else bucket.uri)
    run = dinoherd.resume(bucket.uri)
    assert bucket.read_json(lease.LEASE)["session_id"] != "other"
    assert (run.summary.directory_inode == run.path.stat().st_ino) != is_copy
    assert (bucket.read_json(SUMMARY)["starts"] > cartpole_run.summary.starts) != is_copy


def test_session_that_lost_its_lease_stops_without_writing(bucket, proxy, monkeypatch):
    monkeypatch.setattr(lease, "DURATION_SECONDS", 0)  # as after a long outage
    stored_names = set()

    def take_over(*_):
        proxy.is_down = True
        bucket.write_lease()
        stored_names.update(bucket.list_names())
        proxy.is_down = False

    with pytest.raises(RunFailed, match="other-host took over"):
        train(bucket.uri, steps=None, minutes=1, on_start=take_over)
    assert CHECKPOINT not in bucket.list_names() | stored_names
    assert bucket.read_json(lease.LEASE)["session_id"] == "other"
    assert (parse_uri(bucket.uri).working_directory / CHECKPOINT).exists()


def test_rejected_run_leaves_nothing_behind(bucket, assert_rejected):
    arguments = ["train", "gym", *to_cli_overrides(SETTINGS), "--inline", "--out", bucket.uri]
    assert "NoSuchEnv" in assert_rejected(*arguments, "env.id=NoSuchEnv-v0")
    assert bucket.list_names() == set()
    bucket.write("data.csv", b"")
    assert "not a run" in assert_rejected(*arguments, "env.id=CartPole-v1")
    assert bucket.list_names() == {"data.csv"}


def test_errors_name_the_uri_and_the_fix(bucket, cartpole_run, assert_rejected):
    bucket.upload_run(cartpole_run.path)
    for command in ("status", "eval", "resume", "logs"):
        assert f"did you mean {bucket.uri}?" in assert_rejected(command, bucket.uri[:-1])
    assert "create the bucket missing" in assert_rejected("status", "s3://missing/run")
    assert "whole bucket" in assert_rejected("train", "cartpole", "--out", f"s3://{BUCKET}")
    bucket.write("policy.safetensors", b"corrupt")
    assert f"{bucket.uri}/policy.safetensors" in assert_rejected("eval", bucket.uri)


def test_profile_supplies_the_endpoint_and_the_credentials(bucket, server, monkeypatch, tmp_path):
    names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    endpoint, key_id, secret_key = (server.environment[name] for name in names)
    profile = f"endpoint_url={endpoint}\naws_access_key_id={key_id}\naws_secret_access_key={secret_key}\n"
    (tmp_path / "config").write_text(f"[profile test]\n{profile}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "test")
    for name in names:
        monkeypatch.delenv(name)
    client = connect_storage(parse_uri(bucket.uri))
    assert client._store.config["endpoint"] == endpoint, "a request would go to Amazon"
    client.write_object("name", b"data")
    assert bucket.read("name") == b"data"


def test_errors_never_contain_credentials(bucket, server, monkeypatch, assert_rejected):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "incorrect-secret")
    message = assert_rejected("status", bucket.uri)
    assert message.startswith(f"dinoherd: cannot access {bucket.uri} (SignatureDoesNotMatch): set AWS_ACCESS_KEY_ID")
    assert server.environment["AWS_ACCESS_KEY_ID"] not in message
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "found no credentials" in assert_rejected("status", bucket.uri)
