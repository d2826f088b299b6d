"""Atomic file output that never overwrites an input, and keeps the existing file if writing fails."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ogive.errors import OgiveError
from ogive.text import escape_controls

PathLike = str | os.PathLike[str]
HTML_SUFFIXES = (".html", ".htm", "")
IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
TABLE_SUFFIXES = (".docx", ".tex", ".html", ".md", ".csv")

_temporary_paths: set[Path] = set()


def expand_user(path: PathLike) -> Path:
    """Expand a leading ~. `Path.expanduser` would raise on a name such as ~draft.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def validate_output_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Return the resolved `path`. It must be writable, not among `inputs`, and in an existing directory."""
    if not isinstance(path, str | os.PathLike):
        raise OgiveError(f"Give the path to write to, not {type(path).__name__}.")
    target = Path(os.path.realpath(expand_user(path)))
    try:
        with suppress(FileNotFoundError):
            target.stat()
    except OSError as error:  # a name that is too long, or a directory without search permission
        raise _create_write_error(path, error) from error
    for source in map(expand_user, inputs):
        if source.exists() and target.exists() and target.samefile(source):
            raise OgiveError(f"{escape_controls(path)} is an input, and would be lost. Choose another name.")
    if not target.parent.is_dir():
        raise OgiveError(f"Cannot write {escape_controls(path)}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise OgiveError(f"Cannot write {escape_controls(path)}: its folder is read-only.")
    if target.exists() and not target.is_file():
        raise OgiveError(f"Cannot write {escape_controls(path)}: it exists, and is not a file.")
    # A rename needs only the directory's permission. The mode is checked, as root always passes `os.access`.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise OgiveError(f"Cannot write {escape_controls(path)}: it is write-protected.")
    return target


def validate_suffix(path: PathLike, suffixes: Sequence[str]) -> str:
    """Return the suffix of `path`, which must be in `suffixes`. Include "" to allow a path without one."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        *others, last = filter(None, suffixes)
        choices = f"{', '.join(others)} or {last}" if others else last
        raise OgiveError(f"{escape_controls(path)} has the wrong extension. End it in {choices}.")
    return suffix


@contextmanager
def write_atomically(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds."""
    target = validate_output_path(path, inputs)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    _temporary_paths.add(temporary_path)
    try:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise _create_write_error(path, error) from error
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)


def remove_temporary_files() -> None:
    """Remove temporary files before `os._exit`, which skips `finally` blocks."""
    for temporary_path in list(_temporary_paths):
        temporary_path.unlink(missing_ok=True)


def _create_write_error(path: PathLike, error: OSError) -> OgiveError:
    return OgiveError(f"Cannot write {escape_controls(path)}: {error.strerror or escape_controls(error)}.")
