"""A resumed run's replay follows it between stores, and copies of a run do not share one."""

import json
import re
import shutil
import socket
from contextlib import closing, contextmanager

import pytest
import redis

import dinoherd
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.cluster.replay_transfer import transfer_replay
from dinoherd.configs import loading
from dinoherd.configs.secret import PASSWORD_VARIABLE, find_password
from dinoherd.errors import BadInput
from dinoherd.replay.transport.redis_archive import RedisArchive
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import PAUSED, FileStore
from dinoherd.runs.directory import RunDirectory
from tests.helpers import SMALL, make_settings


@pytest.fixture
def url(redis_url, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, find_password(redis_url))
    return redis_url


def make_config(url):
    return loading.to_toml(make_settings(SMALL, {"replay.url": url}, preset="cartpole"))


@contextmanager
def open_store(run_directory, url, max_chunks, inline):
    """Yields the reader and the writer that a launcher would create."""
    if inline:
        store = FileStore(run_directory.replay, max_chunks)
        yield store, store
    elif url:
        config = StreamConfig(url, run_directory.summary.run_id, max_chunks)
        RedisArchive(config).wait_until_loaded()
        yield RedisReader(config, run_directory.allocate_incarnation()), RedisWriter(config)
    else:
        with (
            closing(LocalRedis(run_directory.replay, run_directory.logs / "redis.log")) as server,
            open_store(run_directory, server.url, max_chunks, inline=False) as endpoints,
        ):
            yield endpoints


def run_session(path, new_chunks="", *, url="", inline=False, max_chunks=9, fail=False):
    """Starts or resumes a run whose chunks are single characters. Returns those that its learner would restore."""
    with closing(RunDirectory(path, print)) as run_directory:
        if (path / "summary.json").exists():
            run_directory.reopen()
        else:
            run_directory.create(make_config(url), inline=inline)
        with transfer_replay(run_directory, url, max_chunks, inline=inline):
            if fail:
                raise BadInput("the launch failed")
            run_directory.save_config(make_config(url))
            run_directory.save_summary(inline=inline)
        with open_store(run_directory, url, max_chunks, inline) as (reader, writer):
            reader.set_flow_control(PAUSED)
            restored = b"".join(entry.data for entry in reader.read(99, wait=False)).decode()
            for character in new_chunks:
                writer.append(character.encode())
    return restored


def remove_owner(path):
    """Makes the summary that of version 0.3.0."""
    summary = json.loads((path / "summary.json").read_text())
    del summary["directory_inode"]
    (path / "summary.json").write_text(json.dumps(summary))


def list_streams(url):
    with redis.from_url(url) as client:
        return client.keys("*:chunks")


def test_the_replay_follows_a_run_between_every_pair_of_stores(tmp_path, url):
    path = tmp_path / "run"
    stores = {"files": {"inline": True}, "local": {}, "external": {"url": url}}
    expected = ""
    for index, name in enumerate(["local", "files", "external", "files", "local", "external", "local"]):
        assert run_session(path, str(index), max_chunks=4, **stores[name]) == expected[-4:]
        expected += str(index)
        assert (path / "replay/appendonlydir").exists() == (name == "local")
        assert any(path.glob("replay/*.chunk")) == (name == "files")


def test_a_failed_launch_leaves_the_replay_where_it_was(tmp_path, url):
    run_session(tmp_path / "a", "abc")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    for store in ({"url": url}, {"inline": True}):
        with pytest.raises(BadInput, match="launch failed"):
            run_session(copy, fail=True, **store)
    assert list_streams(url) == []
    assert run_session(copy, "d") == "abc"
    assert run_session(copy, inline=True) == "abcd"


def test_a_replay_that_needs_a_missing_redis_server_is_kept_for_later(tmp_path, monkeypatch):
    run_session(tmp_path, "ab")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert run_session(tmp_path, "c", inline=True) == ""
    assert "redis-server is not installed" in (tmp_path / "logs/events.log").read_text()
    assert run_session(tmp_path) == "abc"


def test_a_server_at_a_new_address_has_the_replay(tmp_path, url):
    path = tmp_path / "run"
    run_session(path, "abc", url=url)
    assert run_session(path, url=url.replace("127.0.0.1", "localhost")) == "abc"
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        (path / "config.toml").write_text(make_config(f"redis://127.0.0.1:{non_listening_socket.getsockname()[1]}"))
        assert run_session(shutil.copytree(path, tmp_path / "new-volume"), url=url) == "abc"


def test_a_server_that_only_the_saved_config_names_is_not_contacted(tmp_path, url):
    run_session(tmp_path / "run", "abc", url=url)
    # The option makes the URL of this test's own server untrusted.
    (tmp_path / "run/config.toml").write_text(make_config(f"{url}?client_name=other"))
    assert run_session(tmp_path / "run", inline=True) == ""
    assert "resume with replay.url=" in (tmp_path / "run/logs/events.log").read_text()


@pytest.mark.parametrize("has_owner", [True, False], ids=["current", "version 0.3.0"])
def test_each_copy_keeps_its_own_chunks(has_owner, tmp_path, url):
    original = tmp_path / "original"
    run_session(original, "abc", url=url)
    if not has_owner:
        remove_owner(original)
    early_copy = shutil.copytree(original, tmp_path / "early")
    late_copy = shutil.copytree(original, tmp_path / "late")
    assert run_session(early_copy, "xy", url=url, max_chunks=2) == "bc"
    assert run_session(original, "d", url=url) == "abc"
    assert run_session(late_copy, "z", url=url) == "abc"
    assert [run_session(path, url=url) for path in (original, early_copy, late_copy)] == ["abcd", "xy", "abcz"]


def test_a_renamed_run_keeps_its_keys_and_a_fetched_run_gets_a_copy(tmp_path, url):
    run_session(tmp_path / "run", "abc", url=url)
    renamed = (tmp_path / "run").rename(tmp_path / "renamed")
    assert run_session(renamed, "d", url=url) == "abc"
    assert len(list_streams(url)) == 1
    assert run_session(dinoherd.fetch(renamed, tmp_path / "fetched"), "x", url=url) == "abcd"
    assert run_session(renamed, url=url) == "abcd"


def test_a_backup_that_is_restored_in_place_resumes_with_its_own_chunks(tmp_path, url):
    path = tmp_path / "run"
    run_session(path, "ab", url=url)
    backup = (path / "summary.json").read_bytes()
    run_session(path, "c", url=url)
    run_session(path, "d", url=url)
    (path / "summary.json").write_bytes(backup)
    assert run_session(path, url=url) == "ab"


def test_a_copy_that_would_fill_the_server_is_rejected(tmp_path, url):
    original = tmp_path / "original"
    run_session(original, ["x" * 4_000_000], url=url)
    with redis.from_url(url) as client:
        client.client_kill_filter(_type="normal", skipme=True)  # frees the writer's query buffer
        client.config_set("maxmemory", client.info()["used_memory"] + 2_000_000)
    with pytest.raises(BadInput, match="needs 4,000,000 more bytes"):
        run_session(shutil.copytree(original, tmp_path / "copy"), url=url)
    remove_owner(original)
    assert len(run_session(original, url=url)) == 4_000_000
    assert len(list_streams(url)) == 1


@pytest.mark.soak
@pytest.mark.integration
def test_a_copy_with_a_lower_capacity_leaves_its_originals_replay_whole(tmp_path, url):
    def count_restored_steps(path, overrides):
        events = []
        dinoherd.resume(path, overrides, steps=64, on_notice=events.append)
        (restored_steps,) = re.findall(r"restored ([\d,]+) steps", " ".join(events))
        return int(restored_steps.replace(",", ""))

    dinoherd.train("cartpole", SMALL, out=tmp_path / "a", steps=1000, inline=True)
    dinoherd.train("cartpole", SMALL | {"replay.url": url}, out=tmp_path / "a", steps=1200, resume=True)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert 200 <= count_restored_steps(tmp_path / "b", {"replay.capacity": 200}) < 500
    assert count_restored_steps(tmp_path / "a", {}) >= 1200
