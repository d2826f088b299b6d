"""A table of estimates in plain sentences."""

from collections.abc import Iterator

from ogive.results import meta_analysis
from ogive.results.labelled_table import NO_BENEFIT, LabelledRow, LabelledTable
from ogive.results.sentences.formatter import MEDIANS_NOTE, build_sentence, format_with_interval
from ogive.results.table_rows import OVERALL_LABEL
from ogive.text import DisplayText, escape_controls, format_list


def explain_table(table: LabelledTable) -> DisplayText:
    sentences = []
    for row in table.rows:
        context, subject, interval = _describe_parts(row.parts), table.scale, table.interval.name
        if quantity := meta_analysis.SUBJECTS.get(row.key[0]):
            context, subject = _describe_parts(row.parts[1:]), quantity.format(table.scale)
        if row.key[0] == (meta_analysis.QUANTITY, meta_analysis.NEW_STUDY):
            interval = interval.replace("credible", "prediction")
        interval = "the median; " * row.lacks_mean + interval
        estimate = format_with_interval(row.text, interval, f" {table.unit}".rstrip())
        sentences.append(
            " ".join([build_sentence(context, f"the {subject} is {estimate}"), *_describe_extras(table, row)])
        )
    footer = escape_controls(" ".join(table.footnotes)) + MEDIANS_NOTE * table.is_ratio
    pooled = any(row.key[0] in meta_analysis.SUBJECTS for row in table.rows)
    if footer.startswith("The ") and not pooled:  # a caption has no verb
        footer = footer.replace("The", "Each estimate is the", 1)
    return DisplayText("\n".join([*sentences, footer]))


def _describe_extras(table: LabelledTable, row: LabelledRow) -> Iterator[str]:
    def describe_probability(name: str) -> str:
        return row.extras[name].replace(">", "above ").replace("<", "below ")

    if "p_in_rope" in row.extras:
        region = f"{table.interval.describe_rope()} {table.unit}".rstrip()
        yield f"The probability that it is {region} is {describe_probability('p_in_rope')}."
    if "p_best" in row.extras:
        yield f"The probability that this is the best is {describe_probability('p_best')}."
    if "expected_loss" in row.extras:
        unit = table.extra_headings["expected_loss"].partition(",")[2]
        yield f"Its expected loss is {row.extras['expected_loss']}{unit}."
    if (text := row.extras.get("nnt")) and text != NO_BENEFIT:
        yield f"The number needed to treat is {text.replace('(', f'({table.interval.name} ')}."


def _describe_parts(parts: list[tuple[str, str]]) -> str:
    names = [f"{heading} ({label})" if heading else label for heading, label in parts]
    return "" if names in ([], [OVERALL_LABEL]) else f"for {format_list(names)}"
