"""A model without its rows: names, coordinates and priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np

from ogive.design.design import Design
from ogive.families import Family
from ogive.model.choices import AT_MEANS, PARTLY_WIDENED, WIDENED, PriorChoices, reject_spikes
from ogive.model.coefficient_prior import PredictorPrior, build_joint_prior
from ogive.model.coordinates import Coordinates
from ogive.model.default_slopes import DefaultSlopes
from ogive.model.layout import Layout, ParameterNames, Parameters, build_slices
from ogive.model.monotonic import restore_levels
from ogive.model.predictors import LinearPredictor
from ogive.model.prior import JointPrior
from ogive.model.summary import DataSummary
from ogive.model.terms import build_terms
from ogive.numerics import Array
from ogive.terms import GaussianTerm, GroupTerm, HorseshoeTerm, SmoothTerm, Term
lazy from ogive.terms.residual import ResidualTerm


@dataclass(frozen=True)
class Model:
    design: Design
    family: Family
    layout: Layout
    summary: DataSummary
    predictors: list[LinearPredictor]
    choices: PriorChoices
    prior: JointPrior
    default_slopes: list[tuple[slice, DefaultSlopes]]  # each with its predictor's column slice
    terms: list[GaussianTerm]
    # Changes in the coefficients, along which no prior is widened.
    unbounded_directions: Sequence[Sequence[float]] = ()
    horseshoe: HorseshoeTerm | None = None  # whose columns the `design` and the `layout` omit

    @classmethod
    def from_design(
        cls, design: Design, family: Family, summary: DataSummary, priors: Mapping[str, object]
    ) -> Model:
        if design.has_reference_predictor:
            family = replace(family, has_reference_predictor=True)
        layout, predictors = (
            Layout.from_design(design, family),
            LinearPredictor.build_all(design, family, summary),
        )
        choices = PriorChoices(priors, set(layout.names.all), predictors[0].noise_scale, {})
        parts = PredictorPrior.build_all(predictors, layout.names.coefficients, choices, family)
        if priors:
            parts = [part.whiten_coordinates(summary.moments.count) for part in parts]
        model = cls._from_parts(design, family, layout, replace(summary, subsample=[]), parts, choices)
        reject_spikes(model.prior.coefficients)
        reject_spikes(model.prior.auxiliary)
        return model

    def widen_defaults(
        self, widths: Mapping[str, float], unbounded_directions: Sequence[Sequence[float]]
    ) -> Model:
        """Widen the default priors by `widths`, except along `unbounded_directions`. Theta is unchanged."""
        choices = PriorChoices(self.choices.user_priors, self.choices.parameters, self.scale, widths)
        parts = PredictorPrior.build_all(
            self.predictors, self.layout.names.coefficients, choices, self.family
        )
        wider = Model._from_parts(self.design, self.family, self.layout, self.summary, parts, choices)
        model = replace(wider, horseshoe=self.horseshoe)
        if not (widths and unbounded_directions):
            return model
        for name, text in choices.descriptions.items():
            if name not in (*self.names.auxiliary, *self.names.groups):
                choices.descriptions[name] = text.replace(WIDENED, PARTLY_WIDENED)
        directions = self.coordinates.solve_theta(np.array(unbounded_directions))
        prior = model.prior.restore_defaults_along(directions, self.widen_defaults({}, []).prior)
        return replace(model, prior=prior, unbounded_directions=unbounded_directions)

    @classmethod
    def _from_parts(
        cls,
        design: Design,
        family: Family,
        layout: Layout,
        summary: DataSummary,
        parts: list[PredictorPrior],
        choices: PriorChoices,
    ) -> Model:
        predictors = [part.predictor for part in parts]
        prior = build_joint_prior(
            parts, choices.build_auxiliary_block(family, predictors[0].baseline), family
        )
        if prior.auxiliary.is_restricted:
            family = replace(family, restricted_bijector=prior.auxiliary.bijector)
        slopes = [(part.predictor.column_slice, part.slopes) for part in parts if part.slopes]
        terms = build_terms(
            design, summary.moments, [each.scale for each in predictors], choices, predictors[0].noise_scale
        )
        return cls(design, family, layout, summary, predictors, choices, prior, slopes, terms)

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates.from_parts([each.coordinates for each in self.predictors])

    @cached_property
    def theta_slices(self) -> list[slice]:
        """Each predictor's part of theta."""
        return build_slices(each.size for each in self.predictors)

    @cached_property
    def metric(self) -> Array:
        """The norm of `metric @ theta` is that of the predictors, each in units of its own scale."""
        scales = np.repeat([each.scale for each in self.predictors], [each.size for each in self.predictors])
        return self.coordinates.metric / scales

    @property
    def collinear_mask(self) -> np.ndarray:
        """The columns that are collinear, or nearly."""
        return np.concatenate([each.axes.collinear_mask for each in self.predictors])

    @cached_property
    def group_terms(self) -> list[GroupTerm]:
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @cached_property
    def smooths(self) -> list[SmoothTerm]:
        return [term for term in self.terms if isinstance(term, SmoothTerm)]

    @property
    def residuals(self) -> ResidualTerm | None:
        return cast("ResidualTerm", self.terms[-1]) if self.design.residuals else None

    @property
    def all_terms(self) -> list[Term]:
        return [*self.terms, self.horseshoe] if self.horseshoe else [*self.terms]

    @cached_property
    def names(self) -> ParameterNames:
        return (
            Layout.from_design(self.horseshoe.design, self.family) if self.horseshoe else self.layout
        ).names

    @property
    def prior_descriptions(self) -> dict[str, str]:
        """The priors' text for the summary. The horseshoe's columns are centred, like any others."""
        descriptions = dict(self.choices.descriptions)
        if term := self.horseshoe:
            predictors = (self.predictors[k] for k in set(term.column_predictors))
            for name in {
                each.columns[0].name for each in predictors if self.has_prior_at_means(each)
            } & descriptions.keys():
                descriptions[name] += AT_MEANS * (AT_MEANS not in descriptions[name])
            descriptions[term.name] = term.description
        if self.family.link.is_bounded:
            descriptions["each row's probability"] = "between 0 and 1, which truncates the priors above"
        return descriptions

    def has_prior_at_means(self, predictor: LinearPredictor) -> bool:
        """Whether `predictor` has an intercept whose prior is for the columns at their means."""
        if predictor.is_centred or not predictor.has_intercept:
            return predictor.has_intercept
        prior = self.choices.assigned[self.layout.names.coefficients[predictor.column_slice.start]]
        return any(prior is default for default in self.choices.defaults.values())

    @property
    def scale(self) -> float:
        return self.choices.scale

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether the coefficients and effects are exactly normal, given the other parameters."""
        return self.family.is_least_squares and not (self.prior.non_normal_priors or self.prior.steps)

    def select_names(self, mask: np.ndarray) -> list[str]:
        """Return the coefficient names of the columns in `mask`."""
        return list(compress(self.layout.names.coefficients, mask[self.family.coefficient_columns]))

    def build_population(self, main: np.ndarray, auxiliary: Array) -> Array:
        """Return a starting point, from the main predictor's theta and each auxiliary parameter's link."""
        predicted = self.family.predictor_mask
        pairs = zip(self.predictors[1:], auxiliary[predicted], strict=True)
        other_thetas = [each.fit_constant(x - each.offset) for each, x in pairs]
        return self.from_links(np.concatenate([main, *other_thetas, auxiliary[~predicted]]))

    def to_links(self, population: Array) -> Array:
        """Return the point in the coordinates that it would have if no prior had limits."""
        theta, free = np.hsplit(population[None], [self.prior.size])
        return np.append(self.prior.constrain_theta(theta), self.prior.auxiliary.to_links(free))

    def from_links(self, links: Array) -> Array:
        theta, auxiliary = np.hsplit(links[None], [self.prior.size])
        return np.append(self.prior.unconstrain_theta(theta), self.prior.auxiliary.from_links(auxiliary))

    def compute_typical_auxiliary(self, population: Array) -> Array:
        """Return each auxiliary parameter's link. One that has a formula is at its predictors' means."""
        population = self.to_links(population)
        values, predicted = np.empty(len(self.family.predictor_mask)), self.family.predictor_mask
        pairs = zip(self.predictors[1:], self.theta_slices[1:], strict=True)
        values[predicted] = [
            each.coordinates.anchor @ population[theta] + each.offset for each, theta in pairs
        ]
        values[~predicted] = population[self.layout.auxiliary]
        return values

    def build_initial_values(self, population: Array) -> Parameters:
        """Return one point with this `population`, the terms' initial scales and zero effects."""
        scales = np.concatenate([population[:0], *(term.initial_scales for term in self.terms)])
        return Parameters(population[None], scales[None], np.zeros((1, self.layout.effect_count)))

    def split_by_term(self, values: Parameters) -> list[tuple[GaussianTerm, Array, Array]]:
        """Return each term, its scales, and its effects as (point, group, column)."""
        return [
            (
                x,
                values.scales[:, x.scale_slice],
                values.effects[:, x.effect_slice].reshape(len(values.effects), x.group_count, x.width),
            )
            for x in self.terms
        ]

    def report_draws(self, values: Parameters) -> tuple[Array, list[Array]]:
        """Return the (parameter, draw) values of `names`, and each term's (group, column, draw) effects."""
        theta, free = np.hsplit(values.population, [self.prior.size])
        coefficients = self.coordinates.basis @ self.prior.constrain_theta(theta).T
        if self.prior.bounds:
            self._restore_bounded_coefficients(coefficients, theta)
        if self.prior.steps:
            restore_levels(coefficients, self.design.columns, self.prior.compute_step_factors(theta))
        if term := self.horseshoe:
            coefficients = term.insert_slopes(coefficients, values.effects[:, term.effect_slice])
        auxiliary = self.prior.auxiliary.bijector.forward(free).T
        if not self.family.has_intercept:
            coefficients, auxiliary = coefficients[1:], auxiliary - coefficients[0]
        states, by_term = self.split_by_term(values), []
        for k, (gaussian_term, scales, effects) in enumerate(states):
            root = gaussian_term.compute_root(scales)
            if (reference := self.design.reference_terms.get(k)) is not None:
                _, reference_scales, reference_effects = states[reference]
                root = np.dstack([root, gaussian_term.compute_root(reference_scales)])
                effects = effects - reference_effects
            reported, effects = gaussian_term.report_draws(root, effects)
            by_term.append((np.vstack([reported, gaussian_term.report_parameters(scales).T]), effects))
        draws = np.vstack([coefficients, auxiliary, *(x for x, _ in by_term)])
        for name, row in zip(
            self.names.auxiliary + self.names.groups, draws[len(coefficients) :], strict=True
        ):
            if self.choices.user_priors and (prior := self.choices.assigned[name]).has_limits:
                clipped = row.clip(*prior.limits)  # where only rounding has crossed a limit
                np.copyto(row, clipped, where=np.isclose(row, clipped, rtol=1e-12, atol=1e-14))
        return draws, [x for _, x in by_term[: len(self.design.effect_shapes)]]

    def _restore_bounded_coefficients(self, coefficients: Array, theta: Array) -> None:
        """Overwrite bounded `coefficients` with the bijector's values, which cannot round beyond a limit."""
        block, first = self.prior.coefficients, self.family.coefficient_columns.start
        values = block.bijector.forward(theta @ self.prior.non_normal_rows.T).T
        for name, row, draws in zip(block.names, self.prior.non_normal_rows, values, strict=True):
            index = first + self.layout.names.coefficients.index(name)
            if np.array_equal(row, self.coordinates.basis[index]):  # an intercept's may be at the means
                coefficients[index] = draws

    def compute_log_prior(self, values: Parameters) -> Array:
        """Return the log prior density of the constrained values of all parameters except the effects."""
        scales = sum(x.compute_reported_log_prior(values.scales[:, x.scale_slice]) for x in self.all_terms)
        return self.prior.compute_value_log_density(values.population) + scales
