"""Checking an env before training."""

import dataclasses
import os
from typing import TYPE_CHECKING

from dinoherd.api.arguments import Overrides, PathLike, resolve_output_file, write_output_file

if TYPE_CHECKING:
    from dinoherd.checking.env_check import EnvCheck


def check(source: PathLike, settings: Overrides = None, *, out: PathLike | None = None) -> EnvCheck:
    """Plays the env of a preset or a config file at random. Raises `BadInput` for whatever `train` would reject.

    For a browser game or an env with an image field, a contact sheet is written to the PNG file `out`.
    """
    from dinoherd.training.request import read_request

    request = read_request(os.fspath(source), settings or {}, None, None)
    output_path = None if out is None else resolve_output_file(out, ".png")

    from dinoherd.checking.env_check import check_env

    result, contact_sheet = check_env(request, draw_sheet=output_path is not None)
    if output_path is None or contact_sheet is None:
        return result
    write_output_file(output_path, contact_sheet)
    return dataclasses.replace(result, contact_sheet=str(output_path))
