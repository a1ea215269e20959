"""The entry point of `python -m dinoherd`."""

from dinoherd.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
