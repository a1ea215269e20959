"""Runs Prometheus with a configuration from deploy/prometheus."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import urlopen

from dinoherd.system.process import managed_process
from tests.deploy.manifests import DEPLOY, TOOLS

ADDRESS = "127.0.0.1:9090"


@contextmanager
def start_prometheus(config_name, directory, **environment):
    flags = [f"--web.listen-address={ADDRESS}", f"--config.file={DEPLOY}/prometheus/{config_name}"]
    command = [str(TOOLS / "kubernetes/bin/prometheus"), *flags]
    with managed_process(command, directory, directory / "prometheus.log", env=environment, graceful=True):
        yield


def query_series(query):
    """Returns no series while the server is starting."""
    try:
        with urlopen(f"http://{ADDRESS}/api/v1/query?{urlencode({'query': query})}") as response:
            return json.load(response)["data"]["result"]
    except OSError:
        return []
