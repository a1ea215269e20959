"""Builds the `working_dir` that Ray uploads to the nodes: this package, and the user code that the settings name.

Nothing else in the current directory is uploaded, because it may be large or private.
"""

import ast
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dinoherd.configs import keys, user_code
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.system.process import temporary_directory

MAX_UPLOAD_BYTES = 90 << 20  # Ray's dashboard accepts at most 100 MiB
INPUTS_DIRECTORY = "dinoherd-inputs"
_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_IGNORED_DIRECTORIES = {"__pycache__", "node_modules"}
_WEB_ASSET_SUFFIXES = {
    *(".html", ".htm", ".css", ".js", ".mjs", ".json", ".wasm"),
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"),
    *(".woff", ".woff2", ".ttf"),
    *(".mp3", ".ogg", ".wav"),
}


@contextmanager
def build_working_dir(all_settings: Iterable[Settings], inputs: Mapping[str, Path] = {}) -> Iterator[Path]:
    """Yields a temporary directory. `inputs` maps names under INPUTS_DIRECTORY to files or flat directories."""
    source_by_destination = {path: path for settings in all_settings for path in find_user_files(settings)}
    for name, input_path in inputs.items():
        destination = Path(INPUTS_DIRECTORY, name)
        if input_path.is_dir():
            source_by_destination |= {destination / path.name: path for path in input_path.iterdir() if path.is_file()}
        else:
            source_by_destination[destination] = input_path

    total_bytes = sum(path.stat().st_size for path in source_by_destination.values())
    if total_bytes > MAX_UPLOAD_BYTES:
        raise BadInput(
            f"your code and its files take {total_bytes >> 20} MiB, over the upload limit of"
            f" {MAX_UPLOAD_BYTES >> 20} MiB: put the large files on the nodes, and use absolute paths"
        )

    with temporary_directory() as working_dir:
        package_copy = working_dir / _PACKAGE_DIRECTORY.name
        shutil.copytree(_PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
        for destination, source in source_by_destination.items():
            (working_dir / destination).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, working_dir / destination)
        yield working_dir


def find_user_files(settings: Settings) -> set[Path]:
    """Returns the files under the current directory that `settings` refer to, directly or through modules."""
    user_files = _select_local_files([settings.env.adapter, *settings.env.kwargs.values()])
    for page in _select_local_files([settings.env.page]):
        user_files.add(page)
        user_files |= {path for path in _list_files(page.parent) if path.suffix.lower() in _WEB_ASSET_SUFFIXES}

    references = user_code.list_module_references(keys.to_flat(settings))
    pending_modules = {reference.partition(":")[0] for reference in references}
    while pending_modules:
        for path in _find_module_files(pending_modules.pop()) - user_files:
            user_files.add(path)
            for node in _parse_ast_nodes(path):
                match node:
                    case ast.Import(names=aliases):
                        pending_modules |= {alias.name for alias in aliases}
                    case ast.ImportFrom(module=str(module), level=0):
                        pending_modules.add(module)
                    case ast.Constant(value=str(literal)) if not literal.endswith(".py"):
                        user_files |= _select_local_files([literal])
    return user_files


def _find_module_files(module: str) -> set[Path]:
    """Returns every file of the top-level module or package that contains `module`, if it is the user's."""
    top_level_name = module.partition(".")[0]
    if not top_level_name.isidentifier() or top_level_name == _PACKAGE_DIRECTORY.name:
        return set()
    module_files = _select_local_files([f"{top_level_name}.py"])
    # A directory without Python files is not a package; it only shares its name with an installed one.
    if any(Path(top_level_name).glob("**/*.py")):
        module_files |= _list_files(Path(top_level_name))
    return module_files


def _parse_ast_nodes(path: Path) -> Iterable[ast.AST]:
    if path.suffix != ".py":
        return []
    try:
        return ast.walk(ast.parse(path.read_bytes()))
    except SyntaxError:  # reported when the module is imported
        return []


def _list_files(directory: Path) -> set[Path]:
    files: set[Path] = set()
    for parent, subdirectories, file_names in directory.walk():
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and name not in _IGNORED_DIRECTORIES
        ]
        files |= _select_local_files(str(parent / name) for name in file_names)
    return files


def _select_local_files(values: Iterable[object]) -> set[Path]:
    """Returns the `values` that are relative paths of files under the current directory, excluding hidden ones."""
    paths = [Path(value) for value in values if isinstance(value, str)]
    return {
        path
        for path in paths
        if path.is_file() and not path.is_absolute() and not any(part.startswith(".") for part in path.parts)
    }
