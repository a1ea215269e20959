"""`fetch` of a sweep or a benchmark."""

import json
import shutil

import pytest

import dinoherd


def write_sweep(directory, run_path, scores):
    results = [{"run": f"runs/{index}-arm-seed1", "score": score} for index, score in enumerate(scores)]
    for result in results:
        shutil.copytree(run_path, directory / result["run"], dirs_exist_ok=True)
    (directory / "sweep.json").write_text(json.dumps({"results": results}))
    (directory / "results.csv").write_text(str(scores))


def test_fetch_copies_scored_runs_and_refreshes_only_its_own_copy(cartpole_run, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    write_sweep(source, cartpole_run.path, [1.0, None])
    dinoherd.fetch(source, copy)
    assert [run.run for run in dinoherd.list_runs(copy)] == [str(copy / "runs/0-arm-seed1")]
    assert not list(copy.glob("runs/*/replay"))

    write_sweep(source, cartpole_run.path, [1.0, 2.0])
    dinoherd.fetch(source, copy)
    assert len(dinoherd.list_runs(copy)) == 2

    write_sweep(source, cartpole_run.path, [3.0, 4.0])
    with pytest.raises(dinoherd.BadInput, match="results of another sweep"):
        dinoherd.fetch(source, copy)
    assert (copy / "results.csv").read_text() == "[1.0, 2.0]"
