"""Variance decompositions: Bayesian R² and the intraclass correlation coefficient."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.families import Distribution, Family
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.estimand import Estimand
from ogive.results.frames import add_caption, add_publication_attrs
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.shifting import shift_to_mean
lazy from ogive.checking.absorbed import compute_absorbed_r2
lazy from ogive.results.matrix_wording import describe_variance_share

ROW_DRAW_BUDGET = 10_000_000  # rows times draws: about a twentieth of a second
MIN_DRAWS = 1000  # the Monte Carlo error of an interval's bounds is then 0.1 sd


@dataclass(frozen=True)
class _VarianceComponents:
    """The mean and variance components over the fitted rows, per draw. Each trial is one observation."""

    predictor: Predictor
    mean: Array
    explained: Array
    explained_without_groups: Array
    residual: Array
    is_empirical: bool  # whether `residual` is computed from the data, as the model's variance is infinite

    @classmethod
    def from_result(cls, result: Result) -> _VarianceComponents:
        result.require_absolute_scale()
        predictor = Predictor.from_result(result).thin_draws(
            max(ROW_DRAW_BUDGET // result.data.row_count, MIN_DRAWS)
        )
        # Centring on a typical prediction avoids cancellation in the sums of squares.
        excerpt = result.sample_block(100)
        centre = float(
            np.mean(
                predictor.average_draws().build_distribution(excerpt).mean[:, 0] / _get_trial_counts(excerpt)
            )
        )
        is_binary = result.family.kind.is_probability and not result.family.kind.by_level

        def sum_block(unmerged: Block) -> Array:
            block = unmerged.merge_duplicates()[0]
            ungrouped, trials = replace(block, groups=[]), _get_trial_counts(block)[:, None]
            weight = block.weight * block.response.trials

            def sum_tile(distribution: Distribution, rows: slice) -> Array:
                w, means = weight[rows], distribution.mean / trials[rows]
                deviation = typical = means - centre
                if block.groups:
                    typical = predictor.build_distribution(ungrouped, rows).mean / trials[rows] - centre
                # One trial's variance does not depend on the correlation between a row's trials.
                variance = np.broadcast_to(
                    means * (1 - means) if is_binary else distribution.compute_variance(), deviation.shape
                )
                y, squares = (
                    distribution.response.value / trials[rows, 0] - centre,
                    w @ (deviation * deviation),
                )
                squared_error = w @ (y * y) - 2 * (w * y) @ deviation + squares
                total_weight = np.full(predictor.draw_count, w.sum())
                return np.array(
                    [
                        total_weight,
                        w @ deviation,
                        squares,
                        w @ typical,
                        w @ typical**2,
                        w @ variance,
                        squared_error,
                    ]
                )

            return predictor.sum_tiles(block, sum_tile)

        total_weight, *totals = result.build_blocks().sum_results(sum_block)
        first, second, typical_first, typical_second, variance, squared_error = (
            total / total_weight for total in totals
        )
        is_empirical = not np.isfinite(variance).all()
        if is_empirical and any(result.family.limits):
            raise OgiveError(
                "The model's variance can be infinite, and censored or truncated data hide theirs."
            )
        explained, typical = np.maximum([second - first**2, typical_second - typical_first**2], 0)
        return cls(
            predictor,
            centre + first,
            explained,
            typical,
            squared_error if is_empirical else variance,
            is_empirical,
        )

    @property
    def caveat(self) -> str:
        return " The residual variance is the data's, as the model's can be infinite." * self.is_empirical


def _get_trial_counts(block: Block) -> Array:
    return np.maximum(block.response.trials, 1)


def _describe_known_errors(result: Result) -> str:
    if result.design.formula.left.error:
        return " The residual variance is the mean of the squared standard errors."
    return result.caveat


def _tabulate_draws(draws: dict[str, Array], name: str, interval: CredibleInterval) -> pd.DataFrame:
    values = np.array(list(draws.values()))
    lower, upper = interval.compute_bounds(values)
    return pd.DataFrame(
        {"mean": values.mean(axis=1), "lower": lower, "upper": upper} | interval.compute_rope_columns(values),
        pd.Index(list(draws), name=name),
    )


def compute_r2(result: Result, interval: CredibleInterval) -> pd.DataFrame:
    """Gelman, Goodrich, Gabry and Vehtari (2019), "R-squared for Bayesian regression models"."""
    if result.family.kind.unordered:
        raise OgiveError("Unordered levels have no variance to explain. Use loo().scores.")
    if result.design.absorbed:
        return _tabulate_absorbed_r2(result, interval)
    variances, kind = _VarianceComponents.from_result(result), result.family.kind
    total = variances.explained + variances.residual
    draws = {"all": variances.explained / total}
    subject = (
        result.format_template("the position among the levels of {outcome}")
        if kind.by_level
        else Estimand.from_result(result).subject
        if result.family.has_baseline_hazard
        else result.outcome
    )
    caption = f"The share of the variance of {subject} that the model explains"
    caption += f", and its {interval.name}."
    if result.design.groupings:
        draws["without groups"] = variances.explained_without_groups / total
        caption += " 'without groups' is the share of the same total that the other terms explain."
    table = add_caption(
        _tabulate_draws(draws, "terms", interval),
        "R²",
        caption + variances.caveat + _describe_known_errors(result),
        interval,
    )
    return add_publication_attrs(table, result, {"terms": {name: ("Terms", name) for name in draws}})


def _tabulate_absorbed_r2(result: Result, interval: CredibleInterval) -> pd.DataFrame:
    draws = compute_absorbed_r2(result)
    subject = "the log of " * result.family.link.is_multiplicative + result.outcome
    caption = (
        f"The share of the variance of {subject} that the model explains, allowing for the degrees of "
        f"freedom of the absorbed intercepts, and its {interval.name}."
    ) + " 'within' is the share of what those intercepts leave." * ("within" in draws)
    table = add_caption(_tabulate_draws(draws, "terms", interval), "R²", caption, interval)
    return add_publication_attrs(table, result, {"terms": {name: ("Terms", name) for name in draws}})


def compute_icc(result: Result, interval: CredibleInterval) -> pd.DataFrame:
    """Return the ICC on the link scale, with a varying slope's variance averaged over the rows.

    Nakagawa, Johnson and Schielzeth (2017), "The coefficient of determination R² and intra-class correlation
    coefficient from generalized linear mixed-effects models revisited and expanded".
    """
    result.require_absolute_scale()
    if result.design.absorbed:
        raise OgiveError("Absorbed intercepts have no sd, so the model has no ICC. Use r2(), or (1 | group).")
    if not result.design.groupings:
        raise OgiveError("The model has no group terms, such as (1 | group), so it has no ICC.")
    family, caveat = result.family, ""
    has_latent_scale = family.kind.is_probability and not (family.auxiliary and family.has_intercept)
    is_supported = (
        family.has_one_predictor
        and not (family.main_part_label or family.link.is_bounded)
        and (has_latent_scale or family.link.is_multiplicative)
    )
    if not (is_supported or family.has_linear_mean) or result.design.groupings[0].predictor:
        raise OgiveError(
            "This model has no one variance within groups on the scale of its group effects, so it has no "
            "ICC. Read the groups' sds in the summary."
        )
    predictor, one_row = Predictor.from_result(result), result.sample_block(100).select_rows(slice(1))
    if (series := result.design.residuals) and series.state["has_sds"]:
        one_row = replace(one_row, series=None)
        caveat = " The variance within groups is the mean of the visits' variances."
    if family.kind.is_probability:
        within = _compute_latent_variance(family)
    elif (
        family.kind.discrete
        or not family.has_one_predictor
        or family.has_log_location
        or result.design.formula.left.error
        or not np.isfinite(
            within := family.compute_link_variance(predictor.build_distribution(one_row))
        ).all()
    ):  # the variance differs between rows, or is infinite under the model
        variances = _VarianceComponents.from_result(result)
        predictor, within, caveat = variances.predictor, variances.residual, variances.caveat
        if family.kind.discrete:
            within = family.compute_link_variance(
                shift_to_mean(predictor.build_distribution(one_row), variances.mean[None])
            )
            caveat += " The variance within groups is the lognormal approximation, at the average count."
        elif family.has_log_location:
            within = np.log1p(within / variances.mean**2)
            caveat += " The variance within groups is the lognormal approximation, at the average outcome."

    def sum_products(block: Block) -> tuple[Array, ...]:
        weight = block.weight * block.response.trials
        return weight.sum(keepdims=True), *((matrix * weight) @ matrix.T for _, matrix in block.groups)

    total_weight, *moments = result.build_blocks().sum_results(sum_products)
    between: dict[str, Array] = {}
    for term, moment in zip(predictor.groups, moments, strict=True):
        if term.grouping.predictor:
            continue
        variance = np.einsum(
            "dik,ij,djk->d", term.covariance_root, moment / total_weight, term.covariance_root
        )
        between[term.grouping.name] = between.get(term.grouping.name, 0) + variance
    with_matrices = {x.name: x for x in result.design.groupings if x.has_matrix and not x.predictor}
    caveat += "".join(describe_variance_share(result.design, x) for x in with_matrices.values())
    total = sum(between.values()) + np.ravel(within)
    caption = (
        "Each grouping's share of the variance that the other terms do not explain, on the "
        f"{result.scales[0].name} scale, and its {interval.name}.{caveat}"
        f"{_describe_known_errors(result)}"
    )
    table = _tabulate_draws(
        {name: component / total for name, component in between.items()}, "grouping", interval
    )
    labels = {
        component.name: ("", result.labeller.format_group_term(component))
        for component in result.design.groupings
    }
    return add_publication_attrs(add_caption(table, "ICC", caption, interval), result, {"grouping": labels})


def _compute_latent_variance(family: Family) -> Array:
    """Return the variance of the distribution whose CDF is the inverse link: π²/3 for logit, 1 for probit."""
    edges = np.linspace(-40, 40, 80_001)
    return np.cov(edges[1:], aweights=np.maximum(np.diff(family.link.apply_inverse(edges)), 0), ddof=0)
