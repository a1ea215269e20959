"""The last part of `make drill`: a run outlives its whole cluster. `python -m tests.cluster.storage_drill` runs it."""

import json
import shutil
import sys
import time

from dinoherd.learner.checkpoint import read_counters
from dinoherd.runs.directory import CHECKPOINT
from tests.helpers import DINOHERD, ROOT, read_csv_rows
from tests.live import check_log, wait_until
from tests.network import HOST_IPS, VirtualNetwork, print_progress
from tests.object_storage import BUCKET, S3Server

URI = f"s3://{BUCKET}/pole"
CHECKPOINT_SECONDS = 10
TRAIN_ARGUMENTS = [
    *("train", "cartpole", "--out", URI, "--resume", "--minutes", 60, f"checkpoint_seconds={CHECKPOINT_SECONDS}"),
    *("actors.count=1", "learner.threads=1", "eval.every=10000", "eval.share=0.2"),
]


class StorageTest:
    def __init__(self, network):
        self.network = network
        self.server = S3Server(network.directory / "s3", HOST_IPS["s3"])
        self.run_path = network.runs_volume / "s3" / BUCKET / "pole"
        self.client_log_path = network.directory / "client.log"
        self.client = None
        self.save_times = {}  # of the head's checkpoints, by content

    def run(self):
        self.network.start_node("s3", self.server.shell_command)
        code = "import os, tests.object_storage; tests.object_storage.create_bucket(os.environ)"
        self.network.run_on_client(sys.executable, "-c", code, PYTHONPATH=str(ROOT), **self.server.environment)
        try:
            self.start_cluster_and_run()
            self.check_live_run()
            counters = self.destroy_cluster()
            self.check_resume(counters)
        finally:
            self.server.remove_sockets()
            print(self.client_log_path.read_text()[-1500:])

    def start_cluster_and_run(self):
        """Only the head has credentials."""
        self.network.start_ray_node("head", cpu_count=1, **self.server.environment)
        self.network.start_ray_node("worker1", cpu_count=2)
        self.client = self.network.submit_job(self.client_log_path, *TRAIN_ARGUMENTS)
        wait_until(lambda: check_log(self.client, self.client_log_path, "steps/s"), 240)

    def check_live_run(self):
        wait_until(lambda: float(self.read_progress()[-1]["eval_score"] or 0) >= 200, 300, interval_seconds=1)
        start_time = time.monotonic()
        assert self.network.get_status(URI)["live"]
        status_seconds = time.monotonic() - start_time
        assert len(self.network.query_dashboard("/api/jobs/")) == 1, "status should start no job"
        print_progress(f"5. Training into {URI}; status through the dashboard took {status_seconds:.1f} s")
        assert "is being trained on" in self.run_with_credentials("resume", URI, check=False).stderr
        print_progress("   A second writer was rejected")

    def destroy_cluster(self):
        """Destroys it shortly before a checkpoint is due. Returns the counters of the checkpoint in the bucket."""
        initial_time = self.record_checkpoint()
        wait_until(lambda: self.record_checkpoint() > initial_time)
        wait_until(lambda: time.time() - self.record_checkpoint() > 0.8 * CHECKPOINT_SECONDS)
        self.network.destroy_node("head")
        destruction_time = time.time()
        self.network.destroy_node("worker1")
        self.record_checkpoint()
        shutil.rmtree(self.network.runs_volume / "s3")
        assert list(self.network.runs_volume.iterdir()) == []

        self.run_with_credentials("fetch", URI, "--out", "stored")
        checkpoint = (self.network.client_directory / "stored" / CHECKPOINT).read_bytes()
        lost_seconds = destruction_time - self.save_times[checkpoint]
        print_progress(f"   Destroyed every node and disk; {lost_seconds:.1f} s of training were not in the bucket")
        assert lost_seconds <= CHECKPOINT_SECONDS
        assert self.client.wait(120) == 1
        return read_counters(checkpoint)

    def check_resume(self, counters):
        stored_row_count = len(read_csv_rows(self.network.client_directory / "stored/progress.csv"))
        self.start_cluster_and_run()
        first_row = self.read_progress()[stored_row_count]
        assert int(first_row["updates"]) >= counters.updates > 0
        assert int(first_row["env_steps"]) >= counters.env_steps
        wait_until(lambda: int(self.read_progress()[-1]["updates"]) > counters.updates, 240, interval_seconds=1)
        print_progress(f"   A new cluster resumed from update {counters.updates:,}, and is learning")

        jobs = self.network.query_dashboard("/api/jobs/")
        job_log = self.network.query_dashboard(f"/api/jobs/{jobs[0]['submission_id']}/logs")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            assert self.server.environment[name] not in json.dumps([jobs, job_log])

        self.network.run_cli("stop", URI)
        assert self.client.wait(60) == 0
        self.network.run_cli("fetch", URI, "--out", "stored")
        self.network.destroy_node("head")
        self.network.destroy_node("worker1")
        assert json.loads(self.run_with_credentials("status", URI, "--json").stdout)["state"] == "stopped"
        mean_score = json.loads(self.run_with_credentials("eval", URI, "--json").stdout)["mean"]
        print_progress(f"   With no cluster, `eval {URI}` on the client scores {mean_score:.0f}")
        assert mean_score >= 150

    def run_with_credentials(self, *arguments, check=True):
        return self.network.run_on_client(*DINOHERD, *arguments, check=check, **self.server.environment)

    def read_progress(self):
        return read_csv_rows(self.run_path / "progress.csv")

    def record_checkpoint(self):
        """Returns the time at which the head's latest checkpoint was saved."""
        path = self.run_path / CHECKPOINT
        wait_until(path.exists)
        return self.save_times.setdefault(path.read_bytes(), path.stat().st_mtime)


if __name__ == "__main__":
    with VirtualNetwork() as virtual_network:
        StorageTest(virtual_network).run()
