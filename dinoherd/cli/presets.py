"""List the presets."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run_command(args: Namespace) -> int:
    from dinoherd.configs import loading

    for name, description in loading.list_presets().items():
        print(f"{name:<12} {description}")
    return 0
