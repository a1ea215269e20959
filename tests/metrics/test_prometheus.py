import json
import re
import socket
import subprocess
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dinoherd
from dinoherd.configs.settings import MetricsSettings
from dinoherd.metrics.progress import Progress
from dinoherd.metrics.prometheus import Exporter
from dinoherd.system.process import find_free_port, managed_process
from tests.helpers import INJECTION_TEXT, ROOT, SMALL, read_csv_rows, to_cli_overrides
from tests.live import LiveRun, wait_until


def read_deployed_queries():
    """Returns the queries of the Grafana dashboard that need no GPU, and the metric names in the alert rules."""
    panels = json.loads((ROOT / "deploy/grafana/dinoherd.json").read_text())["panels"]
    panel_queries = [target["expr"].replace("$run", ".*") for panel in panels for target in panel.get("targets", [])]
    alert_metrics = set(re.findall(r"\bdinoherd_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text()))
    return [query for query in panel_queries if "dinoherd_gpu_" not in query] + sorted(alert_metrics)


def query_prometheus(address, query):
    """Returns the matching series, or None if the server is not ready."""
    try:
        with urlopen(f"http://{address}/api/v1/query?{urlencode({'query': query})}") as response:
            return json.load(response)["data"]["result"]
    except OSError:
        return None


def collect_series(exporter):
    """Returns each series' value, keyed by its name and label values."""
    samples = [sample for family in exporter.collect() for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_every_panel_and_alert_has_data_when_prometheus_scrapes_a_run(tmp_path):
    queries = read_deployed_queries()
    assert len(queries) > 30
    run_path = tmp_path / INJECTION_TEXT
    overrides = to_cli_overrides(SMALL | {"eval.every": 200})
    with LiveRun(run_path, "train", "cartpole", *overrides, "--minutes", 9, "--out", run_path) as run:
        wait_until(lambda: run.log_contains("steps/s"))
        metrics_url = run.summary["metrics_url"]
        assert run.log_contains(metrics_url)

        scrape_config = {
            "job_name": "dinoherd",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [urlsplit(metrics_url).netloc]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape_config]}))
        address = f"127.0.0.1:{find_free_port()}"
        flags = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with managed_process(["prometheus", *flags], tmp_path, tmp_path / "prometheus.log"):
            for query in queries:
                series = wait_until(partial(query_prometheus, address, query), 60)
                assert series[0]["metric"]["run"] == INJECTION_TEXT

        subprocess.run(["promtool", "check", "metrics"], input=urlopen(metrics_url).read(), check=True)
        status = dinoherd.status(run_path)
        assert (status.state, status.actors_alive, status.metrics_url) == ("running", 1, metrics_url)
    assert dinoherd.status(run_path).state == "killed"


def test_counters_never_decrease_and_series_do_not_depend_on_the_actor_count():
    exporter = Exporter("run", 60)
    row = Progress(**dict.fromkeys(Progress._fields, 1))
    exporter.update(row._replace(env_steps=900))
    series_before = collect_series(exporter)
    exporter.update(row._replace(env_steps=500, actors=1000, actors_alive=1000))
    series_after = collect_series(exporter)
    assert series_after.keys() == series_before.keys()
    assert series_after["dinoherd_steps_total", "run"] == 900


def test_busy_default_port_falls_back_and_busy_explicit_port_is_rejected(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as explicit_socket, socket.socket() as default_socket:
        with suppress(OSError):  # another run has already bound it
            default_socket.bind(("127.0.0.1", MetricsSettings().port))
        run = dinoherd.train("cartpole", SMALL, out=tmp_path / "default", steps=100, inline=True)
        assert run.summary.metrics_url.startswith("http://127.0.0.1:")

        busy_port = explicit_socket.getsockname()[1]
        with pytest.raises(dinoherd.BadInput, match=r"metrics\.port"):
            dinoherd.train("cartpole", {"metrics.port": busy_port}, out=tmp_path / "explicit", inline=True)
    assert not (tmp_path / "explicit").exists()

    # A saved host other than loopback must be explicitly trusted on resume.
    config_path = run.path / "config.toml"
    config_path.write_text(config_path.read_text().replace('"127.0.0.1"', '"0.0.0.0"'))
    with pytest.raises(dinoherd.BadInput, match=r"add metrics\.host=0\.0\.0\.0"):
        dinoherd.resume(run, steps=100)


def test_tensorboard_events_match_progress_csv(cartpole_run):
    last_event = EventAccumulator(str(cartpole_run.path / "tensorboard")).Reload().Scalars("updates")[-1]
    last_row = read_csv_rows(cartpole_run.path / "progress.csv")[-1]
    assert last_event.step == int(last_row["env_steps"])
    assert last_event.value == int(last_row["updates"])
