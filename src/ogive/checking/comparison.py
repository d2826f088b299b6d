"""Compare models by their cross-validated predictive accuracy."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
lazy from scipy.optimize import minimize

from ogive.checking.censoring import get_outcome_range
from ogive.checking.cross_validation import CrossValidation
from ogive.checking.folds import DEFAULT_FOLD_COUNT, Folds
from ogive.checking.loo import Loo
from ogive.checking.outcome_scale import (
    compute_log_jacobian,
    describe_scale,
    find_common_variable,
    transform_variable,
)
from ogive.checking.score_intervals import compute_standard_error
from ogive.checking.validation import Validation
from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.results.data import get_row_keys
from ogive.results.fingerprint import hash_rows
from ogive.results.result import Result
from ogive.text import escape_controls, escape_surrogates, format_list, quote_value

MIN_ELPD_DIFFERENCE = 4.0  # a smaller elpd difference is unimportant, and has an unreliable standard error
LIMIT_COLUMNS = ["interval_lower", "interval_upper", "lower", "upper"]


class Comparison(pd.DataFrame):
    """A table of models, best first, that prints with its `verdict`."""

    @property
    def verdict(self) -> str:
        """The comparison in a sentence."""
        return str(self.attrs["caption"])

    def __repr__(self) -> str:
        return f"{pd.DataFrame(self).rename(index=escape_controls).round(2)!r}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{pd.DataFrame(self).round(2).to_html()}<p>{escape(self.verdict)}</p>"


def compare_models(
    results: Mapping[str, Result], refits: int | None, folds: int | None, by: str | None, seed: int
) -> Comparison:
    if len(results) < 2:
        raise OgiveError("compare needs at least two fits.")
    designs = [each.sampling_design.columns if each.sampling_design else {} for each in results.values()]
    if any(design != designs[0] for design in designs):
        raise OgiveError(
            "The fits do not compare: give each the same sampling_weights=, clusters= and strata=."
        )
    if (is_refitted := folds is not None or by is not None or bool(designs[0])) and refits is not None:
        raise OgiveError(
            "refits= belongs to leave-one-out. With folds=, by= or a sampling design, every fold is refitted."
        )
    (first, *others), variable = results, find_common_variable(list(results.values()))
    for other in others:
        pair = f"{quote_value(first)} and {quote_value(other)}"
        require_same_rows(pair, results[first], results[other], variable)
    jacobians = {name: compute_log_jacobian(result, variable) for name, result in results.items() if variable}
    validations: dict[str, Validation] = {}
    if is_refitted:
        split = Folds.from_options(results[first], DEFAULT_FOLD_COUNT if folds is None else folds, by, seed)
        validations |= {name: CrossValidation._from_folds(result, split) for name, result in results.items()}
    else:
        validations |= {name: Loo._from_result(result, refits) for name, result in results.items()}
    rows = validations[first]._rows
    weight, clusters = rows.observations.weight, rows.clusters
    log_densities = {
        name: each._log_density + (rows.expand_rows(jacobians[name]) if variable else 0)
        for name, each in validations.items()
    }
    names = sorted(results, key=lambda name: -weight @ log_densities[name])
    pointwise = np.array([log_densities[name] for name in names])
    table = Comparison(
        {"elpd": pointwise @ weight}, index=pd.Index(map(escape_surrogates, names), name="model")
    )
    table["se"] = [compute_standard_error(row, weight, clusters) for row in pointwise]
    if loo_results := [each for name in names if isinstance(each := validations[name], Loo)]:
        table["p_eff"] = [each.p_eff for each in loo_results]
    table["elpd_diff"] = (pointwise - pointwise[0]) @ weight
    table["se_diff"] = [compute_standard_error(row - pointwise[0], weight, clusters) for row in pointwise]
    table["weight"] = _compute_stacking_weights(pointwise, weight)
    difference, error, best, second = (
        -table["elpd_diff"].iloc[1],
        table["se_diff"].iloc[1],
        *map(quote_value, names[:2]),
    )
    evidence = f"{abs(difference):,.1f} in elpd (log probability), with a standard error of {error:,.1f}"
    if impossible := [quote_value(name) for name in table.index[~np.isfinite(table["elpd"])]]:
        verdict = f"Some held-out outcomes are impossible under {format_list(impossible)}."
    elif difference > max(2 * error, MIN_ELPD_DIFFERENCE):
        units = "groups" if by is not None or "clusters" in designs[0] else "sets" if rows.sets else "rows"
        verdict = f"{best} predicts new {units} better than {second}, by {evidence}."
    else:
        verdict = f"The data do not tell {best} from {second}: they differ by {evidence}."
    if is_refitted:
        verdict += f" The elpd is from {split.title}."
    if variable:
        verdict += f" {describe_scale(variable)}"
    if unreliable_models := [quote_value(name) for name in names if validations[name].notes]:
        verdict += f" Some rows' estimates are unreliable for {format_list(unreliable_models, max_items=5)}."
    table.attrs["caption"] = verdict
    return table


def _collect_observations(
    result: Result, other: Result, shared: set[str], variable: str | None
) -> pd.DataFrame:
    """Return the values that must equal those of `other` in each row for the densities to be comparable."""
    saved_keys = result.data.row_keys

    def describe_block(block: Block) -> pd.DataFrame:
        assert block.cases is not None
        cases, response = block.cases, block.response
        position = get_row_keys(cases, saved_keys)
        columns: dict[str, Any] = {"weight": block.weight, "trials": response.trials, "position": position}
        columns |= dict(zip(["interval_lower", "interval_upper"], get_outcome_range(response), strict=True))
        columns["lower"] = response.lower_bound if len(response.lower_bound) else -np.inf
        columns["upper"] = response.upper_bound if len(response.upper_bound) else np.inf
        outcome = response.value
        if variable:
            outcome = cases.to_numbers(cases.columns[variable], variable)
            limits = {name: np.broadcast_to(columns[name], len(outcome)) for name in LIMIT_COLUMNS}
            columns |= {
                name: _convert_limits(x, block, result, other, variable) for name, x in limits.items()
            }
        columns["has_mass"] = (response.value == 0) & bool(result.family.main_part_label)
        labels = cases.index.to_numpy()  # equal labels can have different unused categories
        return pd.DataFrame(columns | {"values": hash_rows(cases, shared), "y": outcome}, labels)

    return pd.concat(result.build_blocks().collect(describe_block))


def _convert_limits(limits: Array, block: Block, result: Result, other: Result, variable: str) -> Array:
    """Return censoring or truncation `limits` on a scale that both fits share, or NaN if none is known."""
    assert block.cases is not None
    outcome, other_outcome = result.design.formula.outcome, other.design.formula.outcome
    if outcome == other_outcome or other_outcome.label == variable:
        return limits
    if outcome.label == variable:
        converted = np.real(transform_variable(other, block.cases, variable, limits))
    else:
        values = block.cases.to_numbers(block.cases.columns[variable], variable)
        converted = np.where(limits == block.response.value, values, np.nan)
    return np.where(np.isfinite(limits), converted, limits)


def _get_set_sizes(result: Result) -> list[np.ndarray]:
    return (
        result.build_blocks().collect(lambda block: block.sets.sizes) if result.family.is_conditional else []
    )


def require_same_rows(pair: str, first: Result, second: Result, variable: str | None) -> None:
    """`variable` is the result of `find_common_variable`."""
    formulas, families = (first.design.formula, second.design.formula), (first.family, second.family)
    if not np.array_equal(_get_set_sizes(first), _get_set_sizes(second)):
        raise OgiveError(
            f"{pair} do not compare: a model of matched sets gives probabilities within those sets, so both "
            "need the same strata() and the same rows."
        )
    if (len(families[0].causes) or 1) != (len(families[1].causes) or 1):
        raise OgiveError(
            f"{pair} do not compare: a model of competing risks also predicts the cause of each event, so "
            "both need the same causes."
        )
    shared_columns = set(list_variables(formulas[0].list_inputs())).intersection(
        list_variables(formulas[1].list_inputs())
    )
    a = _collect_observations(first, second, shared_columns, variable)
    b = _collect_observations(second, first, shared_columns, variable)
    row_columns = ["weight", "position", "values"]
    if not a[row_columns].equals(b[row_columns]):
        raise OgiveError(
            f"{pair} were fitted to different rows ({a['weight'].sum():,.0f} and {b['weight'].sum():,.0f}), "
            "or to rows in another order or with other labels, so they do not compare. Fit both to "
            "the same rows: name the columns that have missing values in complete= (--complete)."
        )
    if families[0].kind.discrete != families[1].kind.discrete:
        raise OgiveError(
            f"{pair} do not compare: one gives probabilities of whole numbers and the other a density, "
            f"as their families are {families[0].name} and {families[1].name}."
        )
    # Levels are coded by position, so two fits may code the same outcome differently.
    is_equal = np.allclose(a["y"], b["y"], 1e-9, 0)
    if any(family.levels for family in families):
        is_equal = np.array_equal(a["y"].factorize()[0], b["y"].factorize()[0])
    if not is_equal or (all(formula.trials for formula in formulas) and not a["trials"].equals(b["trials"])):
        raise OgiveError(
            f"{pair} model different outcomes "
            f"({format_list(quote_value(formula.outcome.label) for formula in formulas)}), trials or rows, "
            "so they do not compare. Both need the same column as their outcome. A continuous one may be "
            "transformed in the formula, as in log(y)."
        )
    if any(any(family.limits) for family in families) and not np.allclose(
        a[LIMIT_COLUMNS], b[LIMIT_COLUMNS], 1e-9, 0
    ):
        raise OgiveError(
            f"{pair} do not compare: their outcomes are censored or truncated differently, so they give the "
            "probabilities of different things."
        )
    if not families[0].kind.discrete and not a["has_mass"].equals(b["has_mass"]):
        raise OgiveError(f"{pair} do not compare: one gives a zero a probability, and the other a density.")


def _compute_stacking_weights(pointwise: Array, weight: Array) -> Array:
    """Yao and others (2018), "Using stacking to average Bayesian predictive distributions"."""
    densities, model_count = np.exp(pointwise - pointwise.max(axis=0)), len(pointwise)

    def compute_loss(logits: Array) -> tuple[float, Array]:
        model_weights = softmax(logits)
        mixture = model_weights @ densities + 1e-300
        return -weight @ np.log(mixture), -model_weights * (densities @ (weight / mixture) - weight.sum())

    return softmax(
        minimize(compute_loss, np.zeros(model_count), jac=True, method="L-BFGS-B", options={"ftol": 1e-14}).x
    )
