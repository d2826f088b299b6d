"""The marginal likelihood of a model, and the Bayes factor between two."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ogive.checking.comparison import require_same_rows
from ogive.checking.outcome_scale import compute_log_jacobian, describe_scale, find_common_variable
from ogive.design.design import Block
from ogive.errors import OgiveError, emit_warning
from ogive.inference.marginal_likelihood import Integrator
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.prior_scaling import get_scalable_priors, list_default_priors, scale_priors
from ogive.model.summary import DataSummary
from ogive.numerics.partitions import Partitions
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.text import DisplayText, escape_controls, format_list, format_number

WIDTH_FACTORS = {"halved": 0.5, "as fitted": 1.0, "doubled": 2.0}
MIN_INTEGRATION_DRAWS = 4000  # with fewer, the error itself would be too noisy to report
MAX_RELIABLE_ERROR = 0.2  # above this, a few draws dominate the estimate and the error is understated
# Kass and Raftery (1995), "Bayes factors".
STRENGTH_LABELS = {150: "very strong", 20: "strong", 3: "positive"}


@dataclass(frozen=True, repr=False)
class Evidence:
    """A marginal likelihood or a Bayes factor. It prints what it means.

    Attributes:
        log: Its natural log.
        se: The Monte Carlo error of that log.
        by_width: `log` and `se` with the priors' widths `halved`, `as fitted` and `doubled`.
        verdict: What it means, in sentences.
        notes: Any reason not to trust it.
    """

    log: float
    se: float
    by_width: pd.DataFrame
    verdict: str
    notes: list[str]

    @classmethod
    def _from_table(cls, by_width: pd.DataFrame, lines: list[str]) -> Evidence:
        notes = []
        if noisy := list(by_width.index[~(by_width["se"] < MAX_RELIABLE_ERROR)]):
            notes.append(
                f"With the priors {format_list(noisy)}, the Monte Carlo error is too large to trust, and the "
                "true error may be larger still. Fit with more draws, or compare by leave-one-out."
            )
        emit_warning(notes)
        log, se = by_width.loc["as fitted"].tolist()
        return cls(log, se, by_width, "\n".join(lines), notes)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.notes])

    def _repr_html_(self) -> str:
        return DisplayText(repr(self))._repr_html_()


def compute_evidence(result: Result) -> Evidence:
    rebuilt = RebuiltModel.from_result(result, "This fit")
    table = rebuilt.estimate_by_width(get_scalable_priors(rebuilt.model))
    kind = "probability" if result.family.kind.discrete else "probability density"
    halved, fitted, doubled = table.to_numpy()
    if not result.names.all:
        line = f"Log marginal likelihood: {fitted[0]:,.2f}. With no parameters, it is the log-likelihood."
        return Evidence._from_table(table, [line])
    lines = [
        f"Log marginal likelihood: {_format_with_error(*fitted)}.",
        f"It is the natural log of the {kind} of {escape_controls(result.format_template('{outcome}'))} in "
        "these rows, averaged over the priors. Higher is better, among models of the same rows.",
        f"With the width of every prior halved it is {halved[0]:,.2f}, and doubled {doubled[0]:,.2f}.",
    ]
    return Evidence._from_table(
        table, lines + _list_prior_remarks([rebuilt.model], get_scalable_priors(rebuilt.model))
    )


def compute_bayes_factor(first: Result, second: Result) -> Evidence:
    fits = (
        RebuiltModel.from_result(first, "The first fit"),
        RebuiltModel.from_result(second, "The second fit"),
    )
    variable = find_common_variable([first, second])
    require_same_rows("The two fits", first, second, variable)
    log_jacobian = 0.0
    if variable:
        weight = np.concatenate(fits[0].blocks.collect(lambda block: block.weight))
        log_ratios = compute_log_jacobian(first, variable) - compute_log_jacobian(second, variable)
        log_jacobian = float(weight @ log_ratios)
    first_priors, second_priors = (get_scalable_priors(fit.model) for fit in fits)
    differing = [
        name for name in first_priors | second_priors if first_priors.get(name) != second_priors.get(name)
    ]
    varied = differing or list(first_priors)
    numerator, denominator = (fit.estimate_by_width(varied) for fit in fits)
    table = (numerator - denominator).assign(se=np.hypot(numerator["se"], denominator["se"]))
    table["log"] += log_jacobian
    halved, fitted, doubled = table["log"]
    subject = (
        f"the priors that differ ({format_list(differing)})"
        if differing
        else "every prior, as none with a width differs,"
    )
    lines = [
        f"First model: {_format_title(first)}",
        f"Second model: {_format_title(second)}",
        f"Bayes factor for the first over the second: {_format_ratio(fitted)}. "
        f"Its natural log is {_format_with_error(*table.loc['as fitted'])}.",
        f"The data are {_format_ratio(abs(fitted))} times as probable under the "
        f"{'first model as under the second' if fitted > 0 else 'second model as under the first'}, "
        f"averaged over each one's priors: {_describe_strength(fitted)}.",
    ]
    if variable:
        lines.append(describe_scale(variable))
    if varied:
        lines.append(
            f"With the width of {subject} halved, the Bayes factor is {_format_ratio(halved)}, and doubled "
            f"{_format_ratio(doubled)}."
        )
    if len({_describe_strength(log) for log in table["log"]}) > 1:
        lines.append(
            f"So the verdict depends on the priors: {_describe_strength(halved)} when they are halved, and "
            f"{_describe_strength(doubled)} when doubled."
        )
    return Evidence._from_table(table, lines + _list_prior_remarks([fit.model for fit in fits], varied))


@dataclass(frozen=True)
class RebuiltModel:
    """A fit's model, with the priors that it used."""

    result: Result
    blocks: Partitions[Block]
    summary: DataSummary
    model: Model

    @classmethod
    def from_result(cls, result: Result, subject: str) -> RebuiltModel:
        result.require_posterior("The evidence")
        result.require_exact_posterior("The evidence", "Use test_terms(), or ogive.compare for two models.")
        if result.imputation:
            raise OgiveError(
                f"{subject} has imputed values, so its marginal likelihood would also measure how well the "
                "imputation model and its priors predict the predictors. Use the credible intervals, or "
                "compare fits that have impute=True with compare()."
            )
        if result.design.absorbed:
            raise OgiveError(
                f"{subject} has absorbed intercepts, whose flat prior has an arbitrary height, so it has no "
                "marginal likelihood. Compare such models with loo."
            )
        if result.record.shrunk:
            raise OgiveError(
                f"{subject} has the horseshoe, whose posterior has too many modes for its marginal "
                "likelihood to be estimated well. Compare such models with loo."
            )
        blocks = result.build_blocks()
        model, summary = result.rebuild_model(blocks)
        if flat := [name for name, prior in model.choices.assigned.items() if not prior.is_proper]:
            raise OgiveError(
                f"{subject} has a flat prior on {format_list(flat)}, so it has no marginal likelihood: a "
                "flat prior's height is arbitrary. Give a proper one, such as normal(0, 1)."
            )
        return cls(result, blocks, summary, model)

    def estimate_by_width(self, varied: Collection[str]) -> pd.DataFrame:
        result, model = self.result, self.model
        # The derived seed includes a draw, so that the errors of two fits with one seed are independent.
        rng = np.random.default_rng(result.derive_seed())
        factors = [
            1.0,
            *(x for x in WIDTH_FACTORS.values() if x != 1 and set(varied) & set(get_scalable_priors(model))),
        ]
        integrator = Integrator(self.blocks, self.summary, max(result.draw_count, MIN_INTEGRATION_DRAWS), rng)
        integral = integrator.integrate_models(
            model, [scale_priors(model, varied, factor) for factor in factors[1:]]
        )
        by_factor = dict(zip(factors, integral.estimates, strict=True))
        rows = [by_factor.get(factor, by_factor[1]) for factor in WIDTH_FACTORS.values()]
        table = pd.DataFrame(rows, pd.Index(list(WIDTH_FACTORS), name="priors"))
        table["log"] += self._compute_full_log_likelihood(integral.point) - integral.log_likelihood
        return table

    def _compute_full_log_likelihood(self, point: Parameters) -> float:
        """Return the log-likelihood at `point`, including the constants that the kernels drop."""
        values, effects = self.model.report_draws(point)
        sampled = replace(self.result.sampled, parameters=values[:, None], effects=effects)
        predictor = replace(Predictor.from_result(replace(self.result, sampled=sampled)), residuals=None)
        return float(self.blocks.sum_results(predictor.compute_log_likelihood)[0])


def _list_prior_remarks(models: list[Model], varied: Collection[str]) -> list[str]:
    lines = []
    if names := {name: None for model in models for name in list_default_priors(model) if name in varied}:
        lines.append(
            f"Default priors were used for {format_list(names, max_items=4)}. They are wide, and may take "
            "their "
            "scale from the data. For a test, give priors that say what size you expect."
        )
    if widened := {key: None for model in models for key in model.choices.widths}:
        lines.append(
            f"The default priors on {format_list(widened, max_items=4)} were widened because the data "
            "contradict "
            "them. They were fitted to the data, which flatters the evidence."
        )
    return lines


def _format_title(result: Result) -> str:
    return f"{escape_controls(result.design.formula.text)} ({result.family.title.lower()})"


def _format_with_error(log: float, se: float) -> str:
    error = "unknown" if math.isinf(se) else "below 0.001" if se < 0.001 else f"{se:.3f}"
    return f"{log:,.2f} (Monte Carlo error {error})"


def _format_ratio(log: float) -> str:
    """Format exp(`log`), even where it would overflow."""
    return format_number(math.exp(log)) if abs(log) < 700 else f"1e{log / math.log(10):+.0f}"


def _describe_strength(log: float) -> str:
    for threshold, label in STRENGTH_LABELS.items():
        if abs(log) >= math.log(threshold):
            return f"{label} evidence for the {'first' if log > 0 else 'second'}"
    return "hardly any evidence either way"
