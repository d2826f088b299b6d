"""The files of a directory or glob."""

import glob
import os
import re
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ogive.errors import OgiveError
from ogive.output import PathLike, expand_user
from ogive.tables.file import COMPRESSED_SUFFIX
from ogive.text import escape_controls

PARQUET_SUFFIXES = (".parquet", ".pq")
_TABLE = re.compile(rf".*\.(parquet|pq|[ct]sv({COMPRESSED_SUFFIX})?)", re.IGNORECASE)


def list_files(path: PathLike) -> list[Path]:
    """Return the absolute paths in a directory or glob, for any worker. Any other `path` has none."""
    directory, pattern = _split_pattern(path)
    if pattern:
        files = [directory / name for name in glob.glob(pattern, root_dir=directory, recursive=True)]  # noqa: PTH207
    elif os.path.isdir(directory):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        files = [file for file in directory.rglob("*") if _is_table_file(file, directory)]
    else:
        return []
    if not (files := [file for file in files if file.is_file()]):
        raise OgiveError(f"There are no Parquet or CSV files in {escape_controls(path)}.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def parse_partition_keys(file: Path, path: PathLike) -> dict[str, str | None]:
    """Return the columns that directories such as year=2024 give to one of the files."""
    directory, pattern = _split_pattern(path)
    while pattern and "=" in directory.name:
        directory = directory.parent
    pairs = (
        map(unquote, part.split("=", 1)) for part in file.relative_to(directory).parts[:-1] if "=" in part
    )
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def is_included(file: Path, path: PathLike) -> bool:
    """Whether a new file, given by its real path, would from then on be read as part of `path`."""
    directory, pattern = _split_pattern(path)
    if (resolved := Path(os.path.realpath(directory))) not in file.parents:
        return False
    relative = file.relative_to(resolved)
    if "**" in pattern:
        return fnmatch(relative.as_posix(), pattern.replace("**/", "*"))
    if pattern:
        return len(relative.parts) == len(Path(pattern).parts) and relative.match(pattern)
    return _is_table_file(file, resolved)


def _split_pattern(path: PathLike) -> tuple[Path, str]:
    """Return the part that exists or has no wildcard, and the pattern after it, separated by /."""
    absolute = expand_user(path).absolute()
    fixed = takewhile(
        lambda part: os.path.lexists(part) or not set("*?[") & set(part.name),
        [*reversed(absolute.parents), absolute],
    )
    *_, directory = fixed
    return directory, "/".join(absolute.relative_to(directory).parts)


def _is_table_file(file: Path, directory: Path) -> bool:
    is_hidden = any(part[0] in "._" for part in file.relative_to(directory).parts)
    return bool(_TABLE.fullmatch(file.name)) and not is_hidden
