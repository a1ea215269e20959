"""The lines of `status` that depend on the hardware."""

import shutil

from dinoherd.cli.main import main


def test_gpu_line_is_shown_only_for_a_run_on_a_gpu(cartpole_run, tmp_path, capsys):
    assert main(["status", str(cartpole_run.path)]) == 0
    assert "\ngpu " not in capsys.readouterr().out
    run_path = shutil.copytree(cartpole_run.path, tmp_path / "run")
    rows = ["seconds,env_steps,gpu_utilization,gpu_bytes,gpu_limit", "5,1,0.5,1e9,8e10", "10,2,1,2.5e9,8e10", ""]
    (run_path / "progress.csv").write_text("\n".join(rows))
    assert main(["status", str(run_path)]) == 0
    assert "gpu        75% utilization, 2.5 of 80.0 GB of memory in use\n" in capsys.readouterr().out
