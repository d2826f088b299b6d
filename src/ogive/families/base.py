"""The interface of a family. The defaults suit a continuous outcome with positive auxiliary parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ogive.bijectors.base import Bijector
from ogive.bijectors.constraints import Constraint, Positive, StackedConstraint
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families.distribution import Distribution
from ogive.families.kernels import RowKernel
from ogive.families.kinds import CONTINUOUS, ORDERED, SUCCESSES, OutcomeKind
from ogive.families.limits import build_limit_columns, build_limited_kernel, get_tail_kernel
from ogive.families.links import IDENTITY, LOG_MEAN, Link
from ogive.families.log_location import apply_log_link
from ogive.families.outcome import Limits, Outcome, Response, ValidationRule
from ogive.families.scales import Scale
from ogive.numerics import Array
from ogive.numerics.quantiles import NORMAL_IQR, compute_row_quantiles, get_stratified_uniforms
from ogive.text import quote_value

FAMILIES: dict[str, type[Family]] = {}
MAX_LOG_FACTOR = 300.0  # a mean this large is as good as infinite, but a difference of two keeps its sign
MEAN_RANGES = {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}  # by link
MIN_VARIANCE = 1e-200  # as good as zero, but a distance divided by its root can be squared
GUMBEL_SD = np.pi / np.sqrt(6)  # the transition width of exp(-exp(eta))


class AuxiliaryParameter(NamedTuple):
    """A parameter beside the linear predictor."""

    name: str
    prior: str  # the default. `autoscale` gives it the outcome's scale, and {baseline} is the typical eta
    scale: str | None = ""  # such as 'a probability'; None for the coefficients' scale, '' for no units
    description: str = ""  # a sentence about the {outcome}, with the parameter's {estimate}
    constraint: Constraint = Positive()
    # Whether the likelihood tends to a constant as the parameter grows, so that only a prior can bound it.
    is_flat_at_infinity: bool = False
    is_flat_at_zero: bool = False  # whether the likelihood tends to a constant as the parameter goes to 0
    affects_mean: bool = False  # whether the outcome's mean depends on it
    mean_diverges: bool = False  # whether that mean is infinite if the parameter is lognormal across groups
    element_names: tuple[str, ...] = ()  # if the parameter is a vector
    prior_key: str = ""  # the key of a prior on all its elements
    subject: str = ""  # what its predictor is about, as in 'the odds of ...'; or else its name

    @property
    def predictor_scale(self) -> Scale:
        subject = self.subject or self.name
        if self.constraint.support == "unit":
            return Scale.from_subject("log-odds", subject, "odds", f"odds of {subject}")
        if self.constraint.lower:
            subject += f" - {self.constraint.lower:g}"
        return Scale("log", subject, self.name, subject, self.name)


SIGMA = AuxiliaryParameter(
    "sigma",
    "exponential(1, autoscale=True)",
    None,
    "Single values of {outcome} scatter about the fitted mean with a sigma of {estimate}.",
)
SHAPE = AuxiliaryParameter("shape", "inverse_root_exponential(1)")


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for the outcome, given the linear predictor `eta` and any auxiliary parameters."""

    link_name: str
    levels: tuple[str, ...] = ()  # if any, the outcome is coded by its index in them
    predicted_parameters: tuple[str, ...] = ()  # the auxiliary parameters that have a formula of their own
    limits: Limits = Limits()  # noqa: RUF009
    has_reference_predictor: bool = False  # whether `row_kernel` takes a last predictor, for the first level
    restricted_bijector: Bijector | None = None  # in place of `constraint`, if the priors have limits
    strata: tuple[str, ...] = ()  # the levels of strata()
    causes: tuple[str, ...] = ()  # competing ones, each of which has a linear predictor
    sigma_name: str = ""  # such as sigma[visit 1], if a residual term gives the other visits' sds

    name: ClassVar[str]
    title_template: ClassVar[str]  # "{link}" in it stands for what a model with the link is called
    links: ClassVar[tuple[Link, ...]]  # the usual one first
    kind: ClassVar[OutcomeKind] = CONTINUOUS
    auxiliary: ClassVar[Any] = ()  # each an `AuxiliaryParameter`, in `row_function`'s order
    row_function: ClassVar[Any]  # as `kernels` describes. It may drop terms that are free of the parameters
    # `row_function` without the log rising factorial, by the outcome, of the first auxiliary parameter.
    reduced_row_function: ClassVar[Any] = None
    tail_function: ClassVar[Any] = None  # as `limits` describes
    base: ClassVar[Any] = None  # the family that it wraps, if zeros have a source of their own
    # Only for a continuous outcome: (distribution, a probability for each draw) -> its quantiles.
    compute_inverse_cdf: ClassVar[Callable[..., Array]]
    # Only for a positive one: (distribution, limit) -> the integral of y times its density, up to the limit.
    compute_partial_mean: ClassVar[Callable[..., Array]]
    # Optionally, in place of rejection: (distribution, rng, low, high) -> outcomes in each row's (low, high].
    simulate_between: ClassVar[Any] = None
    response_size: ClassVar[int] = 1
    noun_phrase: ClassVar[str] = "this model"  # as in 'too many zeros for ...'
    remedies: ClassVar[dict[str, str]] = {}  # verdicts in place of its kind's
    main_part_label: ClassVar[str] = ""  # where the main predictor holds, if zeros have a source of their own

    has_baseline_hazard: ClassVar[bool] = False  # whether its intercepts and auxiliary parameters are one
    # Whether the likelihood is conditional on each stratum's total, as for matched sets. A stratum's rows are
    # then dependent, and only the differences between their linear predictors are identified.
    is_conditional: ClassVar[bool] = False
    accepts_new_strata: ClassVar[bool] = False  # whether it can predict in a stratum that was not fitted

    # Properties that inference may rely on
    zero_exposure_is_empty: ClassVar[bool] = False  # whether an offset of -inf means a certain zero
    uses_sums_of_squares: ClassVar[bool] = False  # whether those are sufficient statistics
    linear_in_outcome: ClassVar[bool] = False  # whether rows that differ only in y can merge at their mean
    scaled_by_outcome: ClassVar[bool] = False  # whether the default priors are in units of the outcome's sd
    has_known_errors: ClassVar[bool] = False  # whether each row's standard error takes the place of sigma
    heavy_tailed: ClassVar[bool] = False  # whether it can treat rows as outliers, and so have several modes
    concave_in_predictor: ClassVar[bool] = False  # whether the log-likelihood is concave in eta alone
    log_concave: ClassVar[bool] = (
        False  # whether the likelihood is jointly log-concave in some parameterisation
    )
    zero_truncated: ClassVar[bool] = False  # whether the main predictor is that of counts without their zeros
    is_single_trial: ClassVar[bool] = False  # whether `row_function` is that of one Bernoulli trial
    location_scale: ClassVar[bool] = False  # whether the transformed outcome is a location plus sigma * noise

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    def __post_init__(self) -> None:
        if self.has_log_location:  # sigma is then not on the scale of the coefficients
            units = "in the outcome's units"
            auxiliary = tuple(x._replace(scale=units) if x.scale is None else x for x in self.auxiliary)
            object.__setattr__(self, "auxiliary", auxiliary)

    # Reading the outcome

    @classmethod
    def from_outcome(cls, outcome: Outcome, link: str | None) -> Family:
        names = [choice.name for choice in cls.links]
        if link is not None and link not in names:
            raise create_unknown_name_error(f"{cls.name} link", link, names)
        if outcome.has_trials and cls.kind is not SUCCESSES:
            raise OgiveError(
                f"trials() belongs to family='binomial' or 'beta_binomial', not {quote_value(cls.name)}."
            )
        if outcome.causes:
            raise OgiveError(f"Competing risks belong to family='cox', not {quote_value(cls.name)}.")
        return cls(link or names[0], cls.get_levels(outcome))

    def with_baseline(self, state: dict[str, Any]) -> Family:
        """Return the family with the knots in `state`, if it `has_baseline_hazard`."""
        return self

    def with_strata(self, levels: tuple[str, ...]) -> Family:
        """Return the family for a formula with strata()."""
        raise OgiveError(
            "strata() belongs to family='cox', for a baseline hazard in each stratum, or 'bernoulli', for "
            f"matched sets, not {quote_value(self.name)}. For an intercept in each level of g, write C(g) or "
            "(1 | g). For the strata of a survey, give strata='g' (--strata)."
        )

    @classmethod
    def get_levels(cls, outcome: Outcome) -> tuple[str, ...]:
        outcome.require_numbers(cls.name)
        return ()

    def describe_baseline(self, strata_label: str) -> dict[str, str]:
        """Return lines for the printout, by their labels."""
        return {}

    @classmethod
    def has_tails(cls) -> bool:
        """Whether the outcome can be censored and truncated."""
        return cls.tail_function is not None

    @property
    def strata_periods(self) -> dict[str, tuple[float, float]]:
        """The start and end of follow-up in each stratum that has a baseline hazard."""
        return {}

    @property
    def horizon(self) -> float:
        """The largest outcome that the model describes without extrapolation."""
        return np.inf

    @classmethod
    def get_support(cls) -> tuple[float, float]:
        """Return the infimum and supremum of an outcome with a `tail_function`: those of its mean."""
        return MEAN_RANGES[cls.links[0].name]

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        return []

    def transform_outcome(self, y: Array) -> Array:
        """Return `y` on the scale of `tail_function` and of the default priors."""
        return y

    def widen_ties(self, response: Response) -> Response:
        """Return `response`, with an interval for each outcome that the likelihood takes as rounded."""
        return response

    def build_row_response(self, response: Response) -> Array:
        """Return the (part, row) values that the row function takes."""
        return self.transform_outcome(response.value)[None]

    def build_observations(self, response: Response) -> tuple[Any, Array, Array | float]:
        """Return the source rows, (part, row) values and weights of the observations for `row_kernel`."""
        parts = self.build_row_response(response)
        if response.is_limited:
            parts = np.vstack(
                [parts, build_limit_columns(response, self.kind.discrete, self.transform_outcome)]
            )
        return slice(None), parts, 1.0

    # Properties that results use

    @property
    def link(self) -> Link:
        return next(link for link in self.links if link.name == self.link_name)

    @property
    def title(self) -> str:
        return self.title_template.format(link=self.link.model_name).capitalize()

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The name of each linear predictor. The main one has none."""
        return ("", *self.predicted_parameters)

    @property
    def has_exchangeable_predictors(self) -> bool:
        """Whether the predictors are those of unordered levels, which share one formula."""
        return self.kind.unordered

    @property
    def shares_formula(self) -> bool:
        """Whether all the predictors have the main formula, and its keys for priors."""
        return self.has_exchangeable_predictors or bool(self.causes)

    @property
    def has_dispersion(self) -> bool:
        """Whether the first auxiliary parameter sets the spread of a continuous outcome."""
        return bool(self.auxiliary) and not (self.kind.discrete or self.has_baseline_hazard)

    @property
    def has_intercept(self) -> bool:
        """False if the auxiliary parameters are cut points, which replace the intercept."""
        return self.kind is not ORDERED

    @property
    def has_one_predictor(self) -> bool:
        """Whether only eta differs between rows, and the mean rises with it."""
        return len(self.predictor_names) == 1

    @property
    def is_basic_glm(self) -> bool:
        """Whether it has one predictor, and is neither censored nor truncated."""
        return self.has_one_predictor and not any(self.limits)

    @property
    def has_flat_predictor(self) -> bool:
        """Whether the likelihood tends to a constant at one end of an auxiliary parameter's predictor."""
        predicted = (each for each in self.auxiliary if each.name in self.predictor_names)
        return any(each.is_flat_at_zero or each.is_flat_at_infinity for each in predicted)

    @property
    def has_unimodal_likelihood(self) -> bool:
        """True only if guaranteed. Censoring preserves log-concavity; truncation and formulas need not."""
        return self.log_concave and not (
            self.predicted_parameters or self.limits.truncated or self.has_log_location
        )

    @property
    def is_least_squares(self) -> bool:
        return self.uses_sums_of_squares and self.is_basic_glm and not self.has_log_location

    @property
    def has_log_location(self) -> bool:
        """Whether the outcome is exp(eta) plus noise, so that eta and sigma have different units."""
        return self.scaled_by_outcome and self.link is LOG_MEAN

    def compute_location(self, eta: Array) -> Array:
        """Return the centre of the transformed outcome, if that is `scaled_by_outcome`."""
        return self.link.apply_inverse(eta) if self.has_log_location else eta

    def get_location_offset(self, offset: Array) -> Array:
        """Return the part of that centre which `offset` adds, and so is no part of the outcome's spread."""
        return np.zeros(len(offset)) if self.has_log_location else offset

    @property
    def has_linear_mean(self) -> bool:
        """Whether the mean is linear in the coefficients."""
        return self.link is IDENTITY

    @property
    def is_mean_function_of_eta(self) -> bool:
        """Whether rows with the same main predictor have the same mean."""
        return not any(map(self.affects_mean, self.predictor_names[1:]))

    def affects_mean(self, parameter: str) -> bool:
        return any(each.affects_mean for each in self.auxiliary if each.name == parameter)

    def compute_hazard_factor(self, auxiliary: Array) -> Array | None:
        """Return each draw's factor from a slope to a log hazard ratio, if hazards are proportional."""
        return None

    @property
    def main_scale(self) -> Scale:
        return Scale.from_subject(self.link.scale, self.kind.subject, self.link.ratio_of)

    @property
    def predictor_scales(self) -> list[Scale]:
        """The scale of each linear predictor."""
        further = (each.predictor_scale for each in self.auxiliary if each.name in self.predicted_parameters)
        return [self.main_scale, *further]

    @property
    def coefficient_columns(self) -> slice:
        """The design's columns that have a coefficient."""
        return slice(int(not self.has_intercept), None)

    # Auxiliary parameters and default priors

    @property
    def scalar_parameters(self) -> dict[str, AuxiliaryParameter]:
        """The auxiliary parameters that have no predictor, by the name of each scalar element."""
        constant = (each for each in self.auxiliary if each.name not in self.predictor_names)
        if self.sigma_name:
            return {self.sigma_name: self.auxiliary[0]._replace(prior_key=SIGMA.name)}
        return {name: each for each in constant for name in each.element_names or [each.name]}

    @cached_property
    def predictor_mask(self) -> np.ndarray:
        """Whether each scalar element of the auxiliary parameters has a predictor."""
        marks = [
            each.name in self.predictor_names for each in self.auxiliary for _ in each.element_names or [each]
        ]
        return np.array(marks, bool)

    @cached_property
    def constraint(self) -> Constraint:
        parts = tuple(each.constraint for each in self.scalar_parameters.values())
        return StackedConstraint(parts) if len(set(parts)) > 1 else next(iter(parts), Positive())

    def get_scaling_mask(self, y: Array) -> Any:
        """Whether the default priors take their centre and scale from each row."""
        return True

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        """Return two terms for each row, whose sums give the centre of the intercept's default prior."""
        if self.has_log_location:  # the mean of y itself need not be positive
            return np.abs(y), np.exp(offset)
        return (self.transform_outcome(y) - offset if self.scaled_by_outcome else -offset), 1.0

    def compute_baseline(self, numerator: float, denominator: float) -> float:
        return (
            float(np.log(numerator / denominator or 1)) if self.has_log_location else numerator / denominator
        )

    def get_initial_values(self, residual_sd: float) -> Array:
        """Return unconstrained values of all the auxiliary parameters, from which to start optimisation."""
        return np.zeros(len(self.auxiliary))

    # The likelihood

    @property
    def linked_functions(self) -> tuple[Any, Any]:
        """`row_function` and `tail_function`, with eta as their first parameter."""
        functions = self.row_function, self.tail_function
        return apply_log_link(*functions) if self.has_log_location else functions

    @property
    def row_kernel(self) -> RowKernel:
        predicted = (True, *(each.name in self.predictor_names for each in self.auxiliary))
        row_function, tail_function = self.linked_functions
        plain = RowKernel(row_function, predicted, self.response_size)
        return build_limited_kernel(plain, tail_function, *self.limits[:3]) if any(self.limits) else plain

    @property
    def reduced_row_kernel(self) -> RowKernel | None:
        """The kernel of `reduced_row_function`, if the term that it omits depends only on the outcome."""
        if not self.reduced_row_function or any(self.limits) or self.row_kernel.predictor_mask[1]:
            return None
        return self.row_kernel._replace(row_function=self.reduced_row_function)

    def row_constants(self, free: Array) -> Array:
        """Convert `free` to the (constant, point) values that the row function takes."""
        if self.restricted_bijector:
            free = self.constraint.inverse(self.restricted_bijector.forward(free))
        return free.T.copy()

    def pull_back(self, free: Array, gradient: Array) -> Array:
        """Convert a `gradient` in the row function's constants to a gradient in `free`."""
        if not self.restricted_bijector:
            return gradient.T
        derivatives = self.constraint.pull_back(self.row_constants(free).T, np.ones(free.shape))
        return self.restricted_bijector.pull_back(free, gradient.T / derivatives)

    def apply_links(self, values: Sequence[Array]) -> list[Array]:
        """Convert the auxiliary parameters' `values` to the link scales that the row function takes."""
        return [each.constraint.inverse(x) for each, x in zip(self.auxiliary, values, strict=True)]

    def compute_log_constant(self, response: Response) -> Array:
        """Return the terms that `row_function` drops."""
        return np.zeros(len(response.value))

    def compute_log_likelihood(self, distribution: Distribution) -> Array:
        values = self.evaluate_row_function(distribution)
        values += np.where(
            distribution.response.censored, 0, self.compute_log_constant(distribution.response)
        )[:, None]
        return values

    def evaluate_row_function(self, distribution: Distribution) -> Array:
        """Return the log-likelihood of each (row, draw), without `compute_log_constant`."""
        kernel = (
            self.row_kernel if distribution.response.is_limited else replace(self, limits=Limits()).row_kernel
        )
        return distribution.evaluate_kernel(kernel, Family.build_observations(self, distribution.response)[1])

    @property
    def trial_family(self) -> Family | None:
        """If the outcome counts the events that come before `shape` non-events: the family of one trial."""
        return None

    @property
    def count_family(self) -> Family | None:
        """If the outcome is the time until `shape` events have occurred: the family of an event count."""
        return None

    @property
    def higher_derivatives(self) -> Callable[..., tuple[Array, Array]] | None:
        """Optionally, for tall data: a function of (eta, y, gradient, curvature, reach) that gives each
        row's third derivative in eta, and a bound on the size of the fourth within `reach` of eta."""
        return None

    def get_latent_thresholds(self, auxiliary: Array) -> Array | None:
        """If the outcome's level is the interval in which eta plus a standard normal falls: their limits."""
        return None

    # Prediction, as `Distribution` describes it

    def compute_mean(self, distribution: Distribution) -> Array:
        return self.link.apply_inverse(distribution.eta)

    def compute_cumulative_hazards(self, distribution: Distribution) -> Array:
        """Return the (cause, row, draw) hazards up to each row's outcome."""
        return -distribution.compute_log_survival(distribution.response.value)[None]

    def compute_survivals(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        return [np.exp(distribution.compute_log_survival(time)) for time in times]

    def compute_restricted_means(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        """Return the mean of min(outcome, time) for each of the `times`. The outcome must be positive."""
        pairs = zip(times, self.compute_survivals(distribution, times), strict=True)
        return [self.compute_partial_mean(distribution, time) + time * survival for time, survival in pairs]

    def compute_incidences(self, distribution: Distribution, times: Sequence[float]) -> list[Array]:
        """Return the probability of an event by each time, from each cause. The causes vary fastest."""
        return [-np.expm1(distribution.compute_log_survival(time)) for time in times]

    def compute_curves(self, distribution: Distribution) -> list[Array]:
        return [distribution.mean]

    @property
    def has_marginal_curves(self) -> bool:
        """Whether `compute_marginal_curves` applies."""
        return self.link_name in ("identity", "log", "probit")

    def compute_marginal_curves(self, distribution: Distribution, variance: Array) -> list[Array]:
        """Return the curves' closed-form expectations, if normal noise with `variance` is added to eta."""
        if self.link.compute_clipped_mean:
            return [
                self.link.compute_clipped_mean(distribution.eta, np.sqrt(np.maximum(variance, MIN_VARIANCE)))
            ]
        if self.link_name == "probit":
            return replace(distribution, eta=distribution.eta / np.sqrt(1 + variance)).compute_curves()
        if self.link_name == "log":
            return distribution.shift_predictor(0, np.minimum(variance / 2, MAX_LOG_FACTOR)).compute_curves()
        return distribution.compute_curves()

    def integrate_curves(
        self, distribution: Distribution, root: Array, nodes: Array, weights: Array
    ) -> Array | None:
        """Return the curves' (curve, row, draw) weighted sums over `nodes`, or None without a fast method.

        The linear predictors are shifted by `root`, which is (predictor, dimension, row or 1, draw), times
        each row of `nodes`.
        """
        if self.kind.by_level or self.link_name not in ("logit", "cloglog"):
            return None
        return self.link.integrate_inverse(distribution.eta, root[0, 0], nodes[:, 0], weights)[None]

    @property
    def curve_width(self) -> float:
        """The shortest distance in eta over which the curves change shape.

        The logistic function is analytic in twice as wide a strip as exp(-exp(eta)) is bounded in.
        """
        return float(GUMBEL_SD * (2 if self.link_name == "logit" else 1))

    def compute_tail_width(self, distribution: Distribution, value: float) -> Array | float:
        """As `curve_width`, for P(outcome > `value`). It may be an underestimate."""
        if self.kind.discrete:
            return (value + 1) ** -0.5  # that of a Poisson, which is the least dispersed
        if self.has_log_location:  # the tail changes where the mean passes `value`
            return np.minimum(distribution.auxiliary[0] / abs(value), GUMBEL_SD)
        if self.location_scale:
            return distribution.auxiliary[0]
        variance = self.compute_link_variance(replace(distribution, eta=np.zeros(distribution.eta.shape)))
        return np.minimum(np.sqrt(variance), GUMBEL_SD)

    def compute_link_variance(self, distribution: Distribution) -> Array:
        """Return the variance of the outcome on the scale of eta.

        A count can be zero and so has no log. It gets that of a lognormal with the same mean and variance.
        """
        return (
            distribution.compute_variance()
            if self.has_linear_mean
            else np.log1p(distribution.compute_variance() / distribution.mean**2)
        )

    @abstractmethod
    def compute_variance(self, distribution: Distribution) -> Array: ...

    def compute_robust_variance(self, distribution: Distribution) -> Array:
        """For scaling residuals. Use the quartiles if continuous, as the true variance may be infinite."""
        if self.kind.discrete:
            return np.maximum(distribution.compute_variance(), 1e-12)
        low, high = (
            self.compute_inverse_cdf(distribution, np.full(distribution.eta.shape[1], share))
            for share in (0.25, 0.75)
        )
        return ((high - low) / NORMAL_IQR) ** 2

    @abstractmethod
    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array: ...

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        y, kernel = (
            np.fmax(self.transform_outcome(distribution.response.value), -np.inf),
            get_tail_kernel(self.linked_functions[1]),
        )
        lower, upper = (
            distribution.evaluate_kernel(kernel, np.array([y, np.full(len(y), side)])) for side in (0, 1)
        )
        return lower, upper

    def simulate_stratified(self, distribution: Distribution) -> Array:
        """Simulate from stratified noise. All rows share it, so no row's result depends on the others."""
        return self.compute_inverse_cdf(distribution, get_stratified_uniforms(distribution.eta.shape[1]))

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        return compute_row_quantiles(self.simulate_stratified(distribution), probabilities)
