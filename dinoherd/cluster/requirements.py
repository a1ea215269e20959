"""The software that a node must have. The versions mirror pyproject.toml, which is not uploaded to the nodes.

Run as a script, it checks its own node. It must therefore work on older Pythons, with only the standard library.
"""

from __future__ import annotations

import json
import re
import sys
from importlib import metadata

MIN_PYTHON_VERSION = (3, 14)
MIN_VERSIONS = {
    "ale-py": "0.12.1",
    "gymnasium": "1.4",
    "msgspec": "0.23",
    "numpy": "2.6",
    "nvidia-ml-py": "13.620",
    "pillow": "13",
    "prometheus-client": "0.27",
    "psutil": "7.2",
    "ray": "2.61",
    "redis": "8.2",
    "rich": "15",
    "safetensors": "0.8",
    "selenium": "4.51",
    "tomli-w": "1.2",
    "torch": "2.16",
    "websocket-client": "1.9",
    "wrapt": "2.5",
}
EXCLUSIVE_MAX_VERSIONS = {"ray": "2.62"}  # ray_compat.py calls private APIs
STORAGE_REQUIREMENTS = ["boto3>=1.45", "obstore>=0.12"]  # only a run in object storage needs them
DOCKER_IMAGE = "the image built from deploy/Dockerfile"


def format_requirement(package: str) -> str:
    requirement = f"{package}>={MIN_VERSIONS[package]}"
    if package in EXCLUSIVE_MAX_VERSIONS:
        requirement += f",<{EXCLUSIVE_MAX_VERSIONS[package]}"
    return requirement


def get_pip_requirements() -> list[str]:
    """Returns the requirements for `--pip`. They exclude Ray, which cannot be replaced under a running cluster."""
    return [*(format_requirement(package) for package in MIN_VERSIONS if package != "ray"), *STORAGE_REQUIREMENTS]


def find_missing_packages() -> list[str]:
    """Checks Python and the packages. Each message completes the sentence "The node ...", and names the fix."""
    if sys.version_info < MIN_PYTHON_VERSION:
        actual = ".".join(map(str, sys.version_info[:2]))
        required = ".".join(map(str, MIN_PYTHON_VERSION))
        return [f"has Python {actual} as `python`: start Ray in a Python {required} environment, or use {DOCKER_IMAGE}"]
    if not _is_satisfied("ray"):
        hint = f"start the cluster in an environment that has it, or use {DOCKER_IMAGE}"
        return [f"has no {format_requirement('ray')} in its `python`: {hint}"]
    missing = [format_requirement(package) for package in MIN_VERSIONS if not _is_satisfied(package)]
    if missing:
        return [f"lacks {', '.join(missing)}: add --pip to have Ray install what is missing, or use {DOCKER_IMAGE}"]
    return []


def find_missing_requirements(browser: str | None) -> list[str]:
    """Also checks for a browser. `browser` is the `env.browser` setting, or None if the env needs no browser."""
    from dinoherd.envs.browser.binaries import find_browser
    from dinoherd.errors import BadInput

    problems = find_missing_packages()
    if browser is not None:
        try:
            find_browser(browser)
        except BadInput:
            problems.append(f"has no Chromium: install it there, or use {DOCKER_IMAGE}")
    return problems


def _is_satisfied(package: str) -> bool:
    try:
        version = _parse_version(metadata.version(package))
    except metadata.PackageNotFoundError:
        return False
    if package in EXCLUSIVE_MAX_VERSIONS and version >= _parse_version(EXCLUSIVE_MAX_VERSIONS[package]):
        return False
    return version >= _parse_version(MIN_VERSIONS[package])


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def main() -> int:
    problems = find_missing_packages()
    if not problems:
        return 0
    print(json.dumps({"rejected": f"the head node {problems[0]}"}))  # a JobEvent
    return 2


if __name__ == "__main__":
    sys.exit(main())
