"""The multi-node test, `make drill`: runs on a cluster whose nodes join and fail. It takes about 12 minutes."""

import json
import secrets
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from dinoherd.configs.secret import PASSWORD_VARIABLE
from tests.cluster.storage_drill import StorageTest
from tests.helpers import DINOHERD, ROOT, read_csv_rows
from tests.live import check_log, wait_until
from tests.network import DASHBOARD_URL, HOST_IPS, VirtualNetwork, print_progress

RUN_NAME = "pole"
TRAIN_ARGUMENTS = [
    *("train", "cartpole", "--out", RUN_NAME, "--resume", "--minutes", 60),
    *("checkpoint_seconds=10", "actors.count=2", "learner.threads=1", "eval.every=20000", "eval.share=0.2"),
]
FAKE_HEAD_NODE_ID = "f" * 51 + "00000"
FAKE_NODE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


def create_autoscaler_config():
    def create_node_type(resources, max_workers):
        resources = resources | {"object_store_memory": 100 << 20}
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": max_workers}

    phases = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    return {
        "cluster_name": "drill",
        "max_workers": 3,
        "idle_timeout_minutes": 0.2,
        "upscaling_speed": 1.0,
        "provider": {
            "type": "external",  # "fake_multinode" requires a defaults file that Ray's wheel does not include
            "module": FAKE_NODE_PROVIDER,
            "head_node_id": FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": create_node_type({"CPU": 3}, max_workers=0),
            "cpu": create_node_type({"CPU": 2}, max_workers=2),
            "gpu": create_node_type({"CPU": 1, "GPU": 1}, max_workers=1),
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{phase}_commands": [] for phase in phases},
    }


class MultiNodeTest:
    def __init__(self, network):
        self.network = network
        self.run_path = network.runs_volume / RUN_NAME
        self.client_log_path = network.directory / "client.log"
        self.redis_password = secrets.token_hex(16)
        self.client = None

    def run(self):
        self.network.start_node("redis", f"redis-server --requirepass {self.redis_password} --appendonly yes --save ''")
        self.start_cluster()
        self.submit_run()
        try:
            self.check_client_commands()
            surviving_host = self.check_node_faults()
            self.check_resume_on_new_cluster([surviving_host, "worker3"])
            self.check_other_submission_methods()
            self.destroy_nodes("head", "worker1", "worker2")
            self.check_autoscaler()
        finally:
            run_logs = [path.read_text() for path in self.run_path.glob("logs/*s.log")]
            print(*run_logs, self.client_log_path.read_text()[-600:])

    def check_client_commands(self):
        network = self.network
        self.wait_for_client_log("steps/s")
        learner_ips = network.get_worker_ips("LearnerWorker")
        print_progress(f"1. Submitted. Learner on {learner_ips}, actors on {network.get_worker_ips()}")
        wait_until(lambda: self.read_last_progress()["eval_score"] >= 200, 300, interval_seconds=1)
        progress = self.read_last_progress()
        print_progress(f"   Evaluation score {progress['eval_score']:.0f} after {progress['seconds']:.0f} s")
        for actor_count in (6, 3):
            network.run_cli("scale", RUN_NAME, "--actors", actor_count)
            seconds = self.wait_for_training(actor_count)
            print_progress(f"   Scaled to {actor_count} in {seconds:.0f} s: {network.get_worker_ips()}")

        status_start = time.monotonic()
        assert network.get_status(RUN_NAME)["actors_alive"] == 3
        fetch_start = time.monotonic()
        network.run_cli("fetch", RUN_NAME, "--out", RUN_NAME)
        fetch_seconds = time.monotonic() - fetch_start
        print_progress(f"   status took {fetch_start - status_start:.1f} s and fetch {fetch_seconds:.1f} s")
        mean_score = json.loads(network.run_on_client(*DINOHERD, "eval", RUN_NAME, "--json").stdout)["mean"]
        print_progress(f"   On the client, the policy scores {mean_score:.0f}")
        assert mean_score >= 150

    def check_node_faults(self):
        """Returns whichever of worker1 and worker2 is still running."""
        network = self.network
        (learner_ip,) = network.get_worker_ips("LearnerWorker")
        if learner_ip == HOST_IPS["worker2"]:
            destroyed_host, surviving_host = "worker2", "worker1"
        else:
            destroyed_host, surviving_host = "worker1", "worker2"
        network.destroy_node(destroyed_host)
        wait_until(lambda: not self.is_node_alive(destroyed_host), interval_seconds=1)
        seconds = self.wait_for_training(3)
        print_progress(f"2. Lost {destroyed_host}, with the learner; recovered {seconds:.0f} s after Ray detected it")

        network.disconnect_node(surviving_host)
        time.sleep(20)
        network.connect_node(surviving_host)
        time.sleep(10)
        if not self.is_node_alive(surviving_host):  # restart it, as a process supervisor would
            network.destroy_node(surviving_host)
            network.start_ray_node(surviving_host, cpu_count=3)
            print_progress(f"   Ray marked {surviving_host} as dead, so it was restarted")
        seconds = self.wait_for_training(3)
        print_progress(f"   Disconnected {surviving_host} for 20 s; recovered after another {seconds:.0f} s")

        network.run_cli("scale", RUN_NAME, "--actors", 5)
        wait_until(lambda: "Waiting for free CPUs" in (self.run_path / "logs/events.log").read_text())
        network.start_ray_node("worker3", cpu_count=3)
        seconds = self.wait_for_training(5)
        actor_ips = network.get_worker_ips()
        print_progress(f"   worker3 joined late; 5 actors are running after {seconds:.0f} s: {actor_ips}")
        assert HOST_IPS["worker3"] in actor_ips
        return surviving_host

    def check_resume_on_new_cluster(self, worker_hosts):
        before = self.read_last_progress()
        self.destroy_nodes("head", *worker_hosts)
        assert self.client.wait(120) == 1
        last_line = self.client_log_path.read_text().splitlines()[-1]
        print_progress(f"3. Destroyed the head. The client printed: {last_line}")

        self.start_cluster()
        self.submit_run()
        self.wait_for_client_log("steps from the replay")
        self.wait_for_training(2)
        rows = read_csv_rows(self.run_path / "progress.csv")
        after = next(row for row in rows if float(row["seconds"]) > before["seconds"] + 6)
        print_progress(f"   Updates: {before['updates']:,.0f} before, {int(after['updates']):,} shortly after")
        client_lines = self.client_log_path.read_text().splitlines()
        print_progress("   " + next(line for line in client_lines if "steps from the replay" in line))
        assert int(after["updates"]) > 0.8 * before["updates"]
        assert after["warmup_steps"] == f"{before['warmup_steps']:.0f}"
        self.network.run_cli("stop", RUN_NAME)
        assert self.client.wait(60) == 0

    def check_other_submission_methods(self):
        """Runs a plain Ray job and `--address auto` concurrently. Only a job can start the latter on a node here."""
        network = self.network
        shutil.copytree(ROOT / "dinoherd", network.client_directory / "dinoherd")
        submit_command = ["ray", "job", "submit", "--address", DASHBOARD_URL, "--working-dir", ".", "--"]
        train_command = "python -m dinoherd train cartpole --steps 5000 --out"
        node_script = f"cp -r . ~/copy; cd ~/copy; PYTHONPATH= {train_command} ~/dinoherd-runs/auto --address auto"
        entrypoints = [
            [*train_command.split(), "plain"],
            ["env", "-u", "RAY_JOB_CONFIG_JSON_ENV_VAR", "sh", "-c", node_script],
        ]
        with ThreadPoolExecutor() as executor:
            list(executor.map(lambda entrypoint: network.run_on_client(*submit_command, *entrypoint), entrypoints))
        assert all((network.runs_volume / name / "policy.safetensors").exists() for name in ("plain", "auto"))
        print_progress("   A plain Ray job and --address auto shared the cluster")
        shutil.rmtree(network.client_directory / "dinoherd")

    def check_autoscaler(self):
        network = self.network
        config_path = network.directory / "autoscaler.json"
        config_path.write_text(json.dumps(create_autoscaler_config()))
        environment = {
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        network.start_ray_node("head", cpu_count=3, options=f"--autoscaling-config={config_path}", **environment)
        self.submit_run()
        self.wait_for_client_log("steps/s")
        print_progress(f"4. With Ray's autoscaler: {self.count_nodes()} node")

        network.run_cli("scale", RUN_NAME, "--actors", 5)
        seconds = self.wait_for_training(5)
        node_count = self.count_nodes()
        print_progress(f"   Scaled to 5 in {seconds:.0f} s: {node_count} nodes")
        assert node_count == 3
        network.run_cli("scale", RUN_NAME, "--actors", 2)
        wait_until(lambda: self.count_nodes() == 1, 120, interval_seconds=2)
        print_progress("   Scaled to 2: the added nodes were released")
        self.client.send_signal(signal.SIGINT)
        assert self.client.wait(10) == 0
        assert "has stopped" in network.run_cli("stop", RUN_NAME).stdout

        # The added node's GPU is only a Ray resource, so the learner's CUDA error shows that it was scheduled there.
        result = network.run_cli("train", "cartpole", "learner.device=cuda", "--minutes", 0.1, check=False)
        assert "Waiting for a node with a free GPU" in result.stdout
        assert result.returncode == 0 or "cuda is not available to torch" in result.stderr, result.stderr
        print_progress("   learner.device=cuda waited for a GPU node, and the autoscaler added one")

    def start_cluster(self):
        self.network.start_ray_node("head", cpu_count=1)
        self.network.start_ray_node("worker1", cpu_count=3)
        self.network.start_ray_node("worker2", cpu_count=3)

    def destroy_nodes(self, *hosts):
        for host in hosts:
            self.network.destroy_node(host)

    def submit_run(self):
        redis_override = f"replay.url=redis://{HOST_IPS['redis']}:6379"
        environment = {PASSWORD_VARIABLE: self.redis_password}
        self.client = self.network.submit_job(self.client_log_path, *TRAIN_ARGUMENTS, redis_override, **environment)

    def count_nodes(self):
        return len(self.network.list_alive("nodes"))

    def is_node_alive(self, host):
        return any(node["node_ip"] == HOST_IPS[host] for node in self.network.list_alive("nodes"))

    def read_last_progress(self):
        last_row = read_csv_rows(self.run_path / "progress.csv")[-1]
        return {column: float(value or 0) for column, value in last_row.items()}

    def wait_for_client_log(self, text):
        wait_until(lambda: check_log(self.client, self.client_log_path, text), 240)

    def wait_for_training(self, actor_count):
        """Waits until `actor_count` actors are alive and the learner is sampling. Returns the seconds waited."""
        start_time = time.monotonic()
        initial_run_seconds = self.read_last_progress()["seconds"]

        def is_training():
            row = self.read_last_progress()
            is_new_row = row["seconds"] > initial_run_seconds + 5
            return is_new_row and row["actors_alive"] == actor_count and row["samples_per_second"] > 0

        wait_until(is_training, 240, interval_seconds=1)
        return time.monotonic() - start_time


def main():
    # A background job inherits SIGINT as ignored, and would pass that on to the client that this test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with VirtualNetwork() as network:
        MultiNodeTest(network).run()
    with VirtualNetwork() as network:
        StorageTest(network).run()


if __name__ == "__main__":
    main()
