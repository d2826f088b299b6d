"""Models, or their means and effects, side by side as a table for a paper."""

from dataclasses import dataclass

from ogive.output import TABLE_SUFFIXES, PathLike, validate_suffix, write_atomically
from ogive.publication import formats
from ogive.publication.layout import TableLayout


@dataclass(frozen=True, repr=False)
class ModelTable:
    """A table for a paper, from [`table`][ogive.table]. It prints, and shows in a notebook."""

    layout: TableLayout
    inputs: tuple[str, ...]  # the fits' input paths, which `save` must not overwrite

    def __repr__(self) -> str:
        return formats.render_text(self.layout)

    def _repr_html_(self) -> str:
        return formats.render_html(self.layout, whole_page=False)

    def save(self, path: PathLike) -> None:
        """Write a `.docx`, `.tex`, `.html`, `.md` or `.csv` file. The first two need the `paper` extra."""
        with write_atomically(path, self.inputs) as temporary_path:
            content = formats.RENDERERS_BY_SUFFIX[validate_suffix(path, TABLE_SUFFIXES)](self.layout)
            temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
