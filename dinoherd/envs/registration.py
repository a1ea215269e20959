"""Registers `dinoherd/Dino-v0` without importing Gymnasium, which would slow down `--help`."""

from types import ModuleType

import wrapt


def register_on_import() -> None:
    """Registers the env when Gymnasium is imported, or immediately if it already is."""
    wrapt.register_post_import_hook(_register_dino, "gymnasium")


def _register_dino(gymnasium: ModuleType) -> None:
    module = "dinoherd.envs.gymnasium_dino"
    gymnasium.register("dinoherd/Dino-v0", f"{module}:DinoEnv", vector_entry_point=f"{module}:DinoVectorEnv")
