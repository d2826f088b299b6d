"""A table of models in a Word document, ruled as journals do: above, below, and under the headings."""

from typing import Any

from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from ogive.publication.layout import TableLayout

MAX_PORTRAIT_MODELS = 3  # with more, intervals would break across lines


def add_table(document: Any, layout: TableLayout) -> None:
    document.core_properties.author = document.core_properties.comments = ""
    style, page, count = document.styles["Normal"], document.sections[0], len(layout.models)
    style.font.name, style.font.size = "Times New Roman", Pt(10)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    page.left_margin = page.right_margin = Inches(1)
    if count > MAX_PORTRAIT_MODELS:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width

    table = document.add_table(0, count + 1)
    table.autofit, text_width = False, page.page_width - Inches(2)
    width = min(Inches(1.9), int(text_width / (count + 1.3)))
    for index, column in enumerate(table.columns):
        column.width = width if index else text_width - count * width

    headings = table.add_row()
    headings._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeated on every page
    for cell, model, scale in zip(headings.cells[1:], layout.models, layout.scales, strict=True):
        cell.paragraphs[0].add_run(model).bold = True
        _centre_paragraph(cell).add_run(f"\n{scale}")
    _add_borders(headings, "top", "bottom")
    is_under_second_heading = False
    for row in layout.rows:
        added = table.add_row()
        label, *cells = added.cells
        label.text = row.label
        label.paragraphs[0].paragraph_format.left_indent = Inches(0.15 * bool(row.heading))
        for cell, content in zip(cells, row.cells, strict=True):
            _centre_paragraph(cell).add_run(str(content).replace("-", "−"))
        _add_borders(
            added, *["top"] * row.has_top_rule, *["bottom"] * (row.is_heading or row is layout.rows[-1])
        )
        # After a page break, these rows would be directly under the repeated first heading.
        is_under_second_heading = row.is_heading or (is_under_second_heading and not row.has_top_rule)
        label.paragraphs[0].paragraph_format.keep_with_next = is_under_second_heading or None
    document.add_paragraph().add_run(" ".join(layout.footnotes)).font.size = Pt(9)


def _centre_paragraph(cell: Any) -> Any:
    cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
    return cell.paragraphs[0]


def _add_borders(row: Any, *sides: str) -> None:
    """python-docx has no call for borders, so they are written as XML."""
    for cell in row.cells if sides else ():
        borders = OxmlElement("w:tcBorders")
        borders.extend(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}) for side in sides)
        cell._tc.get_or_add_tcPr().append(borders)
