"""The marginal likelihood (the integral of the likelihood times the prior), with its Monte Carlo error.

It makes draws of its own, so it does not matter which sampler made the fit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.design.design import Block
from ogive.diagnostics.convergence import diagnose_convergence
from ogive.diagnostics.psis import compute_smoothed_weights
from ogive.errors import OgiveError
from ogive.inference.bounded.interior import can_leave_domain
from ogive.inference.bounded.planning import approximate_bounded, remove_data
from ogive.inference.conjugate import build_direct_sampler, is_conjugate
from ogive.inference.modes.optimisation import build_likelihood, compute_initial_point
from ogive.inference.modes.search import find_modes, fit_pooled
from ogive.inference.reparameterisation import make_unimodal, run_first_pilot, tune_hamiltonian
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.normalising_constant import compute_log_prior_constant
from ogive.model.summary import DataSummary
from ogive.numerics import Array
from ogive.numerics.bridge_sampling import estimate_chained_log_ratio
from ogive.numerics.partitions import Partitions
from ogive.numerics.threads import split_range
from ogive.samplers.base import CHAIN_COUNT, AffineTransform, Target
from ogive.samplers.hamiltonian import PARALLEL_CHAIN_COUNT, HamiltonianSampler
from ogive.samplers.independence import MAX_BATCH_ELEMENTS
from ogive.samplers.proposal import Proposal

# The relative variance of the weights at which there are as many pairs of proposals as `draws`.
# At 4,000 draws that aims at an error of 0.005.
REFERENCE_VARIANCE = 0.1
MIN_WEIGHT_ESS = 200  # for the weights' sample variance to estimate their true variance
MAX_PARETO_K = 0.5
MAX_SAFE_WEIGHT = 12  # times the mean: weights that are all below it are reliable, whatever their Pareto k
# If the wider of two priors has a log integral larger by more than this, it may favour an unsampled mode.
CONFLICT_THRESHOLD = 3.0
MIN_GROUP_COUNT = 20  # with this many groups, the data bound the upper tail of their sd
MAX_BRIDGE_SD = 2.5  # the sd of the log weights at which one bridge has an error of about 0.05
MAX_BRIDGE_COUNT = 6  # each costs about half a fit
MAX_CORRELATED_EFFECTS = (
    30_000  # a pilot holds several copies of 600 points, and a bridge factorises at each step
)
MAX_R_HAT = 1.1  # of the log weights along the chains


class LogEstimate(NamedTuple):
    """A log integral and its Monte Carlo error, which is infinite if it cannot be estimated."""

    log: float
    se: float


class Integral(NamedTuple):
    """The kernels may omit a constant from the likelihood. `log_likelihood` is their value at `point`."""

    estimates: list[LogEstimate]
    point: Parameters
    log_likelihood: float


class _PriorRatios:
    """Ratios of the prior densities of `others` to that of `model`."""

    def __init__(self, model: Model, others: Sequence[Model]) -> None:
        self.model, self.others = model, others
        self.constants = np.array(
            [compute_log_prior_constant(other) for other in others]
        ) - compute_log_prior_constant(model)

    def compute_logs(self, target: Target, points: Array) -> Array:
        """Return the log ratios at the `points` of `target`, with shape (other, point)."""
        if not self.others:
            return np.empty((0, len(points)))
        values = target.to_parameters(points)
        logs = np.array(
            [other.compute_log_prior(values) for other in self.others]
        ) - self.model.compute_log_prior(values)
        return logs + self.constants[:, None]

    def extends_tail(self, other: int) -> bool:
        """Whether the other prior is wider, and so extends the sd of a few groups beyond the draws."""
        return bool(self.constants[other] < 0) and any(
            term.group_count < MIN_GROUP_COUNT for term in self.model.terms
        )

    def has_conflict(self, other: int, gain: float) -> bool:
        """Whether the data lie far outside the narrower prior, whose constant is the larger."""
        return bool(-gain * np.sign(self.constants[other]) > CONFLICT_THRESHOLD)


@dataclass(frozen=True)
class Integrator:
    """For models that differ only in their priors. `draw_count` sets the precision."""

    blocks: Partitions[Block]
    summary: DataSummary
    draw_count: int
    rng: np.random.Generator

    def integrate_models(self, model: Model, others: Sequence[Model] = ()) -> Integral:
        """Integrate `model`, then `others`: by reweighting its draws, where the weights are reliable."""
        likelihood, start = build_likelihood(
            model, self.blocks, self.summary, compute_initial_point(model, self.summary)
        )
        estimates, point = self._integrate_likelihood(model, others, likelihood, start)
        if can_leave_domain(model, self.blocks):  # the priors are renormalised over the valid values
            masses = self._integrate_likelihood(model, others, remove_data(likelihood), start)[0]
            estimates = [
                LogEstimate(each.log - mass.log, math.hypot(each.se, mass.se))
                for each, mass in zip(estimates, masses, strict=True)
            ]
        value = likelihood.evaluate_points(
            model.prior.constrain_theta(point.population), 0, point.effects
        ).value[0]
        return Integral(estimates, point, float(value))

    def _integrate_likelihood(
        self, model: Model, others: Sequence[Model], likelihood: Likelihood, start: Array
    ) -> tuple[list[LogEstimate], Parameters]:
        first, reweighted, point = self._estimate_integrals(model, others, likelihood, start)
        estimates = [first]
        for other, estimate in zip(others, reweighted, strict=True):
            estimates.append(estimate or self._estimate_integrals(other, (), likelihood, start)[0])
        return estimates, point

    def _estimate_integrals(
        self, model: Model, others: Sequence[Model], likelihood: Likelihood, start: Array
    ) -> tuple[LogEstimate, list[LogEstimate | None], Parameters]:
        """Return the estimate for `model`, one by reweighting or None for each of `others`, and a point."""
        if not model.names.all:  # an integral over zero dimensions is the likelihood itself
            point = Parameters.from_population(start[None])
            exact = LogEstimate(float(likelihood.evaluate_points(point.population, 0).value[0]), 0.0)
            return exact, [exact] * len(others), point
        constant = compute_log_prior_constant(model)
        if is_conjugate(model):
            sampler = build_direct_sampler(model, self.summary, start, self.rng)
            point = Parameters.from_population(sampler.run_chains(1, 1)[0])
            return (
                _estimate_log_mean(sampler.draw_log_weights(self.draw_count) + constant),
                [None] * len(others),
                point,
            )
        progress.set_stage("Finding the mode")
        priors = _PriorRatios(model, others)
        is_bounded = can_leave_domain(model, self.blocks)
        integrate = self._integrate_bounded if is_bounded else self._integrate_from_modes
        first, reweighted, point = integrate(priors, likelihood, start)
        shifted = [
            LogEstimate(each.log + constant, each.se)
            if each and not (priors.has_conflict(k, each.log - first.log) or priors.extends_tail(k))
            else None
            for k, each in enumerate(reweighted)
        ]
        return LogEstimate(first.log + constant, first.se), shifted, point

    def _integrate_from_modes(
        self, priors: _PriorRatios, likelihood: Likelihood, start: Array
    ) -> tuple[LogEstimate, list[LogEstimate | None], Parameters]:
        model = priors.model
        if (
            size := sum(x.group_count * x.width for x in model.terms if not x.is_exchangeable)
        ) > MAX_CORRELATED_EFFECTS:
            raise OgiveError(
                f"This model's {size:,} correlated effects exceed the limit of {MAX_CORRELATED_EFFECTS:,} "
                "for a marginal likelihood. Compare such models with cross_validate."
            )
        pooled = fit_pooled(model, likelihood, self.summary, start, expand=not model.terms)
        search = find_modes(model, likelihood, pooled, start, expand=True, may_widen=False)
        mode = make_unimodal(search, self.rng)
        progress.set_stage("Averaging the likelihood over the priors")
        estimates = self._sample_importance(mode.target, mode.affine, priors) or self._sample_bridge(
            tune_hamiltonian(mode, self.rng), priors
        )
        return *estimates, search.modes[0].centre

    def _integrate_bounded(
        self, priors: _PriorRatios, likelihood: Likelihood, start: Array
    ) -> tuple[LogEstimate, list[LogEstimate | None], Parameters]:
        """Trajectories without reflection cannot sample this posterior, so there is no bridge."""
        model = priors.model
        if not model.terms:
            mode = approximate_bounded(model, likelihood, start, self.rng)
            if estimates := self._sample_importance(mode.target, mode.affine, priors):
                return *estimates, mode.centre
        raise OgiveError(
            f"Under the {model.family.link_name} link for a probability, the marginal likelihood cannot be "
            f"estimated well with {'group terms or smooths' if model.terms else 'so many coefficients'}. "
            "Compare such models with loo, or use link='logit'."
        )

    def _sample_importance(
        self, target: Target, affine: AffineTransform, priors: _PriorRatios
    ) -> tuple[LogEstimate, list[LogEstimate | None]] | None:
        """Use antithetic pairs of independence proposals. Return None if their weights are unreliable."""
        pilot = run_first_pilot(target, affine, self.rng).tune_proposal(self.rng)
        target = pilot.target
        if not math.isfinite(pilot.steps_per_draw):
            return None
        paired = pilot.weights.reshape(2, -1).sum(axis=0)
        fraction = np.clip((len(paired) * paired @ paired - 1) / REFERENCE_VARIANCE, 1 / 8, 1)
        proposal, parts = pilot.trial, []
        for count in _split_count(int(fraction * self.draw_count), 2 * len(affine.centre)):
            points, log_weights = _weight_proposals(
                target, proposal, _add_antithetic(proposal.draw_points(self.rng, count))
            )
            by_prior = np.vstack(
                [log_weights, np.fmax(log_weights + priors.compute_logs(target, points), -np.inf)]
            )
            parts.append(np.logaddexp(by_prior[:, :count], by_prior[:, count:]) - math.log(2))
        first, *others = np.hstack(parts)
        if not _is_reliable(first):
            return None
        return _estimate_log_mean(first), [
            _estimate_log_mean(each) if _is_reliable(each) else None for each in others
        ]

    def _sample_bridge(
        self, sampler: HamiltonianSampler, priors: _PriorRatios
    ) -> tuple[LogEstimate, list[LogEstimate | None]]:
        """Bridge from a Student-t, with the affine transform that `sampler` adapted, to its draws.

        With thousands of small groups the two hardly overlap, so tempered densities are put between them.
        """
        target, affine = sampler.target, sampler.affine
        # Heavy tails add little error to a bridge, and cover what short chains seldom visit.
        proposal = Proposal(affine, affine.dense_count + 3.0, target.describe_geometry(affine))

        def compute_log_weights(points: Array) -> Array:
            return _weight_proposals(target, proposal, affine.to_standard(points))[1]

        def draw_proposals(length: int, thin: int) -> Array:
            return affine.to_points(proposal.draw_points(self.rng, CHAIN_COUNT * length))

        at_target, *ratios = self._measure_draws(
            sampler.run_chains,
            affine,
            lambda x: np.vstack([compute_log_weights(x), priors.compute_logs(target, x)]),
        )
        [at_proposal] = self._measure_draws(draw_proposals, affine, compute_log_weights)
        # The gap between the typical log weights is about their variance.
        log_weight_sd = math.sqrt(np.fmax(np.median(at_target) - np.median(at_proposal), 0))
        bridge_count, between = int(np.clip(np.ceil(log_weight_sd / MAX_BRIDGE_SD), 1, MAX_BRIDGE_COUNT)), []
        for power in np.arange(1, bridge_count) / bridge_count:
            tempered = HamiltonianSampler.create_tuned(
                _TemperedTarget(target, proposal, power), affine, self.rng
            )
            between.append(self._measure_draws(tempered.run_chains, affine, compute_log_weights)[0])
        log_ratio, influences = estimate_chained_log_ratio([at_proposal, *between, at_target])
        mixed = (
            diagnose_convergence(
                np.reshape([*between, at_target], (bridge_count, CHAIN_COUNT, -1))
            ).r_hat.max()
            < MAX_R_HAT
        )

        def build_estimate(log_prior_ratios: Array) -> LogEstimate:
            shift = _estimate_log_mean(log_prior_ratios.ravel()).log
            parts = [*influences[:-1], influences[-1] + np.exp(log_prior_ratios - shift)]
            # They are independent.
            variance = sum(part.mean(axis=1).var(ddof=1) for part in parts) / PARALLEL_CHAIN_COUNT
            return LogEstimate(
                log_ratio + shift, math.sqrt(variance) if mixed and variance >= 0 else math.inf
            )

        reweighted = [build_estimate(each) if _is_reliable(each.ravel()) else None for each in ratios]
        return build_estimate(np.zeros(at_target.shape)), reweighted

    def _measure_draws(
        self, run: Callable[[int, int], Array], affine: AffineTransform, measure: Callable[[Array], Array]
    ) -> Array:
        """Apply `measure` to `draw_count` / 2 points, in batches. Return a (value, chain, step) array."""
        parts = []
        for steps in _split_count(
            self.draw_count // (2 * PARALLEL_CHAIN_COUNT), PARALLEL_CHAIN_COUNT * len(affine.centre)
        ):
            points = run(steps * PARALLEL_CHAIN_COUNT // CHAIN_COUNT, 1).reshape(
                steps * PARALLEL_CHAIN_COUNT, -1
            )
            parts.append(measure(points).reshape(-1, PARALLEL_CHAIN_COUNT, steps))
        return np.concatenate(parts, axis=2)


@dataclass(frozen=True)
class _TemperedTarget(Target):
    """The density `target` ** `power` times `proposal` ** (1 - `power`)."""

    target: Target
    proposal: Proposal
    power: float

    def compute_log_density(self, points: Array) -> Array:
        proposed = self.proposal.compute_log_density(self.proposal.affine.to_standard(points))
        return self.power * self.target.compute_log_density(points) + (1 - self.power) * proposed

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        """The proposal's gradient is approximated by that of a normal density."""
        affine, (values, gradients) = self.proposal.affine, self.target.compute_gradient(points)
        standardised = affine.to_standard(points)
        normal = AffineTransform(np.zeros(len(affine.centre)), affine.covariance_root.T).to_standard(
            -standardised
        )
        return (
            self.power * values + (1 - self.power) * self.proposal.compute_log_density(standardised),
            self.power * gradients + (1 - self.power) * normal,
        )


def _split_count(count: int, item_size: int) -> list[int]:
    return [batch.stop - batch.start for batch in split_range(count, max(MAX_BATCH_ELEMENTS // item_size, 1))]


def _add_antithetic(standardised: Array) -> Array:
    return np.vstack([standardised, -standardised])


def _weight_proposals(target: Target, proposal: Proposal, standardised: Array) -> tuple[Array, Array]:
    """Return the points and their log weights, from the exact `target` and the normalised `proposal`."""
    affine, points = proposal.affine, proposal.affine.to_points_by_column(standardised)
    unscaled = standardised.shape[1] - affine.dense_count
    constant = (
        affine.log_volume + (affine.dense_count * math.log(math.pi) + unscaled * math.log(2 * math.pi)) / 2
    )
    log_weights = target.compute_log_density(points) - proposal.compute_log_density(standardised) + constant
    return points, np.fmax(log_weights, -np.inf)


def _estimate_log_mean(log_weights: Array) -> LogEstimate:
    weights = np.exp(log_weights - log_weights.max())
    error = weights.std() / weights.mean() / math.sqrt(len(weights))
    return LogEstimate(float(log_weights.max() + np.log(weights.mean())), float(error))


def _is_reliable(log_weights: Array) -> bool:
    weights = np.exp(log_weights - log_weights.max())
    if not weights.sum() ** 2 > MIN_WEIGHT_ESS * weights @ weights:
        return False
    return bool(
        weights.mean() * MAX_SAFE_WEIGHT > 1 or compute_smoothed_weights(log_weights)[1] < MAX_PARETO_K
    )
