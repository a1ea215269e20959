"""The constraints on how the package imports Ray."""

import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PRIVATE_RAY_API = re.compile(r"ray\._|internal_kv|_do_request|__ray_|_temp_dir|_system_config|_spill_on_unavailable")


def test_private_ray_apis_are_used_only_in_ray_compat():
    paths = [path for path in (ROOT / "dinoherd").rglob("*.py") if PRIVATE_RAY_API.search(path.read_text())]
    assert paths == [ROOT / "dinoherd/cluster/ray_compat.py"]


@pytest.mark.slow
def test_ray_is_not_imported_before_local_ray_sets_its_environment():
    code = "import sys, dinoherd.cluster.startup; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
