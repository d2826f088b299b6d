"""The parameters and effects from which each replication's outcomes are simulated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from ogive.design.design import Design
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families import Family
from ogive.model.layout import Layout, ParameterNames
from ogive.model.monotonic import find_curves
from ogive.numerics import Array
from ogive.priors import LKJ, Prior, ScalarPrior, to_prior
from ogive.priors.correlation import list_index_pairs
from ogive.results.predictor import GroupDraws, Predictor
from ogive.results.series import ResidualDraws
from ogive.structures.autoregression import Autoregression
from ogive.structures.unstructured import Unstructured
from ogive.text import format_list, quote_value

MAX_REJECTION_ROUNDS = 200  # so the priors need about 1/200 of their mass on values that are consistent
EIGENVALUE_TOLERANCE = 1e-9  # relative to the largest variance; rounding can make a zero eigenvalue negative


def parse_true_values(parameters: object) -> dict[str, float | Prior]:
    if not isinstance(parameters, Mapping | pd.Series):
        raise OgiveError("parameters takes a dict of numbers or priors, such as {'arm': 0.5, 'sigma': 1}.")
    values: dict[str, float | Prior] = {}
    for name, value in parameters.items():
        if isinstance(value, Real):
            values[str(name)] = float(value)
        elif (prior := to_prior(value)).autoscale or not (
            prior.is_proper and isinstance(prior, ScalarPrior | LKJ)
        ):
            raise OgiveError(
                f"Values of {quote_value(name)} cannot be drawn from {prior}. Give a number, or a proper "
                "prior without autoscale, such as normal(0.5, 0.2)."
            )
        else:
            values[str(name)] = prior.limits[0] if prior.is_constant else prior
    return values


def _are_consistent(step: float | Prior, total: float | Prior, step_count: int) -> bool:
    """Whether both are numbers, and agree to the three digits that a printout shows."""
    if isinstance(step, Prior) or isinstance(total, Prior):
        return False
    return math.isclose(step * step_count, total, rel_tol=0.01)


@dataclass(frozen=True)
class TrueValues:
    design: Design
    family: Family
    parameters: Mapping[str, float | Prior]

    @cached_property
    def names(self) -> ParameterNames:
        return Layout.from_design(self.design, self.family).names

    @cached_property
    def _curves(self) -> dict[str, list[str]]:
        """The names of each monotonic curve's levels, by that of its average step."""
        names, columns = self.names.coefficients, self.design.columns[self.family.coefficient_columns]
        return {names[average]: [names[k] for k in levels] for average, levels in find_curves(columns)}

    @cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = dict.fromkeys(self.names.coefficients, (-math.inf, math.inf))
        for name, parameter in self.family.scalar_parameters.items():
            ranges[name] = parameter.constraint.lower, parameter.constraint.upper
        ranges |= dict.fromkeys(self.names.groups, (0, math.inf))
        parameters = [each for x in self.design.groupings if x.structure for each in x.structure.parameters]
        for covariance in (series.covariance for series in self.design.all_series):
            parameters += covariance.parameters if isinstance(covariance, Autoregression) else ()
        for each in parameters:  # if its prior is on another value, `_find_violations` limits it
            limits = each.constraint.lower, each.constraint.upper
            ranges[each.name] = (-math.inf, math.inf) if each.prior_remark else limits
        return ranges | {name: (-1, 1) for names, _ in self._correlation_matrices for name in names}

    @cached_property
    def _correlation_matrices(self) -> list[tuple[list[str], int]]:
        """The names of each one's correlations, and its order."""
        matrices = [(x.correlation_names, len(x.columns)) for x in self.design.groupings]
        if self.design.residuals and isinstance(covariance := self.design.residuals.covariance, Unstructured):
            matrices.append((covariance.correlation_names, len(covariance.visits)))
        return matrices

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        """Return (parameter, replication) values. Draws that contradict one another are rejected."""
        accepted, has_priors = [], any(isinstance(x, Prior) for x in self.parameters.values())
        for _ in range(MAX_REJECTION_ROUNDS if has_priors else 1):
            values = self._draw_independently(count, rng)
            violations = self._find_violations(values)
            is_valid = ~np.any([np.zeros(count, bool), *violations.values()], axis=0)
            accepted.append(np.reshape([values[name] for name in self.names.all], (-1, count))[:, is_valid])
            if sum(part.shape[1] for part in accepted) >= count:
                return np.hstack(accepted)[:, :count]
        raise OgiveError(max(violations, key=lambda message: violations[message].sum()))

    def build_predictor(self, parameters: Array, rng: np.random.Generator) -> Predictor:
        """Return a predictor of one draw, with the (parameter,) values `parameters` and new effects."""
        design, values = self.design, parameters[:, None]
        covariances = self._compute_covariances(dict(zip(self.names.all, values, strict=True)))
        effects = []
        matrices = list(covariances.values())
        for grouping, covariance in zip(design.groupings, matrices, strict=False):
            variances, axes = np.linalg.eigh(covariance[0])
            root = axes * np.sqrt(np.maximum(variances, 0))
            noise = rng.standard_normal((grouping.item_count, len(root)))
            if structure := grouping.structure:
                indices = [self.names.all.index(each.name) for each in structure.parameters]
                noise = structure.draw_items(parameters[indices], noise)[: len(grouping.levels)]
            effects.append(root @ noise[..., None])
        for smooth, covariance in zip(design.smooths, matrices[len(design.groupings) :], strict=False):
            sds = np.sqrt(smooth.compute_variances(covariance[0].diagonal(), design.states))
            effects.append(sds[:, None, None] * rng.standard_normal((len(smooth.columns), 1, 1)))
        for index, reference in design.reference_terms.items():
            effects[index] -= effects[reference]
        first, last = len(self.names.coefficients), len(values) - len(self.names.groups)
        # The scales describe only new groups, and every group here has its effects.
        groups = [GroupDraws(x, y, values[:0], None) for x, y in zip(design.groupings, effects, strict=False)]
        coefficients = np.vstack([values[:first], *(each[:, 0] for each in effects[len(groups) :])])
        predictors = np.array([column.predictor for column in design.all_columns], int)
        series, predictors = design.residuals, predictors[self.family.coefficient_columns]
        residuals = ResidualDraws(series, values[-len(series.scale_names) :]) if series else None
        return Predictor(self.family, coefficients, values[first:last], groups, predictors, None, residuals)

    def validate_parameters(self) -> None:
        if processes := self.design.processes:
            raise OgiveError(
                f"A simulated study cannot have {quote_value(processes[0].factor.label)}, whose basis is "
                "chosen for the posterior of each fit. Write s() in its place."
            )
        names = self.names.all
        for name, value in self.parameters.items():
            if name not in names:
                raise create_unknown_name_error(
                    f"parameter of this {self.family.name} model called", name, names
                )
            lower, upper = self._ranges[name]
            if isinstance(value, Prior):
                is_valid = max(value.limits[0], lower) < min(value.limits[1], upper)
                is_valid &= not isinstance(value, LKJ) or lower == -1
            else:  # an sd of effects or a probability can be 0, but not sigma or a shape
                is_open = name in self.names.auxiliary and upper == math.inf
                is_valid = (
                    math.isfinite(value) and lower <= value <= upper and not (is_open and value == lower)
                )
            if not is_valid:
                raise OgiveError(
                    f"The parameter {quote_value(name)} lies between {lower:g} and {upper:g}, so it "
                    f"cannot be {value}."
                )
        known = set(self.parameters)
        for average, levels in self._curves.items():
            step, total = self.parameters.get(average), self.parameters.get(levels[-1])
            if step is not None and total is not None and not _are_consistent(step, total, len(levels)):
                raise OgiveError(
                    f"{quote_value(average)} is {quote_value(levels[-1])} divided by {len(levels)}. Give "
                    "either the average step alone, for equal steps, or the value of each level."
                )
            known.update(levels if known.isdisjoint(levels) else [average])
        if missing := [quote_value(name) for name in names if name not in known]:
            raise OgiveError(
                f"Give a value or a prior for {format_list(missing, max_items=40)}. The parameters of this "
                f"{self.family.name} model are {format_list(names, max_items=40)}."
            )

    def _draw_independently(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        values = {}
        for name in filter(self.parameters.__contains__, self.names.all):
            if isinstance(value := self.parameters[name], ScalarPrior):
                values[name] = value.compute_truncated_quantile(rng.random(count), *self._ranges[name])
            elif not isinstance(value, Prior):
                values[name] = np.full(count, value)
        for average, levels in self._curves.items():
            if levels[-1] in values:
                values[average] = values[levels[-1]] / len(levels)
            else:
                values |= {name: k * values[average] for k, name in enumerate(levels, 1)}
        for names, width in self._correlation_matrices:
            if not values.keys() >= set(names):
                values |= self._draw_lkj_correlations(names, width, count, rng)
        return values

    def _draw_lkj_correlations(
        self, names: list[str], width: int, count: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """They are those of a Wishart matrix with 2 eta + width - 1 degrees of freedom."""
        prior, *others = {self.parameters[name] for name in names}
        if others or not isinstance(prior, LKJ):
            raise OgiveError(
                f"An lkj prior is for a whole matrix, so give the same one to {format_list(names)}."
            )
        root, diagonal = np.tril(rng.standard_normal((count, width, width))), np.arange(width)
        root[:, diagonal, diagonal] = np.sqrt(
            rng.chisquare(2 * prior.eta + width - 1 - diagonal, (count, width))
        )
        root /= np.linalg.norm(root, axis=2, keepdims=True)
        pairs = zip(names, list_index_pairs(width), strict=True)
        return {name: np.vecdot(root[:, a], root[:, b]) for name, (a, b) in pairs}

    def _compute_covariances(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Return each term's (draw, column, column) covariance, less any reference term's, by its sds."""
        covariances = {}
        for grouping in self.design.groupings:
            if grouping.is_absorbed:  # its intercepts affect no other estimate, so they can be zero
                covariances[grouping.name] = np.zeros((len(values[self.names.auxiliary[0]]), 1, 1))
                continue
            sds = np.column_stack([values[name] for name in grouping.sd_names])
            correlations = np.tile(np.eye(sds.shape[1]), (len(sds), 1, 1))
            for name, (a, b) in zip(grouping.correlation_names, grouping.correlation_pairs, strict=True):
                correlations[:, a, b] = correlations[:, b, a] = values[name]
            covariances[format_list(grouping.sd_names)] = sds[:, :, None] * correlations * sds[:, None]
        for smooth in self.design.smooths:
            sds = np.column_stack([values[name] for name in smooth.sd_names])
            covariances[format_list(smooth.sd_names)] = sds[:, None] ** 2 * np.eye(sds.shape[1])
        matrices = list(covariances.values())
        for index, reference in self.design.reference_terms.items():
            if index < len(self.design.groupings) or len(matrices[index][0]) == 1:  # te() has its own sds
                matrices[index] -= matrices[reference]
        return covariances

    def _find_violations(self, values: Mapping[str, Array]) -> dict[str, np.ndarray]:
        """Return a mask of the invalid draws for each error message."""
        violations = {}
        for name, prior in self.parameters.items():
            if isinstance(prior, Prior):
                is_valid = (prior.lower <= values[name]) & (values[name] <= prior.upper)
                message = f"{prior} has almost no mass on the values that {quote_value(name)} can take."
                violations[message] = ~(is_valid & np.isfinite(values[name]))
        if self.family.constraint.is_ordered:
            gaps = np.diff([values[name] for name in self.names.auxiliary], axis=0)
            violations[f"The cut points {format_list(self.names.auxiliary)} must increase."] = (
                gaps <= 0
            ).any(0)
        for series in self.design.all_series:
            message = f"The values of {format_list(series.scale_names)} {series.covariance.invalidity}."
            scales = np.column_stack([values[name] for name in series.scale_names])
            violations[message] = series.covariance.find_invalid_values(np.nan_to_num(scales))
        remark = " Each level's sd includes that of the first level." * self.design.has_reference_predictor
        for sds, covariance in self._compute_covariances(values).items():
            variances = np.linalg.eigvalsh(np.nan_to_num(covariance))
            message = f"The values of {sds} and any correlations do not form a covariance matrix.{remark}"
            violations[message] = variances[:, 0] < -EIGENVALUE_TOLERANCE * np.abs(variances).max(axis=1)
        return violations
