"""Checks of a fit against its data, with a verdict."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from ogive import progress
from ogive.checking import remedies
from ogive.checking.discrepancies import Discrepancies, compute_discrepancies, list_draw_counts
from ogive.checking.group_slopes import run_slope_tests
from ogive.checking.imputation import ONE_TABLE_REMARK, refit_first_table
from ogive.checking.offsets import find_suspect_offsets
from ogive.checking.omitted_terms import BinnedScores, DirectionScores, compute_binned_scores
from ogive.checking.proportionality import run_proportionality_tests
from ogive.checking.replicates import load_all_rows
from ogive.checking.score_statistics import ScoreTest, adjust_p_value, combine_tests, compute_count_p_value
from ogive.checking.survival_curve import run_survival_test
from ogive.checking.time_names import can_check_series, list_time_variables
from ogive.checking.within_between import compare_slopes
from ogive.design.many_levels import describe_matched_sets
from ogive.families.kinds import COUNT
from ogive.numerics import Array
from ogive.results.meta_analysis import suggest_random_effects
from ogive.results.result import Result
from ogive.tables.incomplete import POOLING_ADVICE
from ogive.tables.table_list import TableVersions
from ogive.text import escape_controls, format_list, format_number, format_probability
lazy from ogive.checking.absorbed import adapt_check_messages
lazy from ogive.checking.design_tests import run_curve_tests, run_hazard_change_tests
lazy from ogive.checking.monotonic import run_order_tests
lazy from ogive.checking.serial import run_serial_tests
lazy from ogive.checking.serial_causes import Explanation
lazy from ogive.checking.set_scores import SetResiduals
lazy from ogive.design.series import can_correlate_residuals

FALSE_ALARM_RATE = 0.03  # family-wise; it leaves a margin below the documented 5%
NEAR_MISS_P_VALUE = 0.05  # adjusted p-value that would fail if there were only one check
# More replicates are not needed if every p-value is above the first, which in 250 replicates is three
# standard errors from a near miss, or if a statistic is further than the second from its replicates.
CLEAR_PASS_P_VALUE, CLEAR_FAULT_SDS = 0.1, 6.0
MAX_SUGGESTED_TERMS = 4  # in one remedy; checking again finds any others
MAX_SUGGESTED_P_VALUE = 0.01  # adjusted, for a term after the first in a remedy
SERIAL_TOPIC = "correlation in time"
MIN_SMOOTH_VALUES = 6  # with fewer distinct values, the remedy for a curve is a factor
# A fault distorts the statistics of the checks listed after it, so verdicts are sorted in this order.
_VERDICT_ORDER = (
    "within",
    "correlation",
    "curve",
    "order",
    "slope",
    "zero probability",
    "excess zeros",
    "too few zeros",
    "spread",
    "survival",
)


@dataclass(frozen=True, repr=False)
class Check:
    """Whether data simulated from a fit look like the real data.

    Attributes:
        ok: True if no check found a fault.
        table: By check: the statistic for the data (`observed`) and under the model (`expected`), the
            probability of one as extreme (`p_value`), whether it passed (`ok`), and whether it only just did
            (`near_miss`). A fault that is found without a test has NaN for the first three.
        verdict: Each fault and its remedy, or else any near miss, or that none was found.
    """

    ok: bool
    table: pd.DataFrame
    verdict: str

    @property
    def formatted(self) -> pd.DataFrame:
        """The table as text."""
        text_table = self.table[["observed", "expected"]].map(format_number).replace("nan", "")
        text_table["p_value"] = self.table["p_value"].map(format_probability, na_action="ignore").fillna("")
        statuses = np.select([~self.table["ok"], self.table["near_miss"]], ["FAULT", "near miss"], "ok")
        return text_table.assign(result=statuses).rename(index=escape_controls)

    def __repr__(self) -> str:
        return f"{self.formatted.to_string()}\n\n" * bool(len(self.table)) + self.verdict

    def _repr_html_(self) -> str:
        paragraphs = (f"<p>{escape(line)}</p>" for line in self.verdict.splitlines())
        return self.formatted.to_html() + "".join(paragraphs)


class _CheckRow(NamedTuple):
    name: str
    topic: str
    remedy: str
    observed: float
    expected: float
    p_value: float
    # `p_value`, adjusted for the other tests of its topic if there is one per predictor
    adjusted_p_value: float
    explanation: Explanation | None = None  # of a correlation in time

    @classmethod
    def from_score_test(
        cls, name: str, topic: str, remedy: str, test: ScoreTest, test_count: int = 1
    ) -> _CheckRow:
        return cls(name, topic, remedy, *test, adjust_p_value(test.p_value, test_count))


def run_checks(result: Result) -> Check:
    result.require_posterior("check")
    if result.imputation:
        check = run_checks(refit_first_table(result))
        remark = f" Correlated residuals cannot have impute=. {POOLING_ADVICE}"
        needs_pooling = " ar(" in check.verdict and not isinstance(result.recorded_data.cases, TableVersions)
        needs_pooling = needs_pooling and can_correlate_residuals(result.family)
        return replace(check, verdict=f"{check.verdict}\n{ONE_TABLE_REMARK}{remark * needs_pooling}")
    progress.set_stage("Checking the model")
    if result.sampling_design:
        return _run_design_checks(result)
    templates = result.family.kind.check_messages | result.family.remedies
    set_residuals = SetResiduals.from_result(result) if result.family.is_conditional else None
    scores = [set_residuals.compute_binned_scores()] if set_residuals else compute_binned_scores(result)
    locations = [
        direction_scores for direction_scores in scores if direction_scores.direction.aspect == "location"
    ]
    matched_note = describe_matched_sets(result.design, result.family, result.data.cases, result.record.rows)
    discrepancies, fields = None, {"family": result.family.noun_phrase}
    templates = adapt_check_messages(templates) if result.design.absorbed else templates
    if templates.keys() & _DISCREPANCY_CHECKS:
        for draw_count in list_draw_counts(result.record.rows):
            discrepancies = compute_discrepancies(result, draw_count)
            if _is_conclusive(discrepancies, templates):
                break
        assert discrepancies is not None
        fields |= remedies.suggest_families(result, discrepancies)
        if result.family.kind is COUNT and discrepancies.maximum[0].max() <= 1:
            templates = _select_binary_templates(result, templates, matched_note)
        if advice := suggest_random_effects(result):
            templates |= {"overdispersion": advice.replace("{", "{{").replace("}", "}}")}
    overall_tests = [*_check_survival_curve(result), *_check_calibration(result, locations, templates)]
    overall_tests += _check_within_between(result)
    overall_tests += _check_auxiliaries(result, scores, templates, fields)
    overall_tests += _check_discrepancies(discrepancies, templates, fields) if discrepancies else []
    slope_tests = _check_set_slopes(result, set_residuals) if set_residuals else _check_slopes(result)
    by_predictor = [_check_curves(result, locations), _check_proportionality(result), slope_tests]
    by_predictor += [_check_order(result), _check_serial_correlation(result)]
    tests = [*overall_tests, *itertools.chain(*by_predictor)]
    tests = [test._replace(remedy=remedies.qualify_families(result, test.remedy)) for test in tests]
    tests = [*_list_specification_faults(result, matched_note), *tests]
    threshold = FALSE_ALARM_RATE / max(len(overall_tests) + sum(map(bool, by_predictor)), 1)
    return _build_check(tests, threshold)


def _run_design_checks(result: Result) -> Check:
    names = [name for name in result.predictors if _is_numeric(result, name)]
    calibration, curves = run_curve_tests(result, names)
    remedy = "the fitted values miss a curve or an interaction: add one, or try another link"
    tests = [_CheckRow.from_score_test("calibration", "calibration", remedy, calibration)]
    for name, test in zip(names, curves, strict=True):
        term = remedies.format_curve(
            result, name, "", 0 < len(result.design.profiles[name].values) < MIN_SMOOTH_VALUES
        )
        remedy = f"the model misses a curve in {result.labeller(name)}: try {term}"
        tests.append(_CheckRow.from_score_test(f"curve in {name}", "curves", remedy, test, len(names)))
    tests += _check_proportionality(result) + _check_serial_correlation(result)
    threshold = FALSE_ALARM_RATE / len({test.topic for test in tests})
    check = _build_check([*_list_specification_faults(result, None), *tests], threshold)
    remark = (
        "These tests are design-based. They omit the outcome's spread and shape, which matter for "
        "predicting new outcomes, but not for the intervals of the coefficients."
    )
    return replace(check, verdict=f"{check.verdict}\n{remark}")


def _build_check(tests: list[_CheckRow], threshold: float) -> Check:
    rows = {test.name: (test.observed, test.expected, test.p_value) for test in tests}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["observed", "expected", "p_value"])
    adjusted = np.array([test.adjusted_p_value for test in tests])
    table["ok"] = adjusted >= threshold
    table["near_miss"] = table["ok"] & (adjusted < NEAR_MISS_P_VALUE)

    topics = format_list(dict.fromkeys(test.topic for test in tests))
    tests.sort(key=lambda test: [not test.name.startswith(cause) for cause in _VERDICT_ORDER])
    if faults := [test for test in tests if test.adjusted_p_value < threshold]:
        lines = _describe_faults([test for test in tests if test in faults or _is_hidden_cause(test, faults)])
    elif near_misses := [test for test in tests if test.adjusted_p_value < NEAR_MISS_P_VALUE]:
        lines = ["There is no clear fault, but not a clean pass. A right model has a near miss now and then."]
        lines += [
            f"A near miss (p_value {format_probability(test.p_value)}) suggests that {test.remedy}."
            for test in near_misses
        ]
    elif not tests:
        lines = ["There is nothing to test: the model has no term that the data could contradict."]
    else:
        lines = [f"No fault found: the data look like the model's own simulations in {topics}."]
    return Check(not faults, table, "\n".join(map(escape_controls, lines)))


def _is_hidden_cause(test: _CheckRow, faults: list[_CheckRow]) -> bool:
    """Whether `test` is a near miss for a correlation in time, which explains a curve among the `faults`."""
    if test.adjusted_p_value >= NEAR_MISS_P_VALUE or not (test.explanation and test.explanation.is_serial):
        return False
    return any(fault.name in _list_rejected_curves(test.explanation) for fault in faults)


def _list_rejected_curves(explanation: Explanation) -> list[str]:
    return [f"curve in {term.name}" for term in explanation.rejected if term.kind == "curve"]


def _describe_faults(faults: list[_CheckRow]) -> list[str]:
    symptoms, names = [], {test.name for test in faults}
    if any(test.topic == "specification" for test in faults):
        symptoms = [test.name for test in faults if test.topic != "specification"]
    elif serial := next((test for test in faults if test.topic == SERIAL_TOPIC), None):
        symptoms = _list_serial_symptoms(serial, faults)
    elif any(test.name.startswith("slope of") for test in faults):  # a change of family would only hide it
        symptoms = [test.name for test in faults if test.topic not in ("group slopes", "curves")]
    elif "survival curve" in names:
        symptoms = [test.name for test in faults if test.topic in ("tails", "skew", "extremes")]
    elif "spread" in names:  # an extreme is still reported, as a bound on the outcome also changes the spread
        symptoms = [test.name for test in faults if test.topic in ("tails", "skew")]
    if "excess zeros" in names:  # they inflate a fitted variance
        faults = [test for test in faults if test.name != "underdispersion"]
    lines = [remedies.format_sentence(test.remedy) for test in faults if test.name not in symptoms]
    if symptoms:
        lines.append(
            f"That may also be why it fails on {format_list(symptoms)}, so mend it first and check again."
        )
    return lines


def _list_serial_symptoms(serial: _CheckRow, faults: list[_CheckRow]) -> list[str]:
    """A correlation in time imitates most other faults, and a missed curve or slope imitates it."""
    causes = [test for test in faults if test.topic in ("group slopes", "curves")]
    if explanation := serial.explanation:
        causes = [test for test in causes if test.name not in _list_rejected_curves(explanation)]
        prefixes = tuple(
            f"{kind} {'in' if kind == 'curve' else 'of'} {name}" for kind, name, _ in explanation.terms
        )
        if not explanation.is_serial and any(test.name.startswith(prefixes) for test in causes):
            return [test.name for test in faults if test not in causes]
    return [test.name for test in faults if test not in (serial, *causes)]


# Maps a check to its topic, its field of `Discrepancies`, and the tails tested (1 is upper, -1 is lower).
_DISCREPANCY_CHECKS = {
    "overdispersion": ("dispersion", "dispersion", [1]),
    "underdispersion": ("dispersion", "dispersion", [-1]),
    "excess zeros": ("zeros", "zeros", [1]),
    "too few zeros": ("zeros", "zeros", [-1]),
    "heavy tails": ("tails", "kurtosis", [1]),
    "skew": ("skew", "skew", [1, -1]),
    "maximum": ("extremes", "maximum", [1, -1]),
    "minimum": ("extremes", "minimum", [1, -1]),
}


def _test_discrepancies(
    discrepancies: Discrepancies, templates: dict[str, str]
) -> Iterator[tuple[str, Array, float]]:
    """Yield the name, the (source, draw) statistic and the p-value of each check that applies."""
    for name, (topic, attribute, sides) in _DISCREPANCY_CHECKS.items():
        statistic = getattr(discrepancies, attribute)
        # If the observed extreme is censored, the statistic is imputed and varies between draws.
        if name not in templates or (topic == "extremes" and np.ptp(np.quantile(statistic[0], [0.25, 0.75]))):
            continue
        if topic == "zeros":
            p_value = compute_count_p_value(statistic[0], statistic[1], discrepancies.zero_variance, sides[0])
        else:
            p_value = min(len(sides) * min(_compute_tail_fraction(*(side * statistic)) for side in sides), 1)
        yield name, statistic, p_value


def _is_conclusive(discrepancies: Discrepancies, templates: dict[str, str]) -> bool:
    tests = _test_discrepancies(discrepancies, templates)
    gaps = [statistic[0] - statistic[1] for _, statistic, p_value in tests if p_value < CLEAR_PASS_P_VALUE]
    return not gaps or any(abs(gap.mean()) > CLEAR_FAULT_SDS * gap.std() for gap in gaps)


def _check_discrepancies(
    discrepancies: Discrepancies, templates: dict[str, str], fields: dict[str, str]
) -> Iterator[_CheckRow]:
    for name, statistic, p_value in _test_discrepancies(discrepancies, templates):
        topic = _DISCREPANCY_CHECKS[name][0]
        # A few extreme replicates would dominate the mean of a maximum.
        centres = np.median(statistic, axis=1) if topic == "extremes" else statistic.mean(axis=1)
        observed, expected = (format_number(value).removesuffix(".0") for value in centres)
        remedy = templates[name].format(observed=observed, expected=expected, **fields)
        yield _CheckRow(name, topic, remedy, centres[0], centres[1], p_value, p_value)


def _compute_tail_fraction(observed: Array, replicated: Array) -> float:
    return float(np.mean(replicated >= observed - 1e-9 * np.abs(observed)))


def _check_survival_curve(result: Result) -> Iterator[_CheckRow]:
    if test := run_survival_test(result):
        remedy = (
            f"the fitted curve of {result.outcome} departs from the Kaplan-Meier curve, so do not trust its "
            "survival probabilities: see plot_survival(), and try family='cox', whose hazard can take "
            "any shape"
        )
        yield _CheckRow.from_score_test("survival curve", "the survival curve", remedy, test)


def _select_binary_templates(
    result: Result, templates: dict[str, str], matched_note: str | None
) -> dict[str, str]:
    """Return the templates for counts that are all 0 or 1, which no overdispersed family fits better."""
    excluded = ("overdispersion", "underdispersion", "too few zeros", "maximum")
    selected = {name: template for name, template in templates.items() if name not in excluded}
    if matched_note is not None:
        return selected
    remedy = "the outcome is only 0 or 1, so a model of counts misstates its variance: use family='bernoulli'"
    if result.design.formula.offsets:
        remedy = (
            "the outcome is only 0 or 1. If each row's exposure ends at its event, as with survival times, "
            "the slopes are valid as they are. Otherwise use the bernoulli family with link='cloglog'"
        )
    else:
        remedy += ", whose effects(scale='ratio') gives risk ratios"
    return selected | {"too few zeros": remedy}


def _list_specification_faults(result: Result, matched_note: str | None) -> Iterator[_CheckRow]:
    """Yield faults that the fit's notes also report. They have no row if absent, and always fail."""
    if matched_note:
        remedy = matched_note.removesuffix(".")
        yield _CheckRow("matched sets", "specification", remedy, np.nan, np.nan, np.nan, 0)
    for suspect in find_suspect_offsets(result):
        if suspect.is_fault:
            offset, test = suspect
            name = f"offset({offset.expression.label})" + f" for {offset.parameter}" * bool(offset.parameter)
            expected = 0 if test.prefers_log else np.nan
            yield _CheckRow(
                name,
                "specification",
                suspect.format_advice(),
                test.fraction,
                expected,
                test.offset_p_value,
                0,
            )


def _check_within_between(result: Result) -> Iterator[_CheckRow]:
    block = load_all_rows(result) if result.design.groupings and not result.family.is_conditional else None
    if block and (comparison := compare_slopes(result, block)):
        remedy = comparison.format_advice(result)
        yield _CheckRow.from_score_test("within and between groups", "group slopes", remedy, comparison.test)


def _check_calibration(
    result: Result, locations: list[DirectionScores], templates: dict[str, str]
) -> Iterator[_CheckRow]:
    if template := templates.get("calibration"):
        remedy = template.format(other_link="try another link, or " * (len(result.family.links) > 1))
        test = combine_tests([_test_curve(location.by_fitted_value) for location in locations])
        yield _CheckRow.from_score_test("calibration", "calibration", remedy, test)


def _test_curve(scores: BinnedScores, min_degree: int = 2) -> ScoreTest:
    """A quadratic has the most power against a simple curve, and all the contrasts cover any other."""
    quadratic, general = scores.test_contrasts(min_degree, 2), scores.test_contrasts(min_degree)
    return combine_tests([quadratic, general] if len(scores.centres) > 3 else [general])


def _is_numeric(result: Result, name: str) -> bool:
    profile = result.design.profiles[name]
    return profile.levels is None and not profile.two_valued


def _find_linear_variables(result: Result) -> set[str]:
    """Return the variables that the main formula has linearly or as a basis, not only in I(x**2) or x:z."""
    terms, bases = result.design.formula.right_sides[""].terms, result.design.bases
    factors = (term[0] for term in terms if len(term) == 1 and len(term[0].variables) == 1)
    return {x.variables[0] for x in factors if x.label == x.variables[0] or x.label in bases}


def _has_few_values(scores: BinnedScores) -> bool:
    return len(scores.centres) < MIN_SMOOTH_VALUES


def _check_curves(result: Result, locations: list[DirectionScores]) -> list[_CheckRow]:
    names, tests = [name for name in result.compared_predictors if _is_numeric(result, name)], []
    linear_variables = _find_linear_variables(result)
    for name in names:
        min_degree, remedy = 2 if name in linear_variables else 1, ""
        test = combine_tests([_test_curve(location.by_predictor[name], min_degree) for location in locations])
        if test.p_value < NEAR_MISS_P_VALUE:  # no other remedy is shown, and each takes a pass over the terms
            term = remedies.format_curve(result, name, "", _has_few_values(locations[0].by_predictor[name]))
            remedy = f"the model misses a curve in {result.labeller(name)}: try {term}"
        tests.append(_CheckRow.from_score_test(f"curve in {name}", "curves", remedy, test, len(names)))
    return tests


def _check_order(result: Result) -> list[_CheckRow]:
    if result.family.is_conditional or not any(x.is_average_step for x in result.design.columns):
        return []
    tests, rows = run_order_tests(result), []
    for factor, test in tests.items():
        remedy = (
            f"the effect of {result.labeller.format_factor(factor)} both rises and falls, so its order does "
            f"not fit: replace {factor.label} with {factor.unrestricted_source}"
        )
        name = f"order of {factor.parts[0].label}"
        rows.append(_CheckRow.from_score_test(name, "monotonic effects", remedy, test, len(tests)))
    return rows


def _check_proportionality(result: Result) -> list[_CheckRow]:
    tests, rows = (
        (run_hazard_change_tests if result.sampling_design else run_proportionality_tests)(result),
        [],
    )
    for (name, index), (test, trend) in tests.items():
        cause = f" ({result.cause_labels[result.family.causes[index]]})" if result.family.causes else ""
        change = "rises" if trend > 0 else "falls" if trend else "changes"
        remedy = (
            f"the hazard ratio of {result.labeller(name)}{cause} {change} with time, so its estimate is "
            f"only an average: {remedies.format_time_remedy(result, name)}"
        )
        label = f"proportional hazards in {name}{cause}"
        rows.append(_CheckRow.from_score_test(label, "proportional hazards", remedy, test, len(tests)))
    return rows


def _check_serial_correlation(result: Result) -> list[_CheckRow]:
    if not can_check_series(result.family) or not (block := load_all_rows(result)):
        return []
    findings = run_serial_tests(result, block, list_time_variables(result, is_exhaustive=True))
    return [
        _CheckRow(name, SERIAL_TOPIC, remedy, *test, adjust_p_value(test.p_value, len(findings)), explanation)
        for name, test, remedy, explanation in findings
    ]


def _check_auxiliaries(
    result: Result, scores: list[DirectionScores], templates: dict[str, str], fields: dict[str, str]
) -> Iterator[_CheckRow]:
    """Yield one test for each aspect but the location, over all the predictors and the fitted value."""
    for aspect in "spread", "zero probability":
        if not (
            directions := [
                direction_scores for direction_scores in scores if direction_scores.direction.aspect == aspect
            ]
        ):
            continue
        parameter = directions[0].direction.parameter
        candidates = {name: _test_predictor(result, name, directions) for name in result.predictors}
        by_fitted = combine_tests(
            [direction_scores.by_fitted_value.test_contrasts(1, 1) for direction_scores in directions]
        )
        # With one predictor and no groups, the fitted value adds nothing.
        fitted_tests = [by_fitted] * (len(candidates) != 1 or bool(result.design.groupings))
        test = combine_tests([*fitted_tests, *(test for test, _ in candidates.values())])
        ranked = sorted(candidates, key=lambda name: (candidates[name][0].p_value, -candidates[name][0][0]))
        p_values = {name: adjust_p_value(candidates[name][0].p_value, len(ranked)) for name in ranked}
        names = [name for name in ranked if p_values[name] < MAX_SUGGESTED_P_VALUE][:MAX_SUGGESTED_TERMS]
        names = names or [name for name in ranked[:1] if candidates[name][0].p_value < NEAR_MISS_P_VALUE]
        formula = remedies.suggest_formula(result, parameter, [candidates[name][1] for name in names])
        fitted_scores = directions[0].by_fitted_value
        trend = fitted_scores.moments.mean @ np.arange(len(fitted_scores.centres))
        other_family = fields.get("for_rising_spread" if trend > 0 else "for_any_spread", "")
        remedy = templates[aspect].format(
            where=format_list(map(result.labeller, names)) if names else "the fitted mean",
            formula=formula,
            other_family=other_family,
            over_time=", so hazards and survival times are not proportional"
            * bool(result.design.formula.left.event),
        )
        yield _CheckRow.from_score_test(aspect, aspect, remedy, test)


def _test_predictor(result: Result, name: str, directions: list[DirectionScores]) -> tuple[ScoreTest, str]:
    """Return the test for a predictor in an auxiliary parameter, and the term that it calls for."""
    scores, term = (
        [component.by_predictor[name] for component in directions],
        remedies.format_term(result, name),
    )
    if not _is_numeric(result, name):
        return combine_tests([component.test_contrasts(1) for component in scores]), term
    parameter = directions[0].direction.parameter
    trend = combine_tests([component.test_contrasts(1, 1) for component in scores])
    curve = combine_tests([_test_curve(component) for component in scores])
    if curve.p_value < min(trend.p_value, NEAR_MISS_P_VALUE) or remedies.is_in_formula(
        result, name, parameter
    ):
        term = remedies.format_curve(result, name, parameter, _has_few_values(scores[0]))
    return combine_tests([trend, curve]), term


def _check_set_slopes(result: Result, residuals: SetResiduals) -> list[_CheckRow]:
    score_tests, tests = residuals.test_common_slopes(), []
    sets = ":".join(factor.source for factor in result.design.formula.strata)
    for name, test in score_tests.items():
        remedy = (
            f"the odds ratio of {result.labeller(name)} differs between the sets: try "
            f"(0 + {remedies.format_term(result, name)} | {sets}), or an interaction with a matching variable"
        )
        label = f"slope of {name} by set"
        tests.append(_CheckRow.from_score_test(label, "group slopes", remedy, test, len(score_tests)))
    return tests


def _check_slopes(result: Result) -> list[_CheckRow]:
    score_tests, tests = run_slope_tests(result), []
    for (name, k), test in score_tests.items():
        grouping = result.design.groupings[k]
        remedy = (
            f"the slope of {result.labeller(name)} differs between groups of "
            f"{result.labeller(grouping.name)}, but that group slope is missing: try "
            f"{remedies.format_group_term(result, name, grouping)}"
        )
        if grouping.is_absorbed:
            by = ":".join(factor.source for factor in grouping.by)
            remedy = (
                f"the slope of {result.labeller(name)} differs between levels of "
                f"{result.labeller(grouping.name)}, so the interval of its average is too narrow: add "
                f"(0 + {remedies.format_term(result, name)} | {by})"
            ) + ", or give clusters= (--clusters)" * (not result.design.samples_absorbed)
        label = f"slope of {name} by {grouping.name}"
        tests.append(_CheckRow.from_score_test(label, "group slopes", remedy, test, len(score_tests)))
    return tests
