"""Settings that refer to user code, and the check that the caller trusts them."""

import importlib
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

from dinoherd.configs.keys import FlatConfig, build_settings
from dinoherd.configs.secret import strip_password
from dinoherd.errors import BadInput

_MODULE_KEYS = ("env.id", "model.encoder", "loss.type")  # a value of the form `module:Name` imports that module
_EXECUTABLE_KEYS = ("env.page", "env.adapter", "env.browser")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_LOOPBACK_REDIS_URL = re.compile(
    r"rediss?://(\w+@)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\d*)?(\?ssl_\w+=[^&]*(&ssl_\w+=[^&]*)*)?"
)


def import_module(key: str, value: str) -> ModuleType:
    """Imports the module of a `module:Name` setting, from the working directory or the installed packages."""
    module_name = value.partition(":")[0]
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.insert(0, working_directory)
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        raise BadInput(
            f"{key}={value} does not import ({error!r}): put a working {module_name}.py in the current directory"
        ) from error


def get_code_settings(config: FlatConfig) -> FlatConfig:
    """Returns the settings in `config` that cause code to be executed."""
    modules = {key: config[key] for key in _MODULE_KEYS if ":" in str(config.get(key))}
    if wrappers := _get_wrappers(config):
        modules["env.wrappers"] = ",".join(wrappers)
    executables = {key: config[key] for key in _EXECUTABLE_KEYS if config.get(key)}
    return modules | executables


def list_module_references(config: FlatConfig) -> list[str]:
    """Returns each `module:Name` value in `config`."""
    values = [*(str(config.get(key)) for key in _MODULE_KEYS), *_get_wrappers(config)]
    return [value for value in values if ":" in value]


def _get_wrappers(config: FlatConfig) -> tuple[str, ...]:
    return build_settings({"env.wrappers": config.get("env.wrappers", ())}).env.wrappers


def require_trusted(source_path: Path, saved_config: FlatConfig, overrides: FlatConfig) -> None:
    """Rejects saved settings that execute code or use a non-loopback host, unless `overrides` sets the same keys.

    A run or policy file may come from an untrusted source, so only the caller may choose these settings.
    """
    sensitive_settings = get_code_settings(saved_config)
    redis_url = str(saved_config.get("replay.url", ""))
    if redis_url and not _LOOPBACK_REDIS_URL.fullmatch(redis_url):
        sensitive_settings["replay.url"] = strip_password(redis_url)
    metrics_host = saved_config.get("metrics.host", "localhost")
    if metrics_host not in _LOOPBACK_HOSTS:
        sensitive_settings["metrics.host"] = metrics_host
    if allowed_hosts := build_settings({"env.allow_hosts": saved_config.get("env.allow_hosts", ())}).env.allow_hosts:
        sensitive_settings["env.allow_hosts"] = ",".join(allowed_hosts)

    untrusted = [f"{key}={value}" for key, value in sensitive_settings.items() if key not in overrides]
    if untrusted:
        raise BadInput(
            f"{source_path} specifies code to run or a host to use: if you trust it, add {shlex.join(untrusted)}"
        )
