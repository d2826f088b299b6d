"""Predict a Gaussian process away from the fitted rows, where its columns no longer represent it.

A draw's values at the knots are extended by Matheron's rule: a function from the prior, plus the kriged
difference at the knots. See Wilson et al. (2020), "Efficiently sampling functions from Gaussian process
posteriors". A draw is then one function, whichever rows it is evaluated at.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import chdtri

from ogive.design.processes import RemoteSites
from ogive.formula.process_basis import ProcessBasis, compute_correlations
from ogive.formula.sites import compute_squared_distances
from ogive.numerics import Array, Integers
from ogive.numerics.threads import split_range
lazy from ogive.results.result import Result

# Draws with similar lengths share the shortest, and so share their features and one factorisation.
BIN_COUNT = 64
FREQUENCY_COUNT = 16  # in each bin; over all the bins, the prior's correlation is accurate to about 0.02
FREQUENCY_SPREAD = 1.5  # oversamples the high frequencies, which dominate the variance near the data
BATCH_SIZE = 64  # sites whose features in every bin take a few megabytes


class _Extension(NamedTuple):
    lengths: Array  # (bin,)
    frequencies: Array  # (bin, frequency, coordinate)
    bins: Integers  # (draw,)
    coefficients: Array  # (draw, feature)


@dataclass(frozen=True)
class ProcessDraws:
    basis: ProcessBasis
    signs: Array  # for each linear predictor, the multiple of the process that it includes
    values: Array  # (knot, draw)
    sds: Array
    lengths: Array
    seed: tuple[int, int]

    @classmethod
    def list_from_result(cls, result: Result) -> list[ProcessDraws]:
        """Return the draws of each of `Design.processes`. `result` has effects in every draw."""
        design, effects, processes = result.design, result.sampled.effects, []
        draws = dict(zip(result.names.all, result.parameter_draws, strict=True))
        for index, smooth in enumerate(design.smooths, len(design.groupings)):
            if not smooth.factor.is_process:
                continue
            values, signs = effects[index][:, 0], np.eye(len(design.predictor_names))[smooth.predictor]
            if index in design.reference_terms:
                values = values + effects[design.reference_terms[index]][:, 0]
            elif design.has_reference_predictor:
                signs = signs - 1
            basis = ProcessBasis.from_state(design.states[smooth.factor.label])
            sds, lengths = (draws[name] for name in smooth.scale_names)
            processes.append(cls(basis, signs, values, sds, lengths, (result.derive_seed(), index)))
        return processes

    @cached_property
    def _extension(self) -> _Extension:
        rng, knots, count = np.random.default_rng(self.seed), self.basis.knots, len(self.sds)
        members = np.array_split(np.argsort(self.lengths, kind="stable"), min(BIN_COUNT, count))
        lengths, shape = self.lengths[[each[0] for each in members]], (len(members), FREQUENCY_COUNT)
        radii = np.sqrt(
            chdtri(len(knots), (np.arange(FREQUENCY_COUNT) + rng.random(shape)) / FREQUENCY_COUNT)
        )
        variances = np.tile(np.exp((1 - FREQUENCY_SPREAD**2) * radii**2 / 2), 2)
        variances *= 2 / variances.sum(axis=1, keepdims=True)
        frequencies = rng.standard_normal((*shape, len(knots)))
        frequencies *= (FREQUENCY_SPREAD * radii / np.linalg.norm(frequencies, axis=2) / lengths[:, None])[
            ..., None
        ]
        bins, coefficients = np.empty(count, int), np.empty((count, len(self.basis) + 2 * FREQUENCY_COUNT))
        for k, draws in enumerate(members):
            [features] = self._compute_features(lengths[[k]], frequencies[[k]], knots)
            correlations, waves = np.split(features, [len(self.basis)])
            noise = self.sds[draws, None] * rng.standard_normal((len(draws), len(features)))
            nugget, amplitudes = np.hsplit(noise, [len(self.basis)])
            amplitudes *= np.sqrt(variances[k])
            differences = self.values[:, draws] - (amplitudes @ waves + np.sqrt(self.basis.jitter) * nugget).T
            factor = cho_factor(correlations + self.basis.jitter * np.eye(len(self.basis)))
            bins[draws], coefficients[draws] = k, np.hstack([cho_solve(factor, differences).T, amplitudes])
        return _Extension(lengths, frequencies, bins, coefficients)

    def _compute_features(self, lengths: Array, frequencies: Array, points: Array) -> Array:
        """Return the (bin, feature, point) correlations with the knots, followed by the Fourier features."""
        knots = self.basis.knots
        correlations = compute_correlations(compute_squared_distances(knots, points), lengths[:, None, None])
        phases = frequencies @ (points - knots[:, :1])
        return np.concatenate([correlations, np.cos(phases), np.sin(phases)], axis=1)

    def compute_corrections(self, sites: RemoteSites, draws: Integers, weight: Array | None = None) -> Array:
        """Return the (row, draw) values of the process less those of its columns, or `weight` times them."""
        rows = np.flatnonzero(sites.share)
        points, inverse = np.unique(sites.points[:, rows], axis=1, return_inverse=True)
        if weight is not None:
            totals = np.bincount(inverse, (weight * sites.share)[rows], points.shape[1])
            return self._compute_differences(points, draws, totals[:, None])[0]
        corrections = np.zeros((len(sites.share), len(draws)))
        corrections[rows] = sites.share[rows, None] * self._compute_differences(points, draws)[inverse]
        return corrections

    def _compute_differences(self, points: Array, draws: Integers, totals: Array | None = None) -> Array:
        """Return shape (point, draw), or a single row for the sum of the points with weights `totals`."""
        extension = self._extension
        bins, indices = np.unique(extension.bins[draws], return_inverse=True)
        lengths, frequencies = extension.lengths[bins], extension.frequencies[bins]
        members = np.split(np.argsort(indices, kind="stable"), np.bincount(indices).cumsum()[:-1])

        def multiply_features(features: Array) -> Array:
            values = np.empty((len(draws), features.shape[2]))
            for own, each in zip(members, features, strict=True):
                values[own] = extension.coefficients[draws[own]] @ each
            return values.T

        columns, batches = self.basis.evaluate_columns(points), split_range(points.shape[1], BATCH_SIZE)
        features = (self._compute_features(lengths, frequencies, points[:, batch]) for batch in batches)
        if totals is None:
            return np.vstack(list(map(multiply_features, features))) - (columns.T @ self.values)[:, draws]
        summed = np.sum([each @ totals[batch] for each, batch in zip(features, batches, strict=True)], axis=0)
        return multiply_features(summed) - ((columns @ totals).T @ self.values)[:, draws]
