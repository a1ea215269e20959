"""Tests in a real Chromium of small games of each construction: DOM and CSS, ES modules with a worker, and WebGL."""

import functools
import http.server
import io
import shutil
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dinoherd import BadInput
from dinoherd.envs.browser import diagnosis
from dinoherd.envs.browser.backend import BrowserBackend
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.specs import FRAME_FIELD, StepType
from tests.helpers import CATCH, ROOT, make_settings

pytestmark = pytest.mark.integration

GAMES_DIRECTORY = Path(__file__).with_name("games")
CATCH_ADAPTER = (ROOT / CATCH["env.adapter"]).read_text()
EXACT_TIMING = {"jitter": 0, "delay": 0}
WAIT, LEFT = 0, 1  # in Lanes and in Shooter
RIGHT = 3  # in Lanes
FIRE, LEFT_FIRE = 2, 3  # in Shooter
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def make_env_settings(game, **env_settings):
    """`game` is the name of a test game, or the path of a directory like one."""
    directory = GAMES_DIRECTORY / game
    env_settings = {"page": str(directory / "index.html"), "adapter": str(directory / "adapter.js")} | env_settings
    return make_settings({f"env.{name}": value for name, value in env_settings.items()}, preset="page").env


def open_envs(game, seeds, mode="evaluate", **env_settings):
    return closing(VectorEnv(make_env_settings(game, **env_settings), seeds, mode))


def get_frames(envs):
    return envs.spec.unpack_frames(envs.frames)[FRAME_FIELD].copy()


def play_actions(envs, actions):
    """Applies each action to every env, and returns [steps, envs, ...] frames."""
    frames = []
    for action in actions:
        envs.step(np.full(len(envs.frames), action))
        frames.append(get_frames(envs))
    return np.array(frames)


def find_color(frame, color):
    """Returns the rows and the columns that contain `color`."""
    matches = (frame == color).all(axis=-1)
    return np.flatnonzero(matches.any(axis=1)).tolist(), np.flatnonzero(matches.any(axis=0)).tolist()


def test_css_animations_clicks_masks_and_storage_follow_each_env():
    with open_envs("lanes", [1, 2, 3], observe="statistics", frame_skip=3, **EXACT_TIMING) as envs:
        assert envs.spec.get_action_masks(envs.frames).tolist() == [[True, True, False, True]] * 3
        rock_tops, player_lefts, transition_counts, game_counts = play_actions(envs, [LEFT] + [WAIT] * 7)[:, 0].T
        # A step is 50 ms. A rock falls 160 pixels in 450 ms after a delay, and the player moves 80 pixels in 200 ms.
        assert np.diff(rock_tops) == pytest.approx(160 * 50 / 450, abs=1)
        assert np.diff(player_lefts[:4]).tolist() == [-20] * 3
        assert transition_counts.tolist() == [0] * 4 + [1] * 4
        assert game_counts.tolist() == [2] * 8  # the page's own start and one restart, but none of the other envs'
        assert envs.spec.get_action_masks(envs.frames)[0].tolist() == [True, False, True, True]

        assert not envs.scores.any()
        play_actions(envs, [RIGHT, WAIT])
        assert ((envs.scores == 1) | (envs.step_types == StepType.TERMINATED)).all()  # `animationend` was sent once
        assert envs.spec.get_action_masks(envs.frames)[0].tolist() == [True, True, True, False]


def test_one_screenshot_gives_each_env_the_frames_of_its_seed():
    actions = [LEFT, WAIT, RIGHT, WAIT] * 2
    with open_envs("lanes", [7], height=24, width=24, frame_skip=12) as envs:
        first_frame = get_frames(envs)[0]
        assert find_color(first_frame, GREEN) == ([20, 21, 22, 23], list(range(8, 16)))
        assert find_color(first_frame, RED)[0] == [0, 1, 2, 3]
        expected = play_actions(envs, actions)[:, 0]
        assert len(np.unique(expected, axis=0)) >= 6

        envs.reset([3, 4, 5, 6, 7])
        frames = play_actions(envs, actions[:4])
        assert np.array_equal(frames[:, -1], expected[:4])
        assert len(np.unique(frames.swapaxes(0, 1), axis=0)) > 2
        envs.select_envs(np.array([False, True, False, False, True]))
        assert np.array_equal(play_actions(envs, actions[4:])[:, -1], expected[4:])


def test_interactive_dom_game_renders_its_window_and_binds_clicks_to_digits():
    with open_envs("lanes", [1], "interactive", observe="pixels", height=24, width=24) as envs:
        screen = Image.open(io.BytesIO(envs.renderer.render_png())).convert("RGB")
        assert screen.size == (300, 300)
        assert screen.getpixel((150, 240)) == GREEN
        assert envs.renderer.keys == [set(), {"Digit1"}, {"Digit2"}, {"Digit3"}]
        bottom_row = play_actions(envs, [WAIT])[0, 0, -1]
        assert bottom_row.tolist() == [0] * 8 + [255] * 8 + [0] * 8


def test_real_time_dom_game_receives_clicks():
    with open_envs("lanes", [1], "real-time", observe="gray", height=24, width=24, frame_skip=15) as envs:
        bottom_row = play_actions(envs, [RIGHT])[0, 0, -1]
        assert np.flatnonzero(bottom_row).min() > 8
        assert bottom_row.max() == 149  # the luma of green


def test_worker_timers_key_combinations_and_restart_by_reload():
    with open_envs("shooter", [1, 1, 2], observe="statistics", frame_skip=6, **EXACT_TIMING) as envs:
        start_x, target_x, start_tick = get_frames(envs)[0]
        frames = play_actions(envs, [LEFT, LEFT_FIRE, FIRE, WAIT])
        # A step is 100 ms, which is 5 ticks of the worker.
        assert (frames[:, 0, 2] - start_tick).tolist() == [5, 10, 15, 20]
        assert (frames[:, 0, 0] - start_x).tolist() == [-5, -10, -10, -10]
        assert envs.scores.tolist() == [10] * 3

        play_actions(envs, [FIRE] * 6)
        assert (envs.step_types == StepType.TERMINATED).all()  # the page has called `location.reload()`
        (frames,) = play_actions(envs, [WAIT])
        assert frames[0].tolist() == frames[1].tolist() != frames[2].tolist()
        assert frames[0, [0, 2]].tolist() == [start_x, start_tick]
        assert frames[0, 1] != target_x
        play_actions(envs, [WAIT])
        assert not envs.scores.any()


@pytest.mark.soak
def test_real_time_game_restarts_by_reload_and_shows_its_background():
    with open_envs("shooter", [1], "real-time", height=12, width=12) as envs:
        assert tuple(get_frames(envs)[0, 6, 6]) == BLUE
        while envs.step_types[0] == StepType.MID:
            ship_column = get_frames(envs)[0, -1, :, 0].argmax()
            play_actions(envs, [LEFT_FIRE])
        assert ship_column < 5
        assert envs.scores[0] > 10
        play_actions(envs, [WAIT, WAIT])
        assert envs.scores[0] == 0
        assert get_frames(envs)[0, -1, :, 0].argmax() in (5, 6)


@pytest.fixture
def cdn():
    """A server of the WebGL game's files. `/redirect/NAME` redirects to the file, under its other host name."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if self.path.startswith("/redirect/"):
                self.send_response(302)
                self.send_header("Location", f"http://127.0.0.1:{server.server_port}/{Path(self.path).name}")
                self.end_headers()
            else:
                super().do_GET()

    handler = functools.partial(Handler, directory=GAMES_DIRECTORY / "webgl")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_webgl_game_loads_its_library_once_and_only_from_allowed_hosts(cdn, tmp_path, monkeypatch):
    monkeypatch.setattr("dinoherd.envs.browser.allowed_hosts.get_cache_directory", lambda: tmp_path / "cache")
    game = shutil.copytree(GAMES_DIRECTORY / "webgl", tmp_path / "game")
    page_path = game / "index.html"
    page_path.write_text(page_path.read_text().replace("CDN", f"http://localhost:{cdn.server_port}/redirect"))

    # The redirect leads to a host that is not allowed.
    with pytest.raises(BadInput) as error:
        open_envs(game, [1], allow_hosts="localhost")
    assert str(error.value).startswith(
        f"the page threw TypeError: window.createBarRenderer is not a function at {game.as_uri()}/game.js:2;"
        f" blocked http://127.0.0.1:{cdn.server_port}/engine.js"
    )
    assert "env.allow_hosts=127.0.0.1" in str(error.value)
    assert cdn.paths == ["/redirect/engine.js"]

    env_count = 17  # more than Chromium's default limit on WebGL contexts
    with open_envs(game, range(env_count), allow_hosts="localhost,127.0.0.1", observe="gray", width=8) as envs:
        press_counts = np.arange(env_count) % 4
        for step in range(3):
            envs.step((step < press_counts).astype(int))
        middle_rows = get_frames(envs)[:, 24]
        assert (middle_rows > 127).sum(axis=1).tolist() == press_counts.tolist()
    assert cdn.paths == ["/redirect/engine.js", "/engine.js"]


@pytest.fixture(scope="module")
def catch_backend():
    with closing(BrowserBackend(make_env_settings(ROOT / "examples/catch", observe="statistics"), "train")) as backend:
        yield backend


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        ("restart() {}, over: () => true", r"over\(\) is true right after the restart"),
        ("restart() {}, score: () => page.performance.now() > 1100 ? 5 : 0", r"score\(\) is still 5 after the restart"),
        ("restart: () => page.location.reload()", 'set restart: "reload"'),
        ("restart: () => page.setTimeout(page.draw.bind(page.eval('delete state.star')))", r"page threw .*game.js:37"),
        ("statistics: () => [1, undefined]", r"returned \[1, undefined\], not a flat array of finite numbers"),
        ("statistics: (action) => action < 0 ? [1] : [1, 2]", "returned 1 and then 2 values"),
        ("actionMask: () => [true]", r"returned \[true\], not 3 booleans"),
    ],
)
def test_faulty_game_is_rejected_with_its_cause(catch_backend, members, expected_message):
    adapter_code = CATCH_ADAPTER.replace("  }),", f"statistics: () => [0], {members} }}),")
    catch_backend.page.browser.add_startup_script(f"if (window === top) {{ {adapter_code} }}")  # replaces the last one
    with pytest.raises(BadInput, match=expected_message):
        catch_backend.reset([1])
        for is_reset in (False, False, True):
            catch_backend.step(np.array([0]), np.array([is_reset]))


def write_catch_adapter(directory, replacements):
    """Returns the settings of Catch with a changed adapter."""
    code = CATCH_ADAPTER
    for original, replacement in replacements.items():
        assert original in code
        code = code.replace(original, replacement)
    (directory / "adapter.js").write_text(code)
    return make_env_settings(directory, page=CATCH["env.page"], frame_skip=1)


def test_diagnosis_reports_each_fault_of_an_adapter(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "MAX_PROBE_STEPS", 8)
    listener = "page.addEventListener('keyup', () => { page.console.error('lost', 1); page.missing(); })"
    replacements = {'"ArrowRight"': '"KeyD"', "page.catchGame.newGame()": f"{{ page.isSet ??= !{listener}; }}"}
    problems, details = diagnosis.diagnose_env(write_catch_adapter(tmp_path, replacements))
    action_problem, restart_problem, exception_problem = problems
    assert "adapter.js: action right changed neither the observation nor the score" in action_problem
    assert "restart() has no effect" in restart_problem
    assert "page.missing is not a function" in exception_problem
    assert details["action left"] == "changes the game by use 1"
    assert details["determinism"] == "two envs with one seed agree for 8 steps"
    assert details["console errors"].endswith("; lost 1")


def test_training_rejects_frames_that_never_change(tmp_path, monkeypatch, assert_rejected):
    monkeypatch.setattr(diagnosis, "MAX_PROBE_STEPS", 8)
    settings = write_catch_adapter(tmp_path, {"    score:": "crop: () => [0, 0, 4, 4], score:"})
    overrides = [f"env.page={settings.page}", f"env.adapter={settings.adapter}", "--inline", "--steps", 1]
    assert "the observation never changed" in assert_rejected("train", "page", *overrides, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.soak
def test_nondeterministic_game_gets_a_notice(tmp_path):
    replacements = {"page.catchGame.state.caught": "page.performance.timeOrigin % 1000"}  # when it really loaded
    (notice,) = diagnosis.validate_env(write_catch_adapter(tmp_path, replacements))
    assert "two envs with one seed differ after 1 steps" in notice
