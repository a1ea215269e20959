"""Converts between `Settings` and flat dotted keys, the form in which users write them."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from dinoherd.configs.settings import Section, Settings
from dinoherd.errors import BadInput, suggest_name

type FlatConfig = dict[str, Any]

_ENV_KWARGS_PREFIX = "env.kwargs."  # keys with this prefix go to the env's constructor, unvalidated
_WRAPPER_SEPARATOR = re.compile(r",\s*(?=[\w.]+:)")  # a comma before `module:`, unlike one between arguments


@cache
def get_fields() -> dict[str, FieldInfo]:
    """Returns the declaration of every setting, by dotted key."""

    def walk_section(section: type[Section], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
        for field in msgspec.structs.fields(section):
            if get_origin(field.type) is Annotated:
                yield prefix + field.name, field
            else:
                yield from walk_section(field.type, f"{prefix}{field.name}.")

    return dict(walk_section(Settings, ""))


def get_field_key(key: str) -> str:
    """Returns the key of the setting that `key` belongs to, which differs only for an env argument."""
    return "env.kwargs" if key.startswith(_ENV_KWARGS_PREFIX) else key


def get_value(settings: Settings, key: str) -> Any:
    return attrgetter(key)(settings)


def flatten(tree: Mapping[str, Any], prefix: str = "", *, leaf_keys: Set[str] = frozenset()) -> FlatConfig:
    """Converts nested tables to dotted keys. A table that contains one of `leaf_keys` stays a single value."""
    flat: FlatConfig = {}
    for name, value in tree.items():
        key = normalize_key(prefix + name)
        if isinstance(value, Mapping) and not key.startswith(_ENV_KWARGS_PREFIX) and leaf_keys.isdisjoint(value):
            entries = flatten(value, key + ".", leaf_keys=leaf_keys)
        else:
            entries = {key: value}
        duplicate_keys = entries.keys() & flat.keys()
        if duplicate_keys:
            raise BadInput(f"{min(duplicate_keys)} is set twice: remove one of the values")
        flat |= entries
    return flat


def normalize_key(key: str) -> str:
    """Lowercases `key` and replaces dashes with underscores, except in the name of an env argument."""
    if key.lower().startswith(_ENV_KWARGS_PREFIX):
        return _ENV_KWARGS_PREFIX + key[len(_ENV_KWARGS_PREFIX) :]
    return key.lower().replace("-", "_")


def to_flat(settings: Settings) -> FlatConfig:
    return flatten(msgspec.to_builtins(settings))


def parse_overrides(arguments: Iterable[str]) -> FlatConfig:
    """Parses `key=value` arguments. A value that is not valid TOML is a string."""
    flat: FlatConfig = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator:
            raise BadInput(f"{argument!r} is not a setting: write key=value, as in seed=2")
        flat |= flatten({key.strip(): _parse_value(text)})
    return flat


def _parse_value(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        return float(text)  # TOML rejects a float without a leading zero, such as .001
    return {"true": True, "false": False}.get(text.lower(), text)


def build_settings(flat: FlatConfig) -> Settings:
    """Builds `Settings`. Each key is validated separately, so that an error can name the key and its value."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *section_names, name = key.split(".", 2)
        converted = value if key.startswith(_ENV_KWARGS_PREFIX) else _convert_value(key, value)
        table = tree
        for section_name in section_names:
            table = table.setdefault(section_name, {})
        table[name] = converted
    return msgspec.convert(tree, Settings)


def _convert_value(key: str, value: Any) -> Any:
    fields = get_fields()
    if key not in fields:
        qualified_key = next((known_key for known_key in fields if known_key.endswith(f".{key}")), key)
        hint = suggest_name(qualified_key, fields, "docs/settings.md lists all settings")
        raise BadInput(f"unknown setting {key}: {hint}")
    if key == "env.wrappers" and isinstance(value, str):  # a shell removes the quotes that a TOML list needs
        value = [item for item in _WRAPPER_SEPARATOR.split(value.removeprefix("[").removesuffix("]")) if item]
    if key == "env.allow_hosts" and isinstance(value, str):
        value = value.strip("[]").replace(",", " ").split()
    try:
        return msgspec.convert(value, fields[key].type, strict=False)
    except msgspec.ValidationError:
        raise BadInput(f"{key}={value!r:.60} is not valid: expected {describe_allowed_values(key)}") from None


def get_description(key: str) -> str:
    metadata = get_args(get_fields()[key].type)[-1]
    return str(metadata.description)


def describe_allowed_values(key: str) -> str:
    return _describe_type(msgspec.inspect.type_info(get_fields()[key].type))


def _describe_type(info: msgspec.inspect.Type) -> str:
    match info:
        case msgspec.inspect.Metadata():
            return _describe_type(info.type)
        case msgspec.inspect.UnionType():
            return " or ".join(map(_describe_type, info.types))
        case msgspec.inspect.LiteralType():
            return " or ".join(map(str, info.values))
        case msgspec.inspect.IntType():
            return f"an integer from {info.ge:,} to {info.le:,}"
        case msgspec.inspect.FloatType(gt=None):
            return f"a float from {info.ge:g} to {info.le:g}"
        case msgspec.inspect.FloatType():
            return f"a float above {info.gt:g}, up to {info.le:g}"
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.VarTupleType(item_type=msgspec.inspect.StrType(pattern=str())):
            return f"a list of up to {info.max_length} host names like cdn.example.com, without a scheme or port"
        case msgspec.inspect.VarTupleType(item_type=msgspec.inspect.StrType()):
            return f"a list of up to {info.max_length} strings"
        case msgspec.inspect.VarTupleType():
            return f"a list like [64,64] of up to {info.max_length} items, each {_describe_type(info.item_type)}"
        case msgspec.inspect.DictType():
            return "a table"
    return "a string"
