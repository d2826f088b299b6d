"""A file on disk or on standard input, as decompressed bytes."""

import io
import mmap
import os
import re
import sys
import zipfile
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from ogive.errors import OgiveError
from ogive.output import expand_user
from ogive.tables.table import translate_errors
from ogive.text import escape_controls, format_list

COMPRESSED_SUFFIX = r"\.(gz|bz2|xz|zst|zip)"
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "lzma": rb"\xfd7zXZ",
    "zstd": rb"\(\xb5/\xfd|[P-_]\*M\x18",  # a frame, or the skippable frame that pzstd writes first
}


@dataclass(frozen=True)
class File:
    """Bytes that can be read repeatedly. `content` holds them only if they were decompressed or piped."""

    name: str
    path: Path | None
    content: bytes | None = field(default=None, repr=False)

    @classmethod
    def from_path(cls, location: str | os.PathLike) -> File:
        with translate_errors(name := os.fsdecode(location), "a file"):
            if location == "-":
                return cls("standard input", None, sys.stdin.buffer.read())._decompress()
            if not (path := expand_user(name).absolute()).exists():
                raise OgiveError(f"There is no file '{escape_controls(name)}'.")
            file = cls(path.name, path) if path.is_file() else cls(path.name, None, path.read_bytes())
        with translate_errors(file.name, "a file"):
            return file._decompress()

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.path and self.content is None else io.BytesIO(self.content or b"")

    def map_bytes(self) -> bytes | mmap.mmap:
        """Return all the bytes, without a copy."""
        with translate_errors(self.name, "a file"), self.open() as stream:
            if not stream.read(1):
                raise OgiveError(f"{escape_controls(self.name)} is empty.")
            return self.content or mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def _decompress(self) -> File:
        with self.open() as stream:
            prefix = stream.read(10)
            for codec, signature in _SIGNATURES.items():
                if re.match(signature, prefix):
                    module = import_module(f"compression.{codec}")
                    return File(self.name, self.path, module.decompress(prefix + stream.read()))
            if not prefix.startswith(b"PK\x03\x04"):
                return self
            archive = zipfile.ZipFile(stream)
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # it is a workbook
                return self
            members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
            if len(members) != 1:
                raise OgiveError(
                    f"{escape_controls(self.name)} holds {format_list(members)}. Extract the one to read."
                )
            return File(f"{self.name}/{members[0]}", self.path, archive.read(members[0]))
