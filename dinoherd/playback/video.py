"""Renders a video of a policy's episode: the game's display, next to a panel of the policy's action values."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cache
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from PIL import Image, ImageDraw, ImageFont

from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.evaluation.evaluation import Scores
from dinoherd.models.hardware import use_torch_threads
from dinoherd.playback.players import AgentPlayer
from dinoherd.policies.policy import Policy

_GIF_FPS = 20  # a GIF's frame delay is a multiple of 10 ms
_GIF_ADAPTIVE_COLOR_COUNT = 128
_MAX_ACTION_ROWS = 18
_HEADER_ROWS = 2

# In pixels.
_TARGET_GAME_WIDTH = 320
_PANEL_WIDTH = 240
_ROW_HEIGHT = 22
_MARGIN = 12
_BAR_LEFT = 96
_BAR_WIDTH = 80

_BACKGROUND_COLOR = "#171a33"
_BAR_BACKGROUND_COLOR = "#23274a"
_MUTED_COLOR = "#8d93b8"
_SELECTED_COLOR = "#ff6b9a"
_TEXT_COLOR = "#ffffff"


def render_video(policy: Policy, video_format: str, seconds: float, *, fps: float = 60) -> tuple[bytes, Scores]:
    """Returns up to `seconds` of one episode, encoded as "mp4" or "gif", and its score. `fps` is an upper bound."""
    (seed,) = generate_env_seeds(policy.settings.seed, SeedSplit.TEST, 1)
    is_gif = video_format == "gif"
    buffer = io.BytesIO()
    with (
        use_torch_threads(1),
        closing(AgentPlayer(policy, seed)) as agent,
        av.open(buffer, "w", format=video_format) as container,
    ):
        frame_stride = max(1, round(agent.renderer.fps / (_GIF_FPS if is_gif else fps)))
        frame_rate = Fraction(agent.renderer.fps / frame_stride).limit_denominator(100)
        encode_images = _encode_gif if is_gif else _encode_h264
        encode_images(container, _render_frames(agent, frame_stride, seconds), frame_rate)
        scores = agent.get_scores()
    return buffer.getvalue(), scores


def _render_frames(agent: AgentPlayer, frame_stride: int, seconds: float) -> Iterator[Image.Image]:
    """Plays the episode, and yields every `frame_stride`-th frame and the terminal one, all on the same canvas."""
    canvas = None
    drawn_panel_state = None
    for frame_index in range(max(1, round(seconds * agent.renderer.fps))):
        agent.tick()
        if frame_index % frame_stride and not agent.is_done:
            continue
        game_image = _render_game(agent)
        if canvas is None:
            canvas = _create_canvas(game_image, len(agent.action_values))
        canvas.paste(game_image, (0, (canvas.height - game_image.height) // 2))
        panel_state = (agent.action_values.tobytes(), agent.score)
        if panel_state != drawn_panel_state:
            canvas.paste(_render_panel(agent, canvas.height), (canvas.width - _PANEL_WIDTH, 0))
            drawn_panel_state = panel_state
        yield canvas
        if agent.is_done:
            return


def _render_game(agent: AgentPlayer) -> Image.Image:
    image = Image.open(io.BytesIO(agent.renderer.render_png())).convert("RGB")
    if agent.policy.settings.env.kind == "ale":
        x_scale, y_scale = 3, 2  # Atari pixels are not square
    else:
        x_scale = y_scale = max(1, _TARGET_GAME_WIDTH // image.width)
    return image.resize((image.width * x_scale, image.height * y_scale), Image.Resampling.NEAREST)


def _create_canvas(game_image: Image.Image, action_count: int) -> Image.Image:
    panel_height = (_HEADER_ROWS + min(action_count, _MAX_ACTION_ROWS)) * _ROW_HEIGHT + 2 * _MARGIN
    width = game_image.width + _PANEL_WIDTH
    height = max(game_image.height, panel_height)
    return Image.new("RGB", (width + width % 2, height + height % 2), _BACKGROUND_COLOR)  # yuv420p needs even sizes


def _render_panel(agent: AgentPlayer, height: int) -> Image.Image:
    panel = Image.new("RGB", (_PANEL_WIDTH, height), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(panel)
    subtitle = "Q-values" if agent.policy.kind == "q-network" else "preferences"
    draw.text((_MARGIN, _MARGIN), f"score {agent.score:,g}", _TEXT_COLOR, _load_font(18))
    draw.text((_MARGIN, _MARGIN + 26), subtitle, _MUTED_COLOR, _load_font(12))

    values = agent.action_values
    allowed_values = values[values > -np.inf]
    bar_fractions = 0.1 + 0.9 * (values - allowed_values.min()) / (np.ptp(allowed_values) or 1)
    best_actions = sorted(np.argsort(-values)[:_MAX_ACTION_ROWS].tolist())
    for row, action in enumerate(best_actions, _HEADER_ROWS):
        top = _MARGIN + row * _ROW_HEIGHT + 2
        color = _SELECTED_COLOR if action == agent.selected_action else _MUTED_COLOR
        draw.text((_MARGIN, top), agent.policy.action_names[action][:13], color, _load_font(13))
        draw.rectangle((_BAR_LEFT, top + 2, _BAR_LEFT + _BAR_WIDTH, top + 14), _BAR_BACKGROUND_COLOR)
        if values[action] == -np.inf:
            draw.text((_PANEL_WIDTH - _MARGIN, top), "masked", color, _load_font(13), anchor="ra")
            continue
        draw.rectangle((_BAR_LEFT, top + 2, _BAR_LEFT + _BAR_WIDTH * float(bar_fractions[action]), top + 14), color)
        draw.text((_PANEL_WIDTH - _MARGIN, top), f"{values[action]:.2f}", color, _load_font(13), anchor="ra")
    return panel


@cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size)


def _encode_h264(container: OutputContainer, images: Iterator[Image.Image], frame_rate: Fraction) -> None:
    first_image = next(images)
    stream: Any = container.add_stream("h264", frame_rate)
    stream.cctx.width, stream.cctx.height = first_image.size
    stream.cctx.pix_fmt = "yuv420p"
    stream.cctx.options = {"preset": "veryfast", "crf": "20"}
    frames = (av.VideoFrame.from_image(image) for image in itertools.chain([first_image], images))
    _write_frames(container, stream, frames)


def _encode_gif(container: OutputContainer, images: Iterator[Image.Image], frame_rate: Fraction) -> None:
    first_image = next(images)
    stream: Any = container.add_stream("gif", frame_rate)
    stream.cctx.width, stream.cctx.height = first_image.size
    stream.cctx.pix_fmt = "pal8"
    palette = _build_palette(first_image)
    frames = (_quantize_image(image, palette) for image in itertools.chain([first_image], images))
    _write_frames(container, stream, frames)


def _write_frames(container: OutputContainer, stream: Any, frames: Iterable[av.VideoFrame]) -> None:
    for frame in frames:
        container.mux(stream.encode(frame))
    container.mux(stream.encode())  # flushes the encoder


def _build_palette(first_image: Image.Image) -> Image.Image:
    """Returns the first image's colors, plus a coarse RGB grid for colors that appear later."""
    adaptive_colors = first_image.quantize(_GIF_ADAPTIVE_COLOR_COUNT).getpalette() or []
    grid_colors = itertools.chain.from_iterable(itertools.product((0, 64, 128, 192, 255), repeat=3))
    palette = Image.new("P", (1, 1))
    palette.putpalette([*adaptive_colors[: 3 * _GIF_ADAPTIVE_COLOR_COUNT], *grid_colors])
    return palette


def _quantize_image(image: Image.Image, palette: Image.Image) -> av.VideoFrame:
    colors = np.reshape(palette.getpalette() or [], (-1, 3))
    # The unused entries stay transparent, which lets the encoder store only the pixels that changed.
    argb = np.zeros((256, 4), np.uint8)
    argb[: len(colors), 0] = 255
    argb[: len(colors), 1:] = colors
    indices = np.asarray(image.quantize(palette=palette, dither=Image.Dither.NONE))
    return av.VideoFrame.from_ndarray((indices, argb), format="pal8")
