"""Summary tables of the parameters and of the group effects."""

import itertools

import numpy as np
import pandas as pd

from ogive.design.design import PANEL_KEY
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.threads import map_parallel, split_range
from ogive.results.captions import describe_scale
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.frames import add_caption
from ogive.results.result import Result
from ogive.results.slopes import sort_horseshoe_slopes
from ogive.results.tails import estimate_parameters
from ogive.text import format_list


def summarise_parameters(result: Result, interval: CredibleInterval) -> pd.DataFrame:
    values, convergence = result.parameter_draws, result.sampled.convergence
    estimates = estimate_parameters(result, interval)
    columns = estimates._asdict() | {"p_positive": (values > 0).mean(axis=1)}
    columns |= interval.compute_rope_columns(values) | convergence._asdict()
    columns["mcse"] = np.where(np.isnan(estimates.sd), np.nan, convergence.mcse)
    caption = " ".join(
        [describe_scale(result), f"Each has its {interval.name}.", *list_design_sentences(result)]
    )
    if heavy_tailed := list(itertools.compress(result.names.all, np.isnan(estimates.sd))):
        caption += (
            f" A mean or sd that does not exist is NaN: use the median of {format_list(heavy_tailed, 4)}."
        )
    if result.baseline_names:
        caption += (
            " The intercept and the baseline's parameters define the log baseline hazard only together."
        )
    table = pd.DataFrame(columns, index=result.names.all)
    if result.record.shrunk:
        table = table.loc[sort_horseshoe_slopes(result, result.names.all)]
        caption += " The slopes that have the horseshoe are in order of size, per sd of their columns."
    return add_caption(table, result.link_scale, caption, interval)


def summarise_group_effects(result: Result, interval: CredibleInterval) -> pd.DataFrame:
    if not result.design.groupings:
        raise OgiveError("The model has no group terms, such as (1 | group).")
    tables = []

    def summarise_effects(effects: Array) -> pd.DataFrame:
        draws = effects.reshape(-1, effects.shape[2])
        lower, upper = interval.compute_bounds(draws)
        columns = {
            "mean": draws.mean(axis=1),
            "sd": draws.std(axis=1, ddof=1),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns | interval.compute_rope_columns(draws))

    for grouping, effects in zip(result.design.groupings, result.sampled.effects, strict=False):
        labels = [grouping.name], grouping.levels, [column.name for column in grouping.columns]
        index = pd.MultiIndex.from_product(labels, names=["grouping", "group", "term"])
        batches = [effects[batch] for batch in split_range(len(effects), 10**6 // effects[0].size)]
        tables.append(pd.concat(map_parallel(summarise_effects, batches)).set_axis(index))
    scales = list(
        dict.fromkeys(result.term_scales[grouping.predictor] for grouping in result.design.groupings)
    )
    units = f"on the {scales[0].name} scale"
    if result.family.main_part_label or not result.family.has_one_predictor:
        units = " or ".join(scale.units for scale in scales)
    caption = (
        f"How each group's coefficient differs from a typical group's, {units}, and its {interval.name}."
    )
    if result.design.absorbed:
        caption += " Absorbed intercepts are not shrunk, and their mean over the rows is zero."
        caption += " Their intervals assume independent rows." * bool(result.sampling_design)
    if result.design.states.get(PANEL_KEY, {}).get("components"):
        caption += " Levels can be compared only within one of the disconnected sets."
    return add_caption(
        pd.concat(tables), "; ".join(dict.fromkeys(scale.name for scale in scales)), caption, interval
    )
