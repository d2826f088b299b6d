"""A model's prior and likelihood over one vector of coordinates, for the reference sampler."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from random_models import priors
from random_models.likelihood import Likelihood, assemble_values, get_auxiliary_names, get_cut_names
from random_models.priors import DEFAULT_WIDTH, EffectPrior, HorseshoePrior, IndependentPrior, NormalPrior
from random_models.specification import SMOOTH, build_group_columns

AUXILIARY_PRIORS = {"df": "gamma(2, 0.1)", "zi": "uniform(0, 1)", "hu": "uniform(0, 1)"}


class Effects(NamedTuple):
    """One predictor's effects for a group term or a smooth."""

    prior: EffectPrior
    to_origin: np.ndarray  # converts effects for centred columns to those for the columns at zero


class Posterior:
    """`widths` holds the factors by which default priors were widened, and `smooth_basis` is (row, column).

    Arrays of coordinates have shape (coordinate, point). The linear predictors are linear in the natural
    coordinates, in which an intercept or cut point is for the predictors at their means.
    """

    def __init__(self, model, widths, smooth_basis=None):
        self.model, self.widths, self.smooth_basis = model, widths, smooth_basis
        self.likelihood, self.weights = Likelihood(model), model.weights
        self.dimension, self.priors, self.used_width_keys = 0, [], set()
        self.columns = {prefix: {} for prefix in model.predictors}  # by the index of their coordinate
        self.coefficients = {}  # by name, the linear combination of coordinates, as {index: factor}
        self.auxiliary = {}  # by name: index, prior and lower limit
        self.effects = {}  # by (prefix, group term or SMOOTH)

        center, scale = priors.compute_default_scaling(model)
        self.add_coefficients(
            model.main, self.main_prefixes, priors.get_scaling_weights(model), center, scale
        )
        self.add_effects(model.main, self.main_prefixes, scale)
        for name in get_auxiliary_names(model.family) if "s" not in model.table else []:
            if side := model.auxiliary.get(name):
                center = np.log(scale) if name == "sigma" else 0
                self.add_coefficients(side, [f"{name}_"], self.weights, center, 1)
                self.add_effects(side, [f"{name}_"], 1)
            else:
                self.add_auxiliary(name, scale)
        self.designs = {prefix: self.expand_entries(columns).T for prefix, columns in self.columns.items()}
        self.offset = model.table["o"].to_numpy()[:, None] if model.main.has_offset else 0

    @property
    def main_prefixes(self):
        return list(self.model.predictors) if self.model.family == "categorical" else [""]

    def allocate_coordinates(self, *shape):
        """Return the indices of new coordinates."""
        indices = self.dimension + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.dimension += indices.size
        return indices

    def expand_entries(self, entries):
        """Return an array with a leading axis for all coordinates, from its nonzero `entries` by index."""
        array = np.zeros((self.dimension, *np.shape(next(iter(entries.values()), self.weights))))
        for index, entry in entries.items():
            array[index] = entry
        return array

    def get_width(self, *keys):
        """Return the factor of the first of `keys` that was widened, or 1."""
        self.used_width_keys.update(keys)
        return next((self.widths[key] for key in keys if key in self.widths), 1)

    def add_coefficients(self, side, prefixes, weights, center, scale):
        """Add one formula's coefficients. It has several `prefixes` only in a categorical model."""
        model, key_prefix = self.model, prefixes[0] if len(prefixes) == 1 else ""
        columns = pd.DataFrame(model.build_columns(side, model.table), model.table.index)
        means = weights @ columns.to_numpy(float) / weights.sum()
        level_correlation = (np.eye(len(prefixes)) + 1) / 2

        is_ordinal = model.family == "ordinal"
        names = get_cut_names(model) if is_ordinal else [f"{prefix}Intercept" for prefix in prefixes]
        constants, slopes = (
            self.allocate_coordinates(len(names)),
            self.allocate_coordinates(len(prefixes), len(means)),
        )
        if text := model.priors.get(f"{key_prefix}Intercept"):
            self.priors.append(IndependentPrior(constants, text))
        else:
            sd = DEFAULT_WIDTH * scale * self.get_width("cuts" if is_ordinal else f"{key_prefix}Intercept")
            # The likelihood is zero where cut points are out of order, which truncates their prior.
            correlation = np.eye(len(names)) if is_ordinal else level_correlation
            self.priors.append(NormalPrior(constants, center, sd**2 * correlation))
        for position, (name, index) in enumerate(zip(names, constants, strict=True)):
            shifts = (
                zip(slopes[0], means, strict=True)
                if is_ordinal
                else zip(slopes[position], -means, strict=True)
            )
            self.coefficients[name] = {index: 1, **dict(shifts)}
        self.cut_indices = dict(zip(names, constants, strict=True)) if is_ordinal else {}
        for position, prefix in enumerate(prefixes):
            if not is_ordinal:
                self.columns[prefix][constants[position]] = np.ones(len(columns))
            for index, name, mean in zip(slopes[position], columns, means, strict=True):
                self.columns[prefix][index] = columns[name].to_numpy() - mean
                self.coefficients[prefix + name] = {index: 1}

        general = model.priors.get(f"{key_prefix}slopes")
        texts = [model.priors.get(key_prefix + name, general) for name in columns]
        if general == "horseshoe()":
            self.add_horseshoe(slopes, columns, scale)
            return
        self.priors += [IndependentPrior(slopes[:, k], text) for k, text in enumerate(texts) if text]
        if defaulted := [k for k, text in enumerate(texts) if not text]:
            covariance = self.compute_slope_covariance(columns.iloc[:, defaulted], weights, side, key_prefix)
            covariance = (DEFAULT_WIDTH * scale) ** 2 * np.kron(level_correlation, covariance)
            self.priors.append(NormalPrior(slopes[:, defaulted].ravel(), 0, covariance))

    def compute_slope_covariance(self, columns, weights, side, key_prefix):
        """Return the inverse covariance of `columns`, plus the variance that widening adds."""
        moments = np.atleast_2d(np.cov(columns.to_numpy().T, fweights=weights))
        covariance, variables = np.linalg.inv(moments), columns.columns.str.partition("[").get_level_values(0)
        for variable in variables.unique():
            term = SMOOTH if side.has_smooth and variable == "x" else variable
            width = self.get_width(f"slopes of {key_prefix}{term}", f"slopes of {key_prefix}{variable}")
            block = np.ix_(variables == variable, variables == variable)
            covariance[block] += (width**2 - 1) * np.linalg.inv(moments[block])
        return covariance

    def add_horseshoe(self, slopes, columns, scale):
        units = [scale / priors.compute_sd(columns[name], self.weights) for name in columns] * len(slopes)
        expected = min(5, slopes.size / 2)
        noise = 2 if self.model.link == "logit" else 1
        global_scale = noise * expected / (slopes.size - expected) / np.sqrt(self.weights.sum())
        self.priors.append(
            HorseshoePrior(slopes.ravel(), self.allocate_coordinates(2 + slopes.size), units, global_scale)
        )

    def get_effect_owners(self, prefixes):
        """Return the prefixes that have their own effects, including a categorical first level."""
        return [f"{self.model.levels[0]}_", *prefixes] if len(prefixes) > 1 else prefixes

    def add_effects(self, side, prefixes, scale):
        table, owners = self.model.table, self.get_effect_owners(prefixes)
        if len(owners) > len(prefixes):
            scale /= np.sqrt(2)
        for term in [*side.group_terms, *[SMOOTH] * side.has_smooth]:
            if term == SMOOTH:
                design, to_origin, units, key = (
                    self.smooth_basis.T[None],
                    np.eye(1),
                    [DEFAULT_WIDTH],
                    "smooths",
                )
            else:
                columns, key = build_group_columns(term, table), "sd"
                units = [1 / (priors.compute_sd(column, self.weights) or 1) for column in columns.T]
                to_origin = np.eye(len(units))
                if term.correlated:
                    to_origin[0, 1] = -np.average(columns[:, 1], weights=self.weights)
                membership = np.unique(table[term.grouping])[:, None] == table[term.grouping].to_numpy()
                design = (columns @ to_origin).T[:, None] * membership  # (column, group, row)
            for owner in owners:
                texts = [
                    self.model.priors.get(key) or f"exponential({1 / (scale * unit * self.get_width(name))})"
                    for name, unit in zip(get_sd_names(owner, term), units, strict=True)
                ]
                if term != SMOOTH and term.correlated:
                    texts.append(self.model.priors.get("cor", "lkj(1)"))
                prior = EffectPrior(
                    self.allocate_coordinates(*design.shape[:2]), self.allocate_coordinates(len(texts)), texts
                )
                self.priors.append(prior)
                self.effects[owner, term] = Effects(prior, to_origin)
                # The first level's effects are subtracted from every other level's predictor.
                sign, targets = (1, [owner]) if owner in prefixes else (-1, prefixes)
                for prefix in targets:
                    self.columns[prefix] |= zip(prior.indices.flat, sign * np.vstack(design), strict=True)

    def add_auxiliary(self, name, scale):
        if name == "sigma":
            default = f"exponential({1 / (scale * self.get_width(name))})"
        else:
            default = AUXILIARY_PRIORS.get(name) or f"inverse_root_exponential({1 / self.get_width(name)})"
        self.auxiliary[name] = (
            self.allocate_coordinates(1)[0],
            self.model.priors.get(name, default),
            int(name == "df"),
        )

    def transform(self, standard):
        """Return the natural coordinates, and the log determinant of their Jacobian."""
        natural, log_determinant = standard.copy(), np.zeros(standard.shape[1])
        for prior in self.priors:
            natural[prior.indices], term = prior.transform(standard)
            log_determinant += term
        return natural, log_determinant

    def invert(self, natural):
        standard = natural.copy()
        for prior in self.priors:
            standard[prior.indices] = prior.invert(natural)
        return standard

    def compute_auxiliary(self, natural):
        return {
            name: priors.compute_positive(text, natural[index], lower)
            for name, (index, text, lower) in self.auxiliary.items()
        }

    def compute_predictors(self, natural):
        return {
            prefix: design @ natural + (0 if prefix else self.offset)
            for prefix, design in self.designs.items()
        }

    def compute_log_likelihood(self, natural):
        parameters = self.compute_auxiliary(natural) | {
            name: natural[k] for name, k in self.cut_indices.items()
        }
        values = assemble_values(self.model, self.model.table, self.compute_predictors(natural), parameters)
        return self.weights @ self.likelihood.compute_pointwise(values)

    def compute_parameters(self, natural):
        """Return the values of the parameters that `Fit.draws` names."""
        parameters = {
            name: self.expand_entries(entries) @ natural for name, entries in self.coefficients.items()
        }
        parameters |= self.compute_auxiliary(natural)
        covariances = {}
        for (owner, term), effects in self.effects.items():
            root = np.tensordot(effects.to_origin, effects.prior.compute_root(natural), 1)
            covariance = covariances[owner, term] = np.einsum("ikp,jkp->ijp", root, root)
            if self.model.family == "categorical" and owner in self.columns:
                covariance = covariance + covariances.get((f"{self.model.levels[0]}_", term), 0)
            sds = np.sqrt(covariance.diagonal().T)
            parameters |= zip(get_sd_names(owner, term), sds, strict=True)
            if term != SMOOTH and term.correlated:
                parameters[get_correlation_name(owner, term)] = covariance[0, 1] / sds.prod(axis=0)
        return parameters

    def locate_parameters(self, parameters):
        """Return the indices and natural coordinates of the coefficients and auxiliary `parameters`."""
        matrix = np.array([self.expand_entries(entries) for entries in self.coefficients.values()])
        indices = np.flatnonzero(matrix.any(axis=0)).tolist()
        coordinates = list(
            np.linalg.solve(matrix[:, indices], [parameters[name] for name in self.coefficients])
        )
        for name, (index, text, lower) in self.auxiliary.items():
            indices.append(index)
            coordinates.append(priors.build_quantile_map(text, lower).invert(np.log(parameters[name])))
        return indices, np.array(coordinates)


def get_sd_names(prefix, term):
    if term == SMOOTH:
        return [f"sd({prefix}{SMOOTH})"]
    return [f"sd({prefix}{name} | {term.grouping})" for name in term.columns]


def get_correlation_name(prefix, term):
    return f"cor({', '.join(prefix + name for name in term.columns)} | {term.grouping})"
