"""The check for correlation in time, with the term that it calls for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.checking import remedies
from ogive.checking.omitted_terms import thin_for_scores
from ogive.checking.score_statistics import ScoreTest, combine_tests
from ogive.checking.serial_causes import Explanation, OmittedTerm, explain_correlation
from ogive.checking.serial_tests import (
    CellScores,
    GroupStatistic,
    LagStatistic,
    RowScores,
    ScoreSums,
    Statistic,
    sum_statistics,
)
from ogive.checking.timelines import MIN_PAIR_COUNT, MIN_SHARED_TIMES, Series, Timeline, find_timelines
from ogive.design.design import Block
from ogive.design.series import MAX_VISIT_COUNT, SeriesDesign
from ogive.formula.formula import list_variables
from ogive.formula.structures import MAX_AR_ORDER
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.settings import get_numeric_values
from ogive.tables.columns import get_column_values

MAX_ADVISED_P_VALUE = 0.05  # no remedy is shown above it, and finding one takes some time
MAX_CURVE_CANDIDATES = 20  # predictors in which a curve is tried as the cause of a correlation
MIN_SHARED_GAIN = (
    1.0  # in log likelihood. It is low, as a latent ar() includes independent effects of the times
)
MIN_GROUP_COUNT = 5  # series, for a group term to be advised without evidence of its own
MIN_SERIES_PER_VISIT = 5  # for an unstructured covariance to be well estimated
# A note needs all of these. The first two are a z of 4.3, and a smaller correlation than the third widens
# a trend's interval by under a quarter.
MAX_NOTE_P_VALUE, MIN_NOTE_GAIN, MIN_NOTE_CORRELATION = 1e-5, 9.0, 0.2
MIN_SCREENING_Z = 3.0  # at the posterior mean, where fitted effects lower it
NOTE_DRAW_COUNT, MAX_NOTE_ROWS = 64, 3000  # in that many rows, `MIN_NOTE_CORRELATION` has a z of 11


class SerialFinding(NamedTuple):
    name: str
    test: ScoreTest
    remedy: str = ""
    explanation: Explanation | None = None


def run_serial_tests(result: Result, block: Block, names: list[str]) -> list[SerialFinding]:
    """`block` holds all the fitted rows, and `names` are the model's variables that may be times."""
    checks = _list_checks(result, block, names, is_exhaustive=True)
    return _run_checks(checks, thin_for_scores(result), block) if checks else []


def list_serial_notes(result: Result, block: Block, names: list[str]) -> list[str]:
    """Return a note if the evidence is overwhelming. Most fits are cleared at their posterior mean."""
    block = _select_note_rows(block, names[0])
    if not (checks := _list_checks(result, block, names, is_exhaustive=False)):
        return []
    predictor, suspects = Predictor.from_result(result), []
    screens = sum_statistics(predictor.average_draws(), block, [check.statistics[0] for check in checks])
    for k, check in enumerate(checks):
        products, variance, _, correlation = max(
            (x.by_statistic[k][:, 0] for x in screens), key=lambda x: x[0]
        )
        if correlation > MIN_NOTE_CORRELATION and products > MIN_SCREENING_Z * np.sqrt(abs(variance)):
            suspects.append(check)
    findings = _run_checks(suspects, predictor.thin_draws(NOTE_DRAW_COUNT), block) if suspects else []
    return [
        remedies.format_sentence(remedy)
        for _, test, remedy, explanation in sorted(findings, key=lambda finding: finding.test.p_value)[:1]
        if test.p_value < MAX_NOTE_P_VALUE and explanation and explanation.min_serial_gain > MIN_NOTE_GAIN
    ]


def _select_note_rows(block: Block, time: str) -> Block:
    """Of a long table, return the first groups or else the first times, so that neighbours stay together."""
    assert block.cases is not None
    if len(block.weight) <= MAX_NOTE_ROWS:
        return block
    groups = (labels for labels, _ in block.groups)
    finest = max(groups, key=lambda labels: len(labels.names), default=None)
    keys = finest.codes if finest else get_column_values(block.cases.columns[time])
    rows = np.flatnonzero(keys <= np.partition(keys, MAX_NOTE_ROWS)[MAX_NOTE_ROWS])
    return replace(block.select_rows(rows), cases=block.cases.select_rows(rows))


def _list_checks(result: Result, block: Block, names: list[str], is_exhaustive: bool) -> list[_Check]:
    design, checks = result.design, list[_Check]()
    terms = [design.residuals, *(grouping.series for grouping in design.groupings if not grouping.predictor)]
    if not (term := next(filter(None, terms), None)):
        checks += [
            _OmittedCheck(result, block, x) for x in find_timelines(result, block, names, is_exhaustive)
        ]
    elif is_exhaustive and not result.sampling_design:
        timeline = Timeline.from_term(term, design, block)
        checks.append(_LeftoverCheck(result, block, timeline, term))
        shared = replace(timeline, series=Series.from_row_count(len(block.weight)))
        if term.spec.by and shared.has_repeats and len(shared.cell_times) >= MIN_SHARED_TIMES:
            checks.append(_OmittedCheck(result, block, shared))
    return [check for check in checks if check.statistics]


def _run_checks(checks: list[_Check], predictor: Predictor, block: Block) -> list[SerialFinding]:
    statistics, findings, start = [statistic for check in checks for statistic in check.statistics], [], 0
    by_direction = sum_statistics(predictor, block, statistics)
    for check in checks:
        own, start = slice(start, start + len(check.statistics)), start + len(check.statistics)
        tests = [
            list(map(_run_test, check.statistics, x.by_statistic[own], strict=True)) for x in by_direction
        ]
        finding = SerialFinding(check.name, combine_tests([test for each in tests for test in each]))
        if finding.test.p_value < MAX_ADVISED_P_VALUE:
            best = int(np.argmin([min(test.p_value for test in each) for each in tests]))
            sums = by_direction[best]._replace(by_statistic=by_direction[best].by_statistic[own])
            finding = check.add_remedy(finding, tests[best], sums, predictor)
        findings.append(finding)
    return findings


def _run_test(statistic: Statistic, sums: np.ndarray) -> ScoreTest:
    return statistic.run_test(sums)


@dataclass(frozen=True)
class _Check(ABC):
    """The tests along one timeline, which share a row of the table."""

    result: Result
    block: Block
    timeline: Timeline

    @property
    def name(self) -> str:
        series = self.timeline.series.source
        return f"correlation in {self.timeline.name}" + f" by {series}" * bool(series)

    @property
    def _subject(self) -> str:
        series = self.timeline.series.source
        return self.result.labeller(self.timeline.name) + f" within {series}" * bool(series)

    @cached_property
    @abstractmethod
    def statistics(self) -> list[Statistic]:
        """It is empty if there is nothing to test."""

    @abstractmethod
    def add_remedy(
        self, finding: SerialFinding, tests: list[ScoreTest], sums: ScoreSums, predictor: Predictor
    ) -> SerialFinding: ...

    def _build_cells(self, term_index: int | None) -> CellScores:
        if term_index is None:
            return CellScores(self.timeline, self.block.weight)
        codes = self.block.groups[term_index][0].codes[self.timeline.cell_rows]
        return CellScores(self.timeline, self.block.weight, (term_index, codes))

    def _format_autoregression(self, *options: str) -> str:
        series = self.timeline.series.source
        return f"ar({', '.join([self.timeline.source, *[f'gr={series}'] * bool(series), *options])})"


@dataclass(frozen=True)
class _OmittedCheck(_Check):
    """For a timeline that the model has no autoregression along."""

    @cached_property
    def _cell_term(self) -> int | None:
        """The index of a group term with an intercept for each cell."""
        variables = self.timeline.variables | self.timeline.series.variables
        for index, grouping in enumerate(self.result.design.groupings):
            is_intercept = not (grouping.predictor or grouping.structure or grouping.columns[0].parts)
            if is_intercept and set(list_variables(grouping.by)) == variables:
                return index if len(grouping.levels) == len(self.timeline.cell_times) else None
        return None

    @cached_property
    def _cells(self) -> CellScores:
        return self._build_cells(self._cell_term)

    @cached_property
    def statistics(self) -> list[Statistic]:
        timeline, design, weight = self.timeline, self.result.design, self.block.weight
        if timeline.has_repeats and not design.levels.keys().isdisjoint(
            [timeline.name, f"C({timeline.name})"]
        ):
            return []
        if self._cell_term is not None and design.groupings[self._cell_term].is_absorbed:
            return []  # a flat prior allows any correlation between the intercepts
        # A sampling design allows any correlation within a cluster.
        if units := self.block.cases and self.block.cases.units:
            lag = LagStatistic(self._cells, clusters=units.clusters[timeline.cell_rows])
            return [lag] * (
                not timeline.has_repeats and 2 * len(lag.find_pairs(1)) > len(timeline.find_pairs())
            )
        # A variance whose true value is zero is overestimated, which biases the statistic downwards.
        lag = LagStatistic(self._cells, has_negative_tail=not (design.effect_shapes or timeline.has_repeats))
        if self._cell_term is not None or (timeline.series.has_intercepts and not timeline.has_repeats):
            return [lag]
        return [
            lag,
            GroupStatistic(timeline.cell_codes if timeline.has_repeats else timeline.series.codes, weight),
        ]

    def add_remedy(
        self, finding: SerialFinding, tests: list[ScoreTest], sums: ScoreSums, predictor: Predictor
    ) -> SerialFinding:
        rows = RowScores(sums.scores[:, None], sums.information[:, None], predictor.average_draws())
        scores, information = self._cells.compute_scores(rows)
        explanation = explain_correlation(
            self.timeline, scores[:, 0], information[:, 0], self._list_candidates()
        )
        correlation, width = float(sums.by_statistic[0][3].mean()), "narrow"
        if self.timeline.has_repeats and self._cell_term is None:
            fault = f"rows with the same {self._subject} have correlated residuals"
        else:
            values = "residuals" if self._cell_term is None else "group effects"
            fault = f"{values} at adjacent values of {self._subject} have a correlation of {correlation:.2f}"
            width = "wide" if correlation < 0 and not explanation.terms else width
        if explanation.is_curve:
            name = explanation.terms[0].name
            remedy = f"{fault}, as the model misses a curve in {self.result.labeller(name)}"
            remedy += f": try {self._format_curve(name)}"
        else:
            remedy = f"{fault}, so the intervals may be too {width}: {self._format_advice(explanation)}"
            if not isinstance(self.result.data.cases, InMemoryPartition):
                remedy += ", with the table in memory"
        return finding._replace(remedy=remedy, explanation=explanation)

    def _list_candidates(self) -> list[OmittedTerm]:
        timeline, design, cases = self.timeline, self.result.design, self.block.cases
        times, series = timeline.cell_times, timeline.cell_series
        terms = [OmittedTerm("intercept", "", np.ones(len(times)))] * (not timeline.series.has_intercepts)
        if timeline.series.source and len(timeline.find_pairs(2)) and timeline.axis.unit != "level":
            centres = np.bincount(series, times) / np.bincount(series)
            terms.append(OmittedTerm("slope", timeline.name, times - centres[series]))
        if not self._cells.is_centred and timeline.axis.unit != "level":
            terms.append(OmittedTerm("curve", timeline.name, times))
            terms += [OmittedTerm("season", *season) for season in timeline.list_seasons()]
        if cases is None or timeline.has_repeats:
            return terms
        profiles = (
            (name, design.profiles[name]) for name in self.result.predictors if name not in timeline.variables
        )
        names = [name for name, profile in profiles if not (profile.levels or profile.two_valued)]
        return terms + [
            OmittedTerm("curve", name, get_numeric_values(design, cases, name)[timeline.cell_rows])
            for name in names[:MAX_CURVE_CANDIDATES]
        ]

    def _format_curve(self, name: str) -> str:
        if name in self.result.predictors:
            return remedies.format_curve(self.result, name, "", has_few_values=False)
        return f"s({self.timeline.number_source})"

    def _format_advice(self, explanation: Explanation) -> str:
        timeline, design = self.timeline, self.result.design
        time, series = timeline.number_source, timeline.series.source
        # Clusters are the faster remedy for absorbed intercepts, but they exclude group terms.
        if self.result.sampling_design or (design.absorbed and not design.samples_absorbed):
            if series or (timeline.has_repeats and not explanation.is_serial):
                column = min(timeline.series.variables or timeline.variables)
                return f"give clusters={column!r} (--clusters), which allows any correlation within each"
            return "give clusters= (--clusters) a column that divides the times into 20 or more runs"
        needed = {term.kind: term.name for term in reversed(explanation.terms)}  # the strongest of each kind
        terms = [needed["season"]] if "season" in needed else []
        if needed.get("curve") == timeline.name not in self.result.predictors:
            terms.append(f"s({time})")
        cell_term = f"(1 | {f'{series}:' * bool(series)}{timeline.source})"
        # A formula takes only one autoregression.
        has_term = any(spec.time for spec in design.formula.right_sides[""].structures)
        serial_term = f"gp({time})" if has_term else self._format_autoregression("latent=True")
        if self._cell_term is not None and not has_term:
            return f"replace {cell_term} with {' + '.join([*terms, serial_term])}"
        if timeline.has_repeats:
            is_serial = explanation.serial_gain > MIN_SHARED_GAIN or self._cell_term is not None
            needs_intercepts = has_term if is_serial else not terms
            terms += [cell_term] * (needs_intercepts and self._cell_term is None) + [serial_term] * is_serial
            return f"add {' + '.join(terms)}"
        if not timeline.series.has_intercepts and timeline.cell_series[-1] + 1 >= MIN_GROUP_COUNT:
            needed["intercept"] = ""  # a strong autoregression can hide it, and it seldom does harm
        if "slope" in needed or "intercept" in needed:
            terms.append(f"(1{f' + {time}' * ('slope' in needed)} | {series})")
        # With two rows in each series, an autoregression and a group term are the same model.
        if not terms or (explanation.is_serial and len(timeline.find_pairs(2))):
            terms.append(self._format_autoregression(*["latent=True"] * bool(self.result.record.shrunk)))
        return f"add {' + '.join(terms)}"


@dataclass(frozen=True)
class _LeftoverCheck(_Check):
    """For the innovations of the model's own ar(), which are independent if that term is right."""

    term: SeriesDesign

    @cached_property
    def _advised_statistics(self) -> list[tuple[Statistic, str]]:
        timeline, spec, groupings = self.timeline, self.term.spec, self.result.design.groupings
        if spec.kind == "unstr" or len(timeline.find_pairs(spec.order + 1)) < MIN_PAIR_COUNT:
            return []
        cells = self._build_cells(next((k for k, x in enumerate(groupings) if x.series == self.term), None))
        series, remedies = timeline.series.source, []
        if timeline.axis.is_regular and spec.order < MAX_AR_ORDER:
            options = [f"step={spec.step}"] * bool(spec.step) + ["latent=True"] * spec.is_latent
            remedies.append(self._format_autoregression(f"p={spec.order + 1}", *options))
        visit_count = len(np.unique(timeline.cell_times))
        if self.result.design.residuals and visit_count <= min(
            MAX_VISIT_COUNT, timeline.cell_series[-1] / MIN_SERIES_PER_VISIT
        ):
            remedies.append(f"unstr({timeline.source}, gr={series})")
        advice = (
            f"replace it with {', or with '.join(remedies)}"
            if remedies
            else f"add gp({timeline.number_source})"
        )
        pairs: list[tuple[Statistic, str]] = [(LagStatistic(cells, range(1, spec.order + 2)), advice)]
        groups = [(timeline.cell_series, f"(1 | {series})")] * (not timeline.series.has_intercepts)
        groups += [(phases, term) for term, phases in timeline.list_seasons() if not cells.is_centred]
        return pairs + [
            (GroupStatistic(codes, np.ones(len(codes)), cells), f"add {term}") for codes, term in groups
        ]

    @cached_property
    def statistics(self) -> list[Statistic]:
        return [statistic for statistic, _ in self._advised_statistics]

    def add_remedy(
        self, finding: SerialFinding, tests: list[ScoreTest], sums: ScoreSums, predictor: Predictor
    ) -> SerialFinding:
        best = min(range(len(tests)), key=lambda k: tests[k].p_value)
        # In short series, a missing group term shows as much at lag 2 as in its own test.
        if not (best or self.timeline.series.has_intercepts) and tests[1].p_value < MAX_ADVISED_P_VALUE:
            best = 1
        advice = self._advised_statistics[best][1]
        remedy = f"some correlation along {self._subject} is left after {self.term.spec.label}: {advice}"
        return finding._replace(remedy=remedy)
