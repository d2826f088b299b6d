"""SVG output with text elements, so that a browser's fonts render the glyphs that Matplotlib's lack.

Matplotlib offers that only through `rcParams`, which all threads share. So this module overrides the two
renderer methods that measure and draw text.
"""

import io
import re
from functools import lru_cache
from typing import Any

from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.textpath import text_to_path

POINTS_PER_INCH = 72  # an SVG's unit
IMAGE_DPI = 150  # for rasterised artists


class _Renderer(RendererSVG):
    def __init__(self, figure: Figure, file: io.StringIO) -> None:
        width, height = POINTS_PER_INCH * figure.get_size_inches()
        no_metadata: Any = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        super().__init__(width, height, file, image_dpi=IMAGE_DPI, metadata=no_metadata)

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
        return _measure_text(s, prop.copy(), ismath)  # a copy, as the key of a cache must not change

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        if ismath:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        attributes = {
            "transform": f"translate({x:.2f} {y:.2f}) rotate({-angle:g})",
            "fill": to_hex(gc.get_rgb()),
            "font-family": f"'{prop.get_name()}', sans-serif",
            "font-size": f"{prop.get_size_in_points():g}",
            "font-weight": str(prop.get_weight()),
            "xml:space": "preserve",
        }
        if s == _replace_missing_glyphs(s, prop):  # all glyphs were measured, so fix the width in any font
            width = self.get_text_width_height_descent(s, prop, False)[0]
            attributes |= {"textLength": f"{width:.2f}", "lengthAdjust": "spacingAndGlyphs"}
        self.writer.element("text", s, attrib=attributes)


@lru_cache(4096)
def _measure_text(text: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
    """Matplotlib caches the size for one renderer, but layout creates a renderer for each measurement."""
    return text_to_path.get_text_width_height_descent(_replace_missing_glyphs(text, prop), prop, ismath)


def _replace_missing_glyphs(text: str, prop: Any) -> str:
    """Replace each character that the font lacks with a wide one, which avoids a missing-glyph warning."""
    font = get_font(findfont(prop))
    return "".join(character if font.get_char_index(ord(character)) else "W" for character in text)


class _Canvas(FigureCanvasSVG):
    def get_renderer(self) -> RendererSVG:
        """Return the renderer that the layout engine uses to measure text."""
        return _Renderer(self.figure, io.StringIO())


def create_svg_figure(**options: Any) -> Figure:
    """Return a figure that `render_svg` can render."""
    return _Canvas(Figure(dpi=POINTS_PER_INCH, **options)).figure


def render_svg(figure: Figure) -> str:
    """Return the SVG text. It is deterministic, as Matplotlib's random ids are replaced by a counter."""
    file, (width, height) = io.StringIO(), figure.get_size_inches()
    renderer: Any = MixedModeRenderer(figure, width, height, IMAGE_DPI, _Renderer(figure, file))
    figure.draw(renderer)
    renderer.finalize()
    ids: dict[str, str] = {}

    def renumber_ids(tag: re.Match[str]) -> str:
        pattern = r'(?:(?<=id=")|(?<=href="#)|(?<=url\(#))[^")]+'
        return re.sub(pattern, lambda match: ids.setdefault(match[0], f"i{len(ids)}"), tag[0])

    return re.sub("<[^>]*>", renumber_ids, file.getvalue())
