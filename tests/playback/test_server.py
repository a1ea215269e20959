"""The match page, end to end in a real browser."""

import threading
import time
from contextlib import closing
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
import websocket

import dinoherd
from tests.browser import Tab, open_match_page
from tests.live import wait_until

# Evaluates to the x coordinate of the paddle's left edge on the human's canvas.
PADDLE_X_SCRIPT = """document.querySelector("#human canvas").getContext("2d").getImageData(8, 190, 144, 1).data
    .findIndex((value, index) => index % 4 === 0 && value > 100) / 4"""


def assert_untrusted_clients_are_rejected(url):
    socket_url = url.replace("http", "ws") + "socket"
    # These only set request headers; every connection goes to the server under test.
    for headers in ({"origin": "http://example.org"}, {"origin": "http://a.example", "host": "a.example"}):
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            websocket.create_connection(socket_url, **headers)
    with pytest.raises(HTTPError, match="404"):
        urlopen(f"http://{urlsplit(url).netloc}/")


def test_faceoff_handles_key_events_reloads_and_a_second_tab(breakout_run):
    with open_match_page("faceoff", breakout_run.path) as (url, tab):
        tab.wait_for_phase("ready")
        tab.evaluate("document.querySelector('button[value=easy]').click()")
        wait_until(lambda: "easy" in tab.get_text("#levels .active"))
        tab.press_key("Enter")
        tab.wait_for_phase("countdown")
        tab.wait_for_phase("playing")
        assert tab.get_text("#human .lives") == tab.get_text("#agent .lives") == "♥" * 5
        tab.hold_key("ArrowLeft")
        wait_until(lambda: tab.evaluate(PADDLE_X_SCRIPT) == 0)

        tab.load()  # while the key is still held
        tab.wait_for_phase("paused")
        paused_frame_count = tab.get_frame_count()
        with closing(Tab(url)) as second_tab:
            tab.wait_for_phase("closed")
            assert "another tab" in tab.get_text("#headline")
            second_tab.wait_for_phase("paused")
            assert second_tab.get_frame_count() == paused_frame_count
            second_tab.press_key("Escape")
            second_tab.wait_for_phase("playing")
            second_tab.hold_key("ArrowRight")
            wait_until(lambda: second_tab.evaluate(PADDLE_X_SCRIPT) > 100)
        time.sleep(0.5)
        tab.press_key("Enter")
        tab.wait_for_phase("paused")
        assert tab.get_frame_count() > paused_frame_count

        assert_untrusted_clients_are_rejected(url)
        assert tab.get_phase() == "paused"


def test_play_serves_one_episode_and_returns(breakout_run):
    tabs = []

    def open_tab(url):
        threading.Thread(target=lambda: tabs.append(Tab(url))).start()

    scores = dinoherd.play(breakout_run, {"env.max_steps": 20}, on_open=open_tab)
    wait_until(lambda: tabs)
    with closing(tabs[0]) as tab:
        tab.wait_for_phase("closed")
        assert scores.capped == 1
        assert tab.get_frame_count() == 80
        assert tab.get_text("#headline") == "Game over"


def test_missing_key_bindings_or_display_are_rejected(cartpole_run, assert_rejected, monkeypatch):
    monkeypatch.setattr("dinoherd.api.policies.has_display", lambda: False)
    assert "no key bindings" in assert_rejected("faceoff", cartpole_run.path)
    assert "--video" in assert_rejected("play", cartpole_run.path)
