"""Hamiltonian transitions within a Gibbs sampler, whose other steps give each chain its own likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ogive.bijectors.base import Bijector
from ogive.inference.laplace.approximation import refit_conditional
from ogive.inference.laplace.conditional_gaussian import Sparsity
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.inference.modes.mode import Mode
from ogive.inference.posterior import Posterior
from ogive.inference.transformed import Reparameterisation, TransformedTarget, shorten_tails
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.samplers.base import AffineTransform
from ogive.samplers.hamiltonian import HamiltonianSampler

MAX_CHAIN_COUNT = 32  # more would not reduce Python's share of the time much further
MAX_STEP = 0.8  # the Gaussian part alone would allow 2, at which chains stick in the tail of an sd


class _ChainHierarchicalPosterior(HierarchicalPosterior):
    """All the chains are one batch, because the likelihood matches them to their data by index."""

    def compute_batch_size(self, row_count: int) -> int:
        return MAX_CHAIN_COUNT


@dataclass(frozen=True)
class _ChainPosterior(Posterior):
    """It has none of the optimisations that read the rows of one likelihood."""

    def estimate_with_gradient(self, points: Array) -> tuple[Array, Array, Array]:
        return super(Posterior, self).estimate_with_gradient(points)

    def split_dynamics(self, points: Array, affine: AffineTransform) -> None:
        return None


class ConditionalSampler(ABC):
    """`values` have a row per chain, as does the `data` that they differ in. Refit before advancing."""

    def __init__(self, model: Model, mode: Mode, rng: np.random.Generator) -> None:
        self.model, self.target = model, mode.target
        if isinstance(mode.target, HierarchicalPosterior):  # its surrogate would ignore the chains' data
            values = {field.name: getattr(mode.target, field.name) for field in fields(mode.target)}
            self.target = replace(_ChainHierarchicalPosterior(**values), surrogate_centre=None)
        else:
            self.target = _ChainPosterior(mode.target.likelihood, model.prior)
        self.transformed_target = shorten_tails(mode.target, mode.affine)
        self.sampler = HamiltonianSampler(self.transformed_target, mode.affine, rng, retries_failures=False)
        self.states: list = []

    @abstractmethod
    def build_likelihood(self, data: Array) -> Likelihood:
        """Return the likelihood of one point for each row of `data`."""

    @abstractmethod
    def build_typical_rows(self, data: Array) -> tuple[Array, Rows]:
        """Return the data of one typical chain, and its rows."""

    def build_shear(self, data: Array) -> Bijector | None:
        """Return any change of theta and the effects that makes each chain's likelihood like the typical one.

        Its Jacobian must be 1.
        """
        return None

    def refit_approximation(self, values: Parameters, data: Array) -> None:
        """Fit any conditional Gaussian approximation to a typical chain's rows."""
        if isinstance(self.target, HierarchicalPosterior):
            (typical, rows), shear = self.build_typical_rows(data), self.build_shear(data)
            fitted = self._map_unknowns(shear.inverse, values) if shear else values
            theta, auxiliary = np.hsplit(fitted.population, [self.model.prior.size])
            target, conditional = self.target, self.target.conditional
            if rows.effect_value is not target.likelihood.collect_rows().effect_value:
                conditional = replace(conditional, sparsity=Sparsity.from_rows(self.model, rows))
            likelihood = Likelihood.from_rows(self.model.family, rows)
            refitted = refit_conditional(
                replace(target, likelihood=likelihood, conditional=conditional),
                theta,
                fitted.effects,
                target.pack_hypers(auxiliary.mean(axis=0), fitted.scales.mean(axis=0)),
            )
            self.target = (
                target if refitted.conditional is conditional else refitted
            )  # if the refit overflowed
            self.centre = Parameters(*(field.mean(axis=0, keepdims=True) for field in fitted))
            self.centre_gradient = self._compute_gradients(self.build_likelihood(typical), 1)
        self.states = []
        self.sampler.set_points(self._set_data(values, data))

    def adapt_affine(self) -> None:
        """Fit the sampler's affine transform to the states since the last call."""
        states, self.states = self.states, []
        self.sampler.adapt_affine(states)

    def advance_chains(self, values: Parameters, data: Array, is_tuning: bool) -> Parameters:
        sampler = self.sampler
        sampler.state = sampler.state._replace(
            position=sampler.affine.to_standard(self._set_data(values, data))
        )
        sampler.outer.size = min(sampler.outer.size, MAX_STEP)
        state = sampler.advance_after_change(is_tuning)
        self.states += [state] if is_tuning else []
        return sampler.target.to_parameters(sampler.affine.to_points(state.position))

    def _set_data(self, values: Parameters, data: Array) -> Array:
        """Set the sampler's target for this `data`, and return the points that represent `values`."""
        target: Any = replace(self.target, likelihood=self.build_likelihood(data))
        if isinstance(target, HierarchicalPosterior):
            shear = self.build_shear(data)
            changes = self._compute_gradients(target.likelihood, len(data), shear) - self.centre_gradient
            conditional = target.conditional.add_gradients(*np.hsplit(changes, [self.model.prior.size]))
            change = Reparameterisation(shear) if shear else None
            target = replace(target, conditional=conditional, change=change)
            values = self._map_unknowns(shear.inverse, values) if shear else values
        self.sampler.target = target
        if not isinstance(self.transformed_target, TransformedTarget):
            return target.to_points(values)
        self.sampler.target = replace(self.transformed_target, base=target)
        return self.transformed_target.change.bijector.inverse(target.to_points(values))

    def _map_unknowns(self, function: Callable[[Array], Array], values: Parameters) -> Parameters:
        """Apply `function` to theta and the effects."""
        theta, auxiliary = np.hsplit(values.population, [self.model.prior.size])
        theta, effects = np.hsplit(function(np.hstack([theta, values.effects])), [theta.shape[1]])
        return Parameters(np.hstack([theta, auxiliary]), values.scales, effects.copy())

    def _compute_gradients(
        self, likelihood: Likelihood, chain_count: int, shear: Bijector | None = None
    ) -> Array:
        """Return each chain's gradient in theta and the effects, at the centre."""
        centres = Parameters(*(field.repeat(chain_count, axis=0) for field in self.centre))
        population, _, effects = self._map_unknowns(shear.forward, centres) if shear else centres
        terms = likelihood.evaluate_points(self.model.prior.constrain_theta(population), 1, effects)
        gradients = np.nan_to_num(
            np.hstack([self.model.prior.pull_back(population, terms.theta), terms.effects])
        )
        return shear.pull_back(gradients, gradients) if shear else gradients  # it is linear
