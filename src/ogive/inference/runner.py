"""Run a sampler until its draws meet the convergence criteria, or the budget is exhausted."""

from dataclasses import dataclass, replace
from itertools import compress
from math import ceil
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.diagnostics.convergence import Convergence, diagnose_convergence
from ogive.errors import OgiveError
from ogive.inference.budget import Budget
from ogive.inference.planning import Plan, Tuning
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.samplers.base import CHAIN_COUNT, RunStatistics
from ogive.samplers.collapsed.sampler import MAX_MONITORED_EFFECTS
from ogive.text import format_count, format_list

MAX_R_HAT = 1.01
WARMUP_LENGTH = 1500  # transitions, about what a warm-up or a pilot takes
MAX_STORED_VALUES = 250_000_000  # draws times parameters, group effects included


@dataclass(frozen=True)
class PosteriorSample:
    parameters: Array  # (parameter, chain, draw)
    effects: list[Array]  # for each group term: (group, column, draw), perhaps of evenly spaced draws only
    log_prior: Array
    convergence: Convergence
    sampler: str
    statistics: RunStatistics

    @classmethod
    def from_parameters(
        cls, model: Model, values: Parameters, sampler: str, statistics: RunStatistics
    ) -> PosteriorSample:
        reported, effects = model.report_draws(values)
        parameters = reported.reshape(len(reported), CHAIN_COUNT, reported.shape[1] // CHAIN_COUNT)
        log_prior = model.compute_log_prior(values)
        return cls(parameters, effects, log_prior, compute_convergence(parameters), sampler, statistics)

    @property
    def with_effects(self) -> PosteriorSample:
        """The subset of the draws whose effects were stored."""
        step = len(self.log_prior) // self.effects[0].shape[2] if self.effects else 1
        if step == 1:
            return self
        return replace(
            self, parameters=self.parameters[:, :, ::step].copy(), log_prior=self.log_prior[::step]
        )


def compute_convergence(draws: Array) -> Convergence:
    """Diagnose a (parameter, chain, draw) array, which may have zero parameters."""
    if not len(draws):
        return Convergence(*np.empty((len(Convergence._fields), 0)))
    diagnostics = diagnose_convergence(draws)
    diagnostics.r_hat[diagnostics.mcse == 0] = 1  # that of a constant is 0 / 0
    return diagnostics


class _ConvergenceStatus(NamedTuple):
    failure_mask: np.ndarray  # by parameter
    ess_deficit: float  # the required ESS over the smallest, group effects included

    @classmethod
    def from_sample(
        cls, model: Model, sampled: PosteriorSample, effects: Array, draws: int
    ) -> _ConvergenceStatus:
        """Require an ESS of a quarter of the draws, in bulk and tail, and R-hat below 1.01."""
        stats, ess_target = sampled.convergence, draws / 4
        max_r_hat = max(MAX_R_HAT, 1 + 30 / draws)  # it is noisy on short chains, however well they mix
        failing = ~((stats.ess >= ess_target) & (stats.r_hat < max_r_hat))
        for k in np.flatnonzero(stats.mcse == 0):  # the chains never moved, unless the prior is a constant
            prior = model.choices.assigned.get(model.names.all[k])
            failing[k] = not (prior and prior.is_constant)
        min_ess = min(each.ess.min(initial=np.inf) for each in (stats, compute_convergence(effects)))
        return cls(failing, np.fmin(ess_target / min_ess, np.inf))

    @property
    def has_failed(self) -> bool:
        return bool(self.failure_mask.any() or self.ess_deficit > 1)


def run_plan(
    plan: Plan, draws: int, tuning: Tuning, budget: Budget | None = None
) -> tuple[Plan, PosteriorSample, list[str]]:
    """Return the plan that was finally used, the draws, and notes on remaining convergence problems."""
    budget = budget or Budget(plan.model.summary.moments.count)
    model, sampler, length, retunings = plan.model, plan.sampler, ceil(draws / CHAIN_COUNT), 0
    if not plan.get_effects:
        check_storage_limit(draws, len(model.names.all) + model.layout.effect_count)
    progress.set_stage("Sampling")
    sampler.max_thin = tuning.max_thin or sampler.max_thin
    points = sampler.run_chains(length, thin := tuning.initial_thin or sampler.thin)
    while True:
        flat_shape = CHAIN_COUNT * points.shape[1], points.shape[2]
        sampled = PosteriorSample.from_parameters(
            model, plan.to_parameters(points.reshape(flat_shape)), sampler.name, sampler.statistics
        )
        monitored = (
            points.transpose(2, 0, 1)[len(sampled.parameters) :]
            if plan.get_effects
            else _select_effects(sampled)
        )
        status, diverged = (
            _ConvergenceStatus.from_sample(model, sampled, monitored, draws),
            sampler.harmful_divergences,
        )
        budget.remaining -= budget.estimate_cost(model, sampler, draws * thin + WARMUP_LENGTH)
        if not (status.has_failed or diverged) or budget.remaining < 0:
            break
        progress.set_stage("Sampling for longer")
        max_thin = max(
            sampler.max_thin, int(tuning.extension_work / budget.estimate_cost(model, sampler, draws))
        )
        if (
            (diverged or status.ess_deficit > 3)
            and retunings < tuning.max_retuning_count
            and sampler.retune_proposals(points)
        ):
            retunings += 1
            points = sampler.run_chains(length, thin := thin if diverged else min(2 * thin, sampler.max_thin))
        elif plan.fallback and (diverged or thin * max(status.ess_deficit, 2) > sampler.max_thin):
            del sampled, points
            return run_plan(plan.fallback(), draws, tuning, budget)
        elif status.has_failed and thin < max_thin:
            new_thin = min(ceil(thin * np.clip(1.15 * status.ess_deficit, 1.25, 4)), max_thin)
            points, thin = sampler.extend_run(points, thin, new_thin), new_thin
        else:
            break
        del sampled  # with many groups, two sets of draws would double the memory
    if plan.get_effects:
        sampled = replace(sampled, effects=plan.get_effects(length))
    return plan, sampled, _describe_failures(model, sampled.convergence, status, diverged)


def check_storage_limit(draws: int, size: int) -> None:
    if draws * size > MAX_STORED_VALUES:
        max_draws = MAX_STORED_VALUES // size // 40 * 40  # a multiple of the chains times any stride
        raise OgiveError(
            f"{draws:,} draws of {size:,} numbers each are beyond the limit of {MAX_STORED_VALUES:,} "
            f"numbers. Ask for at most {max_draws:,} draws."
        )


def _select_effects(sampled: PosteriorSample) -> Array:
    """Return evenly spaced group effects, with shape (effect, chain, draw)."""
    monitored = [effects[:: ceil(len(effects) / MAX_MONITORED_EFFECTS), -1] for effects in sampled.effects]
    return np.reshape(np.concatenate(monitored) if monitored else [], (-1, *sampled.parameters.shape[1:]))


def _describe_failures(
    model: Model, stats: Convergence, status: _ConvergenceStatus, divergences: int
) -> list[str]:
    notes = []
    if status.has_failed:
        names = list(compress(model.names.all, status.failure_mask)) or ["the group effects"]
        notes.append(
            f"The sampler did not converge well for {format_list(names)}, even after running longer "
            f"(smallest ESS {stats.ess.min():,.0f}, largest R-hat {stats.r_hat.max():.3f}). Treat these "
            "results as rough; tighter priors or fewer terms usually help."
        )
    if divergences:
        notes.append(
            f"{format_count(divergences, 'divergent transition')} remained after shortening the steps, so a "
            "narrow corner of the posterior may be under-explored. Tighter priors usually help."
        )
    return notes
