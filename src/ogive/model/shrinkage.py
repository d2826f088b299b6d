"""Which slopes have the horseshoe, and when to recommend it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ogive.design.design import Block, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.model.layout import Layout
from ogive.model.model import Model
from ogive.model.predictors import LOGIT_PSEUDO_SD, list_prior_keys
from ogive.priors import Horseshoe, to_prior
from ogive.terms.horseshoe import HorseshoeTerm, build_scale_block
from ogive.text import format_count, format_list

DEFAULT_NONZERO_COUNT = 5.0  # or half of the slopes, if that is fewer
SLOPE_COUNT_THRESHOLD, MIN_ROWS_PER_SLOPE = 20, 5  # at 5 rows per slope, estimation adds 25% to the error


def find_horseshoe_columns(design: Design, family: Family, priors: Mapping[str, object]) -> dict[int, str]:
    """Return, by column index, the key in `priors` that gives each column the horseshoe."""
    horseshoe_keys = {key for key, prior in priors.items() if isinstance(to_prior(prior), Horseshoe)}
    if not horseshoe_keys:
        return {}
    names, keys_by_column = Layout.from_design(design, family).names, {}
    parameters = set(names.all)
    for k, name in enumerate(names.coefficients, family.coefficient_columns.start):
        column = design.columns[k]
        fallbacks = [
            column.term,
            *list_prior_keys(family, family.predictor_names[column.predictor], "slopes"),
        ]
        keys = [name, *(key for key in fallbacks if key not in parameters)]
        if (
            not (design.is_baseline_column(column) or column.monotonic_part)
            and (key := next((key for key in keys if key in priors), "")) in horseshoe_keys
        ):
            keys_by_column[k] = key
    return keys_by_column


def add_horseshoe(
    model: Model, design: Design, block: Block, keys: dict[int, str], priors: Mapping[str, object]
) -> Model:
    """`model` lacks the columns in `keys`, which `design` and `block` have."""
    used_keys, indices = sorted(set(keys.values())), np.array(list(keys))
    expected_counts = {to_prior(priors[key]).arguments.get("expected") for key in used_keys}
    if len(expected_counts) > 1:
        raise OgiveError(f"{format_list(used_keys)} share one horseshoe, so give them the same expected=.")
    if (expected := expected_counts.pop() or min(DEFAULT_NONZERO_COUNT, len(keys) / 2)) >= len(keys):
        raise OgiveError(f"expected= must be less than the horseshoe's {format_count(len(keys), 'slope')}.")
    row_count, columns = block.weight.sum(), block.matrix[indices]
    means = columns @ block.weight / row_count
    sds = np.sqrt((columns - means[:, None]) ** 2 @ block.weight / max(row_count - 1, 1))
    predictors = [model.predictors[k] for k in design.column_predictors[indices]]
    noise_sd = LOGIT_PSEUDO_SD if model.family.link.ratio_of == "odds" else 1.0
    term = HorseshoeTerm(
        name=format_list(used_keys, max_items=6),
        group_count=len(keys),
        width=1,
        sds=build_scale_block(expected / (len(keys) - expected) * noise_sd / np.sqrt(row_count)),
        first_scale=len(model.names.groups),
        first_effect=model.layout.effect_count,
        design=design,
        indices=indices,
        centres=means * [model.has_prior_at_means(each) for each in predictors],
        units=[each.scale for each in predictors] / np.where(sds > 1e-14 * np.abs(means), sds, 1),
        description=(
            f"horseshoe on standardised columns, with about {expected:g} of {len(keys):,} expected to matter"
        ),
    )
    return replace(model, horseshoe=term)


def rank_shrunk_slopes(model: Model, parameters: np.ndarray) -> list[str]:
    """Return their names, largest standardised mean first, given (parameter, chain, draw) values."""
    if (term := model.horseshoe) is None:
        return []
    indices = term.indices - model.family.coefficient_columns.start
    sizes = np.abs(parameters.mean(axis=(1, 2))[indices]) / term.units
    return [model.names.coefficients[k] for k in indices[np.argsort(-sizes)]]


def list_overfitting_notes(model: Model, is_in_memory: bool) -> list[str]:
    columns = [column for _, prior in model.default_slopes for column in prior.columns if column.parts]
    if len(columns) < SLOPE_COUNT_THRESHOLD or (
        rows := model.summary.moments.count
    ) >= MIN_ROWS_PER_SLOPE * len(columns):
        return []
    # Dummies that adjust other slopes for a factor must not be shrunk, or they would no longer do so.
    dummies = Counter(column.term for column in columns if all(part.level for part in column.parts))
    if len(columns) / 2 < max(dummies.values(), default=0) < len(columns):
        return []
    advice = (
        "If few of them matter, priors={'slopes': 'horseshoe()'} will predict better."
        if is_in_memory and not model.family.link.is_bounded
        else "Remove terms, or give 'slopes' a normal prior of the size that you expect."
    )
    return [
        f"With {format_count(len(columns), 'slope')} for {format_count(rows, 'row')}, the default prior "
        f"lets the fit follow noise. {advice}"
    ]
