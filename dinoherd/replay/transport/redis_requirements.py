"""Checks that the server at `replay.url` can store a replay, before a run starts."""

from collections.abc import Mapping
from typing import Any

import redis

from dinoherd.configs.secret import PASSWORD_VARIABLE, find_password, strip_password
from dinoherd.errors import BadInput
from dinoherd.replay.transport.redis_connection import PROBE_KEY, connect

MIN_MAJOR_VERSION = 6
# A sample call of every command that the transport or its scripts send, by its name in an ACL rule. They only read or
# shrink `PROBE_KEY`, or fail on an invalid argument, which the server detects after it has checked the permissions.
REQUIRED_COMMANDS = {
    "info": "INFO server",
    "script|load": "SCRIPT LOAD return",
    "evalsha": f"EVALSHA 0 1 {PROBE_KEY}",
    "xadd": f"XADD {PROBE_KEY} invalid-id field value",
    "xread": f"XREAD STREAMS {PROBE_KEY} 0",
    "xrevrange": f"XREVRANGE {PROBE_KEY} + -",
    "xtrim": f"XTRIM {PROBE_KEY} MAXLEN 0",
    "hset": f"HSET {PROBE_KEY} field value field-without-value",
    "hget": f"HGET {PROBE_KEY} field",
    "hmget": f"HMGET {PROBE_KEY} field",
    "hgetall": f"HGETALL {PROBE_KEY}",
    "hdel": f"HDEL {PROBE_KEY} field",
    "del": f"DEL {PROBE_KEY}",
}


def check_server(url: str) -> str:
    """Returns the server's version, or raises `BadInput` if the server cannot store a replay."""
    try:
        server_name = f"Redis at {strip_password(url)}"
        client = connect(url)
    except ValueError:
        # The message omits the value, since a password cannot be stripped from a malformed URL.
        raise BadInput("replay.url is not a Redis URL: use redis://HOST:PORT or rediss://HOST:PORT") from None
    try:
        with client:
            _check_permissions(client, server_name)
            info = client.info()
    except redis.AuthenticationError as error:
        raise BadInput(_describe_authentication_error(error, url, server_name)) from None
    except (redis.RedisError, TypeError) as error:
        if "CERTIFICATE" in str(error):
            hint = "add ?ssl_ca_certs=FILE to replay.url"
        else:
            hint = "start the server, or omit replay.url"
        raise BadInput(f"cannot reach {server_name} ({error}): {hint}") from None

    _check_configuration(info, server_name)
    if "valkey_version" in info:
        return f"Valkey {info['valkey_version']}"
    return str(info["redis_version"])


def _check_permissions(client: Any, server_name: str) -> None:
    denied_names = [name for name, command in REQUIRED_COMMANDS.items() if _is_denied(client, command)]
    if denied_names:
        rules = " ".join(f"+{name}" for name in denied_names)
        raise BadInput(
            f"the user of {server_name} lacks permissions that a run needs: add `~dinoherd:* {rules}` with ACL SETUSER"
        )


def _is_denied(client: Any, command: str) -> bool:
    try:
        client.execute_command(*command.split())
    except (redis.ResponseError, redis.BusyLoadingError) as error:
        return isinstance(error, redis.exceptions.NoPermissionError)
    return False


def _describe_authentication_error(error: redis.AuthenticationError, url: str, server_name: str) -> str:
    password_source = "replay.url" if find_password(url) else PASSWORD_VARIABLE
    if "without any password configured" in str(error):
        return f"{server_name} has no password, but {password_source} gives one: remove it, or set requirepass there"
    if error.status_code == "NOAUTH":
        return f"{server_name} requires a password: set {PASSWORD_VARIABLE}"
    return f"authentication to {server_name} failed: correct the user name, or the password in {password_source}"


def _check_configuration(info: Mapping[str, Any], server_name: str) -> None:
    if "sentinel_masters" in info:
        raise BadInput(f"{server_name} is a Sentinel: set replay.url to an address that follows the primary")
    if info.get("cluster_enabled"):
        raise BadInput(f"{server_name} is in cluster mode, which is unsupported: use one with cluster-enabled no")
    version = str(info["redis_version"])
    if int(version.partition(".")[0]) < MIN_MAJOR_VERSION:
        raise BadInput(f"{server_name} has version {version}: upgrade it to {MIN_MAJOR_VERSION}.0 or later")
    eviction_policy = info["maxmemory_policy"]
    if eviction_policy.startswith("allkeys"):
        raise BadInput(
            f"{server_name} has maxmemory-policy={eviction_policy}, which can evict the replay: set it to noeviction"
        )
    if info["role"] != "master":
        raise BadInput(f"{server_name} is a replica: set replay.url to its primary")
