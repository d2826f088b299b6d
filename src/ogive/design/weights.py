"""Keep frequency weights apart from sampling weights, and refuse what a sampling design cannot cover."""

import math

import numpy as np
import pandas as pd

from ogive.design.design import Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.monotonic import Monotonic
from ogive.tables.cases import SURVEY_WEIGHTS_ADVICE, Cases
from ogive.tables.columns import get_column_values
from ogive.tables.sampling import SamplingDesign
from ogive.text import quote_value

MIN_SURVEY_ROWS = 50  # a survey has more respondents, and a published table of counts seldom has more cells
MIN_SURVEY_WEIGHT = 5  # for the median: in a long list of distinct cases, most counts are lower
MIN_CELL_FRACTION = 0.25  # of the combinations of its variables' values that a contingency table holds
MAX_DISTINCT_FRACTION = 0.6  # of the rows: each value of a contingency table's variable recurs in other cells


def check_sampling_options(sampling: SamplingDesign, frequency_weights: str | None, method: str) -> None:
    if frequency_weights is not None and sampling.weights is not None:
        raise OgiveError(
            "Give sampling_weights= or frequency weights (weights=), not both. If a row stands for several "
            "identical members of one cluster, multiply its sampling weight by their number and give "
            "clusters=. Otherwise repeat the row."
        )
    if frequency_weights is not None and sampling.clusters is None:
        raise OgiveError(
            "With strata= and no clusters=, each row is a sampling unit, so it cannot have a frequency "
            "weight. Repeat the rows, or name their clusters."
        )
    if method == "gibbs" and sampling.weights is not None:
        raise OgiveError(
            "method='gibbs' needs a whole number of observations in each row, so it takes no "
            "sampling_weights=. Leave the method out."
        )


def check_sampling_model(design: Design, family: Family, has_horseshoe: bool) -> None:
    if design.pooled_groupings:
        name = quote_value(design.pooled_groupings[0].name)
        raise OgiveError(
            f"A sampling design cannot have the group term for {name}: its sd would need a weight for each "
            "stage of sampling, and its shrunken effects have no design-based interval. Remove the term, and "
            "name the groups, or larger units that hold them, in clusters= (--clusters). For a multilevel "
            "model, leave out sampling_weights=, clusters= and strata=, put the variables behind the weights "
            "in the formula, and post-stratify with means(data=, weights=)."
        )
    if has_horseshoe:
        raise OgiveError(
            "A sampling design cannot have the horseshoe, which would select slopes as if the rows were "
            "independent and equally likely. Use a normal prior, such as priors={'slopes': 'normal(0, 0.5, "
            "autoscale=True)'}."
        )
    if factor := next((x for x in design.formula.factors if isinstance(x, Monotonic)), None):
        raise OgiveError(
            f"A sampling design cannot have {quote_value(factor.label)}: rescaling its draws gives no "
            "design-based interval where the order of the levels binds. For a free effect at each level, "
            f"write {quote_value(factor.unrestricted_source)}."
        )
    if family.is_conditional:
        raise OgiveError(
            "Matched sets cannot have a sampling design: their likelihood is conditional on each set's "
            "number of cases, so a row has no score or weight of its own. If strata() names the strata of a "
            "survey, remove it, and give them as strata= (--strata). Otherwise leave out sampling_weights=, "
            "clusters= and strata=: the conditioning already removes whatever a set's rows share."
        )


def reject_possible_survey_weights(sample: Cases, row_count: int, name: str) -> None:
    """`sample` holds some or all of the `row_count` rows, and `name` is their column of weights."""
    median = float(np.median(sample.weight)) if row_count >= MIN_SURVEY_ROWS else 0
    if median >= MIN_SURVEY_WEIGHT and not _is_contingency_table(sample, row_count, name):
        raise OgiveError(
            f"The weights in {quote_value(name)} could be counts or survey weights: there are {row_count:,} "
            f"rows, with a median weight of {median:,.0f}. If each row stands for that many observations "
            f"that were really made, pass frequency_weights={quote_value(name)} (--frequency-weights) in "
            f"place of weights=.{SURVEY_WEIGHTS_ADVICE}"
        )


def _is_contingency_table(sample: Cases, row_count: int, weight_name: str) -> bool:
    """Whether most combinations of values have the same number of rows, as they do not for respondents.

    That number is above 1 if the table has variables that the model does not use.
    """
    columns = {name: x for name, x in sample.columns.items() if name != weight_name}
    frame = pd.DataFrame({name: get_column_values(x) for name, x in columns.items()})
    level_counts, cell_sizes = frame.nunique().tolist(), frame.value_counts()
    return (
        (cell_sizes == cell_sizes.max()).mean() > 0.5
        and max(level_counts) <= MAX_DISTINCT_FRACTION * len(frame)
        and row_count / cell_sizes.max() / math.prod(level_counts) >= MIN_CELL_FRACTION
    )
