"""The wire format of Chromium's `--remote-debugging-pipe`: JSON messages, each terminated by a null byte."""

import socket
from typing import Any

import msgspec

from dinoherd.envs.backend import EnvCrashError

_TERMINATOR = b"\0"
_RECEIVE_BYTES = 1 << 16


class DevToolsPipe:
    """A closed connection, or the timeout of `connection`, raises `EnvCrashError`."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()

    def send(self, message: dict[str, Any]) -> None:
        try:
            self._connection.sendall(msgspec.json.encode(message) + _TERMINATOR)
        except OSError as error:
            raise self._translate_error(error) from error

    def receive(self) -> dict[str, Any]:
        while (message_length := self._buffer.find(_TERMINATOR)) < 0:
            self._fill_buffer()
        message: dict[str, Any] = msgspec.json.decode(self._buffer[:message_length])
        del self._buffer[: message_length + len(_TERMINATOR)]
        return message

    def _fill_buffer(self) -> None:
        try:
            data = self._connection.recv(_RECEIVE_BYTES)
        except OSError as error:
            raise self._translate_error(error) from error
        if not data:
            raise EnvCrashError("the browser exited")
        self._buffer += data

    def _translate_error(self, error: OSError) -> EnvCrashError:
        if isinstance(error, TimeoutError):
            return EnvCrashError(f"the browser timed out after {self._connection.gettimeout():g} s")
        return EnvCrashError("the browser exited")
