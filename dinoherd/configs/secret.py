"""Keeps the Redis password out of saved files and messages."""

import re
from urllib.parse import unquote

PASSWORD_VARIABLE = "DINOHERD_REDIS_PASSWORD"
# urlsplit is not used, because it truncates a password at an unescaped "/" or "#".
_USERINFO_PASSWORD = re.compile(r"((?:rediss?|unix)://[^:/@]*):(?P<password>.*)@", re.IGNORECASE)
_QUERY_PASSWORD = re.compile(r"(?<=[?&])\w*password=(?P<password>[^&]*)&?")


def strip_password(text: str) -> str:
    stripped = _QUERY_PASSWORD.sub("", text)
    stripped = _USERINFO_PASSWORD.sub(r"\1@", stripped)
    if stripped == text:
        return text
    return stripped.replace("://@", "://").rstrip("?&")  # removes the leftover delimiters


def find_password(text: str) -> str | None:
    match = _USERINFO_PASSWORD.search(text) or _QUERY_PASSWORD.search(text)
    return unquote(match["password"]) if match else None
