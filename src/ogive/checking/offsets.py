"""Detection of offsets that appear to be an exposure without the log transform."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from ogive.checking.remedies import format_sentence
from ogive.design.design import Block, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.expression import Expression, Variable
from ogive.numerics import Array
from ogive.numerics.newton import QuadraticExpansion, maximize_by_newton
from ogive.numerics.partitions import Partitions
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.tables.sampling import SamplingUnits
from ogive.text import escape_controls, format_number
lazy from ogive.checking.directions import Direction
lazy from ogive.checking.linearised import build_typical_predictor

MAX_PLAUSIBLE_LOG = 40.0  # its exponential exceeds any population, time or sum of money
MAX_P_VALUE = 0.001  # one-sided, for the coefficient of log(offset) - offset
MAX_LOG_P_VALUE = 0.05  # against the log; lenient, as it only suppresses a note on an integer offset
MIN_FRACTION = 0.5  # above this coefficient, the data are closer to log(offset) than to the offset
EXCERPT_ROWS = 20_000  # enough events for the test at an event rate of 1%
NEWTON_TOLERANCE = 0.5  # in squared standard errors; the last step is taken too
_LOG_NAME = re.compile(r"(?<![a-z])(log|ln|Log|Ln|LOG|LN)|[a-z](Log|log\b)")


class PositiveOffset(NamedTuple):
    """An offset that is positive in every row, and whose label does not indicate a logarithm."""

    predictor_index: int
    parameter: str
    expression: Expression
    minimum: float
    maximum: float
    is_integer: bool

    @property
    def is_implausible(self) -> bool:
        return self.maximum > MAX_PLAUSIBLE_LOG

    @property
    def is_count(self) -> bool:
        """False for a column of only 0 and 1, which may be a dummy with a known coefficient."""
        return self.is_integer and self.maximum > 1 and isinstance(self.expression, Variable)

    def format_advice(self, prefers_log: bool = False) -> str:
        """Return a sentence without its capital or its full stop."""
        source, suffix = self.expression.source, f" for {self.parameter}" * bool(self.parameter)
        range_clause = f"is from {format_number(self.minimum)} to {format_number(self.maximum)}"
        evidence = "fits the data much worse than its log" if prefers_log else range_clause
        return escape_controls(
            f"an offset is added on the log scale, and offset({source}){suffix} {evidence}: if it is an "
            f"exposure, such as a time or a population, write offset(log({source}))"
        )


class LogTest(NamedTuple):
    """The coefficient of log(offset) - offset, which is 0 if the offset is right and 1 if its log is."""

    fraction: float = np.nan
    offset_p_value: float = np.nan  # one-sided, against 0
    log_p_value: float = np.nan  # one-sided, against 1

    @property
    def prefers_log(self) -> bool:
        return self.fraction > MIN_FRACTION and self.offset_p_value < MAX_P_VALUE

    @property
    def prefers_offset(self) -> bool:
        return self.fraction < MIN_FRACTION and self.log_p_value < MAX_LOG_P_VALUE


class SuspectOffset(NamedTuple):
    offset: PositiveOffset
    test: LogTest  # all NaN if no test was made

    @property
    def is_fault(self) -> bool:
        """If False, the offset is an integer column that the data cannot distinguish from its log."""
        return self.offset.is_implausible or self.test.prefers_log

    def format_advice(self) -> str:
        return self.offset.format_advice(self.test.prefers_log)


def _list_positive_offsets(
    design: Design, family: Family, rows: Partitions[Cases]
) -> Iterator[PositiveOffset]:
    for index, (parameter, side) in enumerate(zip(design.predictor_names, design.right_sides, strict=True)):
        if index == 0 and family.link_name not in ("log", "cloglog"):
            continue
        for expression in side.offsets:
            if _LOG_NAME.search(expression.label):
                continue

            def summarise_offset(
                cases: Cases, expression: Expression = expression, index: int = index
            ) -> Array:
                values = expression.evaluate_numbers(cases, design.states)
                if index == 0 and family.zero_exposure_is_empty and not family.levels:
                    values = values[
                        (values != 0) | (design.formula.outcome.evaluate_numbers(cases, design.states) > 0)
                    ]
                return np.array([(-values).max(initial=-np.inf), values.max(initial=0), (values % 1).any()])

            negated_minimum, maximum, has_fraction = np.max(rows.collect(summarise_offset), axis=0)
            if -np.inf < negated_minimum < 0:
                yield PositiveOffset(
                    index, parameter, expression, -negated_minimum, maximum, not has_fraction
                )


@contextmanager
def explain_errors_by_offsets(design: Design, family: Family, rows: Partitions[Cases]) -> Iterator[None]:
    """Prefix an `OgiveError` with any implausibly large offset, which causes many unrelated errors."""
    try:
        yield
    except OgiveError as error:
        for offset in _list_positive_offsets(design, family, rows):
            if offset.is_implausible:
                raise OgiveError(
                    f"{format_sentence(offset.format_advice())} The fit failed: {error}"
                ) from None
        raise


def find_suspect_offsets(result: Result) -> Iterator[SuspectOffset]:
    for offset in _list_positive_offsets(result.design, result.family, result.data.cases):
        is_testable = offset.minimum < offset.maximum and not offset.is_implausible
        suspect = SuspectOffset(offset, _run_log_test(result, offset) if is_testable else LogTest())
        if suspect.is_fault or (offset.is_count and not suspect.test.prefers_offset):
            yield suspect


def _run_log_test(result: Result, offset: PositiveOffset) -> LogTest:
    """Refit one predictor without group effects, and with a coefficient for log(offset) - offset."""
    index = offset.predictor_index
    [block] = (
        result.build_blocks().collect(lambda x: x)
        if result.sampling_design
        else [result.sample_block(EXCERPT_ROWS)]
    )
    assert block.cases is not None
    values = offset.expression.evaluate_numbers(block.cases, result.design.states)
    units = block.cases.units and block.cases.units[values > 0]
    block, values = block.select_rows(np.flatnonzero(values > 0)), values[values > 0]
    distribution = build_typical_predictor(Predictor.from_result(result)).build_distribution(
        replace(block, groups=[])
    )
    fitted_columns = block.matrix[[column.predictor == index for column in result.design.all_columns]]
    columns = np.vstack([fitted_columns, np.log(values) - values])
    direction = Direction("location", lambda distribution, step: distribution.shift_predictor(index, step))

    def differentiate(changes: Array) -> tuple[Array, Array, Array]:
        shifted_distribution = distribution.shift_predictor(index, (changes @ columns)[:, None])
        log_likelihood = shifted_distribution.compute_log_likelihood()
        score, curvature = direction.compute_derivatives(shifted_distribution, log_likelihood)
        return log_likelihood[:, 0], score[:, 0], curvature[:, 0]

    def build_quadratic(changes: Array) -> QuadraticExpansion:
        value, score, curvature = (block.weight * row_values for row_values in differentiate(changes))
        return QuadraticExpansion(value.sum(), columns @ score, (columns * curvature.clip(0)) @ columns.T)

    with np.errstate(all="ignore"):  # a step that overflows is halved
        peak = maximize_by_newton(build_quadratic, np.zeros(len(columns)), NEWTON_TOLERANCE)
        if peak is None:
            return LogTest()
        sensitivity = peak.covariance_root.T @ peak.covariance_root[:, -1]
        influence = differentiate(peak.target)[1] * (sensitivity @ columns)
        fraction = float(peak.target[-1])
        p_values = (
            _compute_robust_p_value(x, influence, sensitivity[-1], block, units)
            for x in (fraction, 1 - fraction)
        )
        return LogTest(fraction, *p_values)


def _compute_robust_p_value(
    estimate: float, influence: Array, model_variance: float, block: Block, units: SamplingUnits | None
) -> float:
    """Return the largest of the p-values for independent rows, for each grouping, and for any `units`."""
    variances = [(max(float(block.weight @ influence**2), model_variance), float(block.weight.sum()))]
    for labels, _ in block.groups:
        sums = np.bincount(labels.codes, block.weight * influence)
        variances.append((float(sums @ sums), len(sums)))
    if units:
        deviations = units.compute_deviations(influence[:, None], block.weight)
        variances.append(
            (float(np.vdot(deviations, deviations)), len(deviations) - len(units.stratum_sizes) + 1)
        )
    return float(np.max([stdtr(count - 1, -estimate / np.sqrt(variance)) for variance, count in variances]))
