"""Proportional hazards (Cox, 1972), with a baseline that is estimated, and one for each competing cause."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from ogive.bijectors.constraints import Real
from ogive.errors import OgiveError
from ogive.families.base import GUMBEL_SD, AuxiliaryParameter, Family
from ogive.families.baseline_hazard import BaselineHazard, Segments, split_by_stratum
from ogive.families.distribution import Distribution
from ogive.families.hazard_kernels import SEGMENT_SIZE, build_hazard_kernel, integrate_survival
from ogive.families.kernels import RowKernel, get_by_draw_kernel
from ogive.families.kinds import TIME_TO_EVENT
from ogive.families.links import LOG_MEAN
from ogive.families.outcome import Outcome, Response, ValidationRule
from ogive.families.scales import Scale
from ogive.numerics import Array, Integers
from ogive.text import format_count

PIECES_PER_SEGMENT = 10  # in an integral over time; with fewer, a steep hazard has errors above 1%
MAX_CACHED_PERIODS = 50  # each takes about 5 MB for a stratum
# The prior pulls on the log hazard at most as hard as four events, however steeply it changes.
STEP_PRIOR = "logistic(0, 0.5)"


@dataclass(frozen=True)
class Cox(Family):
    """Its mean and variance are those of the time up to the end of follow-up."""

    baseline: BaselineHazard = BaselineHazard((), 0.0)  # noqa: RUF009

    name = "cox"
    title_template = "Proportional hazards regression"
    links = (replace(LOG_MEAN, scale="log hazard", ratio_of="hazard"),)
    kind = TIME_TO_EVENT
    log_concave = has_baseline_hazard = True
    has_marginal_curves = False

    @classmethod
    def from_outcome(cls, outcome: Outcome, link: str | None) -> Family:
        return replace(super().from_outcome(replace(outcome, causes=()), link), causes=outcome.causes)

    @classmethod
    def has_tails(cls) -> bool:
        return True

    def with_strata(self, levels: tuple[str, ...]) -> Family:
        return replace(self, strata=levels)

    def with_baseline(self, state: dict[str, Any]) -> Family:
        baseline = BaselineHazard.from_state(state)
        if (len(baseline.strata), baseline.cause_count) != (len(self.strata) or 1, len(self.predictor_names)):
            raise OgiveError("The baseline hazards do not match the strata and causes.")
        return replace(self, baseline=baseline)

    def describe_baseline(self, strata_label: str) -> dict[str, str]:
        text = f"a spline with {format_count(len(self.baseline.strata[0].knots), 'knot')}"
        if self.strata:
            text = f"a spline for each of {format_count(len(self.strata), 'level')} of {strata_label}"
        ties = "each event is taken to lie in the interval that ends at its recorded time"
        return {
            "Baseline": f"{text}, up to {self.horizon:g}",
            "Ties": ties * bool(self.baseline.resolutions.any()),
        }

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        rules = [ValidationRule(response.value < 0, "must be 0 or more")]
        if self.baseline.strata:  # the hazard is 0 before the origin, so a new row can have no event there
            origins = np.array([each.origin for each in self.baseline.strata])[_get_strata(response)]
            precedes = np.less_equal if self.baseline.resolutions.any() else np.less
            is_early = precedes(response.value, origins)
            remedy = " Leave out the rows that end before then."
            requirement = "must be after the earliest fitted entry, if it is an event,"
            rules.append(ValidationRule(is_early & ~response.censored, requirement, remedy))
        return rules

    @property
    def horizon(self) -> float:
        return self.baseline.horizon

    @property
    def strata_periods(self) -> dict[str, tuple[float, float]]:
        """With tied times, the last knot can be in the middle of the last interval."""
        pairs = zip(self.strata, self.baseline.strata, strict=False)
        return {level: (x.origin, x.knots[-1] + x.resolutions[-1] / 2) for level, x in pairs}

    @property
    def title(self) -> str:
        return "Cause-specific proportional hazards regression" if self.causes else super().title

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.causes or ("",)

    @property
    def predictor_scales(self) -> list[Scale]:
        subject, heading = ("{level}", "{level}") if self.causes else ("the event", "")
        return [Scale.from_subject("log hazard", subject, "hazard", heading)] * len(self.predictor_names)

    @property
    def is_basic_glm(self) -> bool:
        return False

    @property
    def has_unimodal_likelihood(self) -> bool:
        """Entry keeps it log-concave. So does an interval, apart from the hazard's slope within it."""
        return True

    @cached_property
    def auxiliary(self) -> tuple[AuxiliaryParameter, ...]:
        strata = [f"{level}, " for level in self.strata] or [""]
        steps = [
            f"baseline[{stratum}{k}]"
            for stratum, each in zip(strata, self.baseline.strata, strict=False)
            for k in range(1, len(each.knots))
        ]
        prefixes = [f"{cause}_" for cause in self.causes] or [""]
        parameters = [
            AuxiliaryParameter(x, "", constraint=Real(), affects_mean=True) for x in self.causes[1:]
        ]
        for key, description, prior, names in [
            (
                "strata",
                "levels of the later strata",
                "normal(0, 2.5)",
                [f"stratum[{x}]" for x in self.strata[1:]],
            ),
            ("baseline", "steps of the log baseline hazard", STEP_PRIOR, steps),
        ]:
            elements = tuple(prefix + name for name in names for prefix in prefixes)
            parameter = AuxiliaryParameter(description, prior, constraint=Real(), affects_mean=True)
            parameters += [parameter._replace(element_names=elements, prior_key=key)] * bool(elements)
        return tuple(parameters)

    def get_initial_values(self, residual_sd: float) -> Array:
        return np.zeros(len(self.predictor_mask))

    # The likelihood

    @property
    def _has_intervals(self) -> bool:
        return self.limits.has_intervals or bool(self.baseline.resolutions.any())

    @property
    def row_kernel(self) -> RowKernel:
        return build_hazard_kernel(len(self.predictor_names), self.limits.truncated, self._has_intervals)

    def apply_links(self, values: Sequence[Array]) -> list[Array]:
        return list(values)

    def row_constants(self, free: Array) -> Array:
        return self.baseline.build_constants(super().row_constants(free))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return super().pull_back(free, self.baseline.pull_back(super().row_constants(free), gradient))

    def widen_ties(self, response: Response) -> Response:
        if not len(response.interval_lower):
            response = response._replace(interval_lower=response.value, interval_upper=response.value)
        if not self.baseline.resolutions.any():
            return response
        widths = self.baseline.resolutions[
            self.baseline.locate_times(response.value, _get_strata(response))[0]
        ]
        return response._replace(interval_lower=response.interval_lower - widths * ~response.censored)

    def _find_event_intervals(self, response: Response) -> tuple[Array, Array, Array]:
        """Return each row's entry, and the ends of its event's interval."""
        entry = response.lower_bound if len(response.lower_bound) else np.full(len(response.value), -np.inf)
        response = self.widen_ties(response)
        return entry, np.maximum(response.interval_lower, entry), response.interval_upper

    def build_observations(self, response: Response) -> tuple[Any, Array, Array | float]:
        entry, low, high = self._find_event_intervals(response)
        is_event, strata = high < np.inf, _get_strata(response)
        segments, distances = zip(
            *(self.baseline.locate_times(x, strata) for x in (low, entry, np.where(is_event, high, low))),
            strict=True,
        )
        used = np.array(segments)[[True, self.limits.truncated, self._has_intervals]]
        causes = is_event * (response.cause + 1 if len(response.cause) else 1)
        indices = used * SEGMENT_SIZE * len(self.predictor_names)
        return slice(None), np.vstack([indices, *distances, causes, is_event & (low < high)]), 1.0

    def compute_log_constant(self, response: Response) -> Array:
        """A tied event's probability is divided by its interval's width, to compare with a density."""
        _, low, high = self._find_event_intervals(response)
        exact = self.baseline.compute_log_shifted_times(low, _get_strata(response))
        return -np.log(high - low, out=exact, where=low < high)

    def evaluate_row_function(self, distribution: Distribution) -> Array:
        def evaluate_rows(part: Distribution, draws: _BaselineDraws) -> Array:
            out, predictors = np.empty(part.eta.shape), self._stack_predictors(part).swapaxes(0, 1)
            response = self.build_observations(part.response)[1]
            get_by_draw_kernel(self.row_kernel)(
                np.ascontiguousarray(predictors).reshape(-1, out.shape[1]), response, draws.constants, out
            )
            return out

        return self._map_baselines(evaluate_rows, distribution)

    # Prediction

    def _stack_predictors(self, distribution: Distribution) -> Array:
        others = distribution.auxiliary[: len(self.predictor_names) - 1]
        return np.array(np.broadcast_arrays(distribution.eta, *others))

    def _compute_rates(self, distribution: Distribution) -> Array:
        """Return the (cause, row, draw) factors on the baseline hazards."""
        return self.link.apply_inverse(self._stack_predictors(distribution))

    def _map_baselines(
        self, function: Callable[[Distribution, _BaselineDraws], Array], distribution: Distribution
    ) -> Array:
        """Call `function` on all the rows, or on each if they have their own draws of the baseline."""
        (row_count, draw_count), first = distribution.eta.shape, len(self.predictor_names) - 1
        parameters = np.array(distribution.auxiliary[first:])
        if parameters.ndim < 3:
            return function(
                distribution, _get_baseline_draws(self.baseline, parameters.tobytes(), draw_count)
            )
        parts = [
            function(distribution.select_rows([k]), _BaselineDraws(self.baseline, parameters[:, k]))
            for k in range(row_count)
        ]
        return np.concatenate(parts, axis=-2)

    def compute_cumulative_hazards(self, distribution: Distribution) -> Array:
        return self._map_baselines(
            lambda part, draws: self._compute_rates(part) * draws.accumulate_hazards(part.response),
            distribution,
        )

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        """With competing risks they are those of the first event, of any cause."""
        hazard = self.compute_cumulative_hazards(distribution).sum(axis=0)
        hazard[distribution.response.value == np.inf] = np.inf
        return np.log(-np.expm1(-hazard)), -hazard

    def _map_strata(
        self, function: Callable[[Array, _BaselineDraws, int], Any], distribution: Distribution
    ) -> Array:
        """Join the (..., row, draw) values of `function(rates, draws, code)` for the rows of each stratum."""

        def evaluate_rows(part: Distribution, draws: _BaselineDraws) -> Array:
            rates, out = self._compute_rates(part), np.empty(0)
            for code, rows in split_by_stratum(_get_strata(part.response)):
                values = np.asarray(function(np.ascontiguousarray(rates[:, rows]), draws, code))
                out = out if out.size else np.empty((*values.shape[:-2], *part.eta.shape))
                out[..., rows, :] = values
            return out

        return self._map_baselines(evaluate_rows, distribution)

    def compute_survivals(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        def evaluate_stratum(rates: Array, draws: _BaselineDraws, code: int) -> Array:
            hazards = self.baseline.accumulate_hazards(
                draws.segments, np.array(times), np.full(len(times), code)
            )
            return self.link.apply_inverse(np.einsum("crd,ctd->trd", rates, -hazards))

        return list(self._map_strata(evaluate_stratum, distribution))

    def _integrate_survival(
        self, distribution: Distribution, ends: Sequence[float], power: int | None
    ) -> Array:
        """Integrate up to each end against time to a `power`, or else against each cause's hazard."""
        ascending, restored = np.unique(ends, return_inverse=True)

        def integrate_stratum(rates: Array, draws: _BaselineDraws, code: int) -> Array:
            survival, work = np.ones(rates.shape[1:]), np.empty(rates.shape[2])
            totals = np.zeros((len(ascending), len(rates) if power is None else 1, *survival.shape))
            for k, (times, increments) in enumerate(draws.split_periods(code, tuple(ascending.tolist()))):
                measures = increments
                if power is not None:
                    measures = np.diff(times**power)[None, :, None].repeat(len(work), axis=2)
                totals[k] = totals[k - 1] if k else 0
                integrate_survival(rates, increments, measures, survival, work, totals[k])
            return totals * rates if power is None else totals

        return self._map_strata(integrate_stratum, distribution)[restored].reshape(
            -1, *distribution.eta.shape
        )

    def compute_restricted_means(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        return list(self._integrate_survival(distribution, times, 1))

    def compute_incidences(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        if not self.causes:
            return [1 - survival for survival in self.compute_survivals(distribution, times)]
        return list(self._integrate_survival(distribution, times, None))

    def compute_mean(self, distribution: Distribution) -> Array:
        return self._integrate_survival(distribution, [self.horizon], 1)[0]

    def compute_variance(self, distribution: Distribution) -> Array:
        return np.maximum(
            self._integrate_survival(distribution, [self.horizon], 2)[0] - distribution.mean**2, 0
        )

    def compute_robust_variance(self, distribution: Distribution) -> Array:
        return distribution.compute_variance()

    def compute_link_variance(self, distribution: Distribution) -> Array:
        return np.full(distribution.eta.shape, GUMBEL_SD**2)

    def _invert_hazards(self, distribution: Distribution, draw_hazards: Callable[..., Array]) -> Array:
        """Return the first time at which a cause's hazard reaches `draw_hazards(part, draws, rates)`."""

        def invert_rows(part: Distribution, draws: _BaselineDraws) -> Array:
            rates = self._compute_rates(part)
            hazards, times = draw_hazards(part, draws, rates) / rates, np.empty(part.eta.shape)
            for code, rows in split_by_stratum(_get_strata(part.response)):
                times[rows] = self.baseline.invert_hazards(draws.segments, hazards[:, rows], code).min(axis=0)
            return np.maximum(times, 0)

        return self._map_baselines(invert_rows, distribution)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return self._invert_hazards(distribution, lambda _, __, rates: rng.standard_exponential(rates.shape))

    def simulate_between(
        self, distribution: Distribution, rng: np.random.Generator, low: Array, high: Array
    ) -> Array:
        """With competing risks, `high` must be infinite."""

        def draw_hazards(part: Distribution, draws: _BaselineDraws, rates: Array) -> Array:
            response = part.response
            start, end = (
                rates * draws.accumulate_hazards(response._replace(value=times))
                for times in (response.interval_lower, response.interval_upper)
            )
            return start - np.log1p(rng.random(rates.shape) * np.expm1(start - end))

        response = distribution.response._replace(interval_lower=low, interval_upper=high)
        return self._invert_hazards(replace(distribution, response=response), draw_hazards)

    def simulate_stratified(self, distribution: Distribution) -> Array:
        """Simulate the time up to the end of follow-up, as for the mean."""
        count, rng = distribution.eta.shape[1], np.random.default_rng(0)
        uniforms = [(rng.permutation(count) + 0.5) / count for _ in self.predictor_names]
        return np.minimum(
            self._invert_hazards(distribution, lambda *_: -np.log(uniforms)[:, None]), self.horizon
        )


class _BaselineDraws:
    """Draws of the baseline, and what every tile of rows derives from them."""

    def __init__(self, baseline: BaselineHazard, parameters: Array) -> None:
        self.baseline, self.parameters = baseline, parameters
        self.split_periods = lru_cache(MAX_CACHED_PERIODS)(self._split_periods)

    @cached_property
    def segments(self) -> Segments:
        return self.baseline.build_segments(self.parameters)

    @cached_property
    def constants(self) -> Array:
        return self.baseline.build_constants(self.parameters)

    def accumulate_hazards(self, response: Response) -> Array:
        return self.baseline.accumulate_hazards(self.segments, response.value, _get_strata(response))

    def _split_periods(self, code: int, ends: tuple[float, ...]) -> list[tuple[Array, Array]]:
        """Return for the period up to each end its pieces' edges, and their (cause, piece, draw) hazards."""
        times = np.union1d(self.baseline.split_period(code, ends[-1], PIECES_PER_SEGMENT), ends)
        hazards = self.baseline.accumulate_hazards(self.segments, times, np.full(len(times), code))
        # A piece of no length holds the events at time 0.
        times, increments = np.append(0, times), np.diff(hazards, axis=1, prepend=0)
        stops = np.searchsorted(times[1:], ends, "right").tolist()
        return [(times[a : b + 1], increments[:, a:b].copy()) for a, b in pairwise([0, *stops])]


@lru_cache(2)
def _get_baseline_draws(baseline: BaselineHazard, parameters: bytes, draw_count: int) -> _BaselineDraws:
    return _BaselineDraws(baseline, np.frombuffer(parameters).reshape(-1, draw_count))


def _get_strata(response: Response) -> Integers:
    return (
        response.stratum.astype(np.intp) if len(response.stratum) else np.zeros(len(response.trials), np.intp)
    )
