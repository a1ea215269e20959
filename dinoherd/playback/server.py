"""Runs a match at the game's frame rate, and streams it to a web page on localhost."""

import asyncio
import secrets
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from aiohttp import WSMsgType, web

from dinoherd.errors import BadInput
from dinoherd.models.hardware import use_torch_threads
from dinoherd.playback.match import Command, Match
from dinoherd.training.signals import StopRequests, handle_stop_signals

_PAGE_DIRECTORY = Path(__file__).parent / "page"
_REPLACED_CLOSE_CODE = 4001  # a newer tab has connected; also defined in match.js
_MAX_CATCH_UP_SECONDS = 0.1  # catching up on a longer stall would make the game unplayable
_FINAL_SEND_TIMEOUT_SECONDS = 1
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serve_match(
    match: Match, port: int, on_open: Callable[[str], None], is_done: Callable[[], bool] = lambda: False
) -> None:
    """Blocks until `is_done()` or Ctrl-C. `on_open` receives the page's URL."""
    if not 0 <= port < 2**16:
        raise BadInput(f"--port {port} is out of range; use a port up to 65535, or omit it")
    requests = StopRequests()
    with use_torch_threads(1), handle_stop_signals(requests):
        asyncio.run(_MatchServer(match).run(port, on_open, lambda: requests.stop or is_done()))


class _MatchServer:
    """Serves only the most recently connected tab. A secret token in the URL keeps out other sites and users."""

    def __init__(self, match: Match) -> None:
        self._match = match
        self._socket: web.WebSocketResponse | None = None
        self._commands = deque[Command]()
        self._sent_state = b""

    async def run(self, port: int, on_open: Callable[[str], None], is_done: Callable[[], bool]) -> None:
        token = secrets.token_urlsafe(12)
        app = web.Application()
        app.router.add_get(f"/{token}/socket", self._handle_socket)
        app.router.add_get(f"/{token}/{{name:(match[.](css|js))?}}", self._handle_file)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                raise BadInput(f"cannot listen on port {port} ({error.strerror}); choose another --port") from None
            host, bound_port = runner.addresses[0]
            on_open(f"http://{host}:{bound_port}/{token}/")
            await self._run_game_loop(is_done)
        finally:
            await runner.cleanup()

    async def _run_game_loop(self, is_done: Callable[[], bool]) -> None:
        next_frame_time = time.monotonic()
        send_task: asyncio.Task[None] | None = None
        while not is_done():
            while self._commands:
                self._match.handle_command(self._commands.popleft())
            self._match.tick()
            if send_task is None or send_task.done():  # a slow tab drops frames and never slows the game
                send_task = asyncio.create_task(self._send_update(self._encode_update()))
            next_frame_time = max(next_frame_time + 1 / self._match.fps, time.monotonic() - _MAX_CATCH_UP_SECONDS)
            await asyncio.sleep(next_frame_time - time.monotonic())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._send_update(self._encode_update()), _FINAL_SEND_TIMEOUT_SECONDS)

    def _encode_update(self) -> bytes | None:
        """Returns the state as JSON and each player's PNG, all length-prefixed, or None if no tab needs them."""
        state = msgspec.json.encode(self._match.get_state())
        if self._socket is None or state == self._sent_state:
            return None
        self._sent_state = state
        images = [player.renderer.render_png() for player in self._match.players]
        return b"".join(struct.pack("<I", len(field)) + field for field in (state, *images))

    async def _send_update(self, update: bytes | None) -> None:
        if update is not None and self._socket is not None:
            with suppress(ConnectionError):
                await self._socket.send_bytes(update)

    async def _handle_file(self, request: web.Request) -> web.FileResponse:
        file_name = request.match_info["name"] or "match.html"
        return web.FileResponse(_PAGE_DIRECTORY / file_name, headers=_RESPONSE_HEADERS)

    async def _handle_socket(self, request: web.Request) -> web.WebSocketResponse:
        is_localhost = request.url.host in ("127.0.0.1", "localhost")
        is_same_origin = request.headers.get("Origin") == f"http://{request.host}"
        if not (is_localhost and is_same_origin):
            raise web.HTTPForbidden
        socket = web.WebSocketResponse(compress=False, max_msg_size=4096, heartbeat=10, timeout=0.2)
        await socket.prepare(request)
        previous_socket = self._socket
        self._socket = socket
        self._sent_state = b""
        self._commands.append(Command(request="pause"))
        try:
            if previous_socket is not None:
                await previous_socket.close(code=_REPLACED_CLOSE_CODE)
            async for message in socket:
                if message.type == WSMsgType.TEXT and self._socket is socket:
                    with suppress(msgspec.DecodeError):
                        self._commands.append(msgspec.json.decode(message.data, type=Command))
        finally:
            if self._socket is socket:
                self._socket = None
                self._commands.append(Command(request="pause"))
        return socket
