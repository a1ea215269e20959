import signal
from functools import partial

import dinoherd
from dinoherd.cli.main import main


def test_ctrl_c_in_play_reports_a_partial_score(breakout_run, monkeypatch, capsys):
    play = partial(dinoherd.play, on_open=lambda _url: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(dinoherd, "play", play)
    assert main(["play", str(breakout_run.path)]) == 0
    assert capsys.readouterr().out == "Score 0 so far: the episode did not end\n"


def test_play_names_the_limit_that_ended_the_episode(breakout_run, tmp_path, capsys):
    assert main(["play", str(breakout_run.path), "env.max_steps=2", "--video", str(tmp_path / "video.gif")]) == 0
    assert capsys.readouterr().out.endswith("Score 0: the episode reached its step or score limit\n")
