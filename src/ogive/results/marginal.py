"""Expected values over the distribution of group effects, in each row and draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ogive.families import Distribution, Family
from ogive.families.bernoulli import Bernoulli
from ogive.numerics import Array, Integers
from ogive.numerics.quadrature import build_hermite_rule, build_normal_rule
from ogive.numerics.threads import split_range
from ogive.results.quantities import MEAN, Quantity

BATCH_SIZE = 32_768  # (row, node, draw) values in one evaluation: few enough to stay in the cache
# The largest distance between nodes: in widths of the integrand's transition, and in sds of the normal
# density. Together they keep the error below 1e-5.
MAX_RELATIVE_STEP, MAX_STEP = 0.6, 1.2
# The Gauss-Hermite order that keeps the error below 1e-5, as a polynomial in sd / transition width. It is
# fitted to the logistic function, which needs the highest order, and holds up to `MAX_HERMITE_ORDER`.
HERMITE_ORDER_POLYNOMIAL, MAX_HERMITE_ORDER = (16.0, 9.0, 1.4), 11
# The transition width in the log of a sigma or shape. It scales eta, so it acts more sharply than eta does.
LOG_SCALE_WIDTH = 0.5
# In sds. The first omits 4e-8 of a normal distribution. In a plane the second omits 1e-5, and a quarter of
# the nodes.
LINE_RADIUS, BALL_RADIUS = 5.5, 4.8
MAX_RADIUS_INCREASE = 30  # beyond it, the nodes' weights underflow


def list_divergent_predictors(family: Family, quantity: Quantity | None = None) -> list[int]:
    """The linear predictors in which normal group effects make `quantity`, or else the mean, infinite."""
    names = (quantity or MEAN).list_divergent_parameters(family)
    return [index for index, name in enumerate(family.predictor_names) if index and name in names]


@dataclass(frozen=True)
class Marginal:
    """A distribution whose linear predictors have a further normal term, which is to be integrated out."""

    conditional: Distribution  # with that term at zero
    covariance: Array | None  # (predictor, predictor, row or 1, draw) of that term; None if there is none

    @property
    def has_variance(self) -> np.ndarray:
        """Whether each row has a normal term. The length is 1 if all rows agree."""
        return np.zeros(1, bool) if self.covariance is None else self.covariance.any(axis=(0, 1, 3))

    def shift_predictor(self, predictor: int, step: float) -> Marginal:
        return replace(self, conditional=self.conditional.shift_predictor(predictor, step))

    def compute_curves(self, quantity: Quantity = MEAN, reference: Marginal | None = None) -> list[Array]:
        """Return the expectations of `quantity.evaluate`.

        The quadrature nodes are those of `reference`, so that a finite difference from it is smooth.
        """
        family, covariance, reference = self.conditional.family, self.covariance, reference or self
        if covariance is None or reference.covariance is None or quantity.ignores_group_variance:
            return quantity.evaluate(self.conditional)
        has_zero_formula = family.base and family.auxiliary[-1].name == family.predictor_names[-1]
        if has_zero_formula and not quantity.is_truncated and reference.covariance[-1, -1].any():
            remainder = self._integrate_zero_probability(reference)
            return remainder.compute_curves(quantity, reference._drop_last_variance())
        closed_form = quantity.has_closed_form(family)
        numeric = [
            index
            for index, name in enumerate(family.predictor_names)
            if reference.covariance[index, index].any()
            and (not closed_form if index == 0 else quantity.depends_on(family, name))
        ]
        if not numeric:
            return quantity.evaluate(self.conditional, covariance[0, 0] if closed_form else None)
        root = _compute_root_columns(covariance, numeric)
        # Given the terms that are integrated numerically, eta is normal with this variance.
        residual = np.maximum(covariance[0, 0] - np.square(root[0]).sum(axis=0), 0) if closed_form else None
        curves = np.empty(0)
        for draws, rule in reference._split_by_rule(numeric, quantity):
            values = _integrate_curves(
                _select_draws(self.conditional, draws),
                quantity,
                root[..., draws],
                None if residual is None else residual[:, draws],
                *rule,
            )
            curves = curves if curves.size else np.empty((len(values), *self.conditional.eta.shape))
            curves[..., draws] = values
        for index in list_divergent_predictors(family, quantity):
            curves = np.where(covariance[index, index] > 0, np.inf, curves)
        return list(curves)

    def _integrate_zero_probability(self, reference: Marginal) -> Marginal:
        """Replace the probability of an excess zero with its mean, which removes a dimension of quadrature.

        Any expectation is linear in that probability, and its group effects are independent of the others.
        """
        assert self.covariance is not None and reference.covariance is not None
        conditional = self.conditional
        zeros = Distribution(Bernoulli("logit"), conditional.linked_auxiliary[-1], (), conditional.response)
        [probability] = Marginal(zeros, self.covariance[-1:, -1:]).compute_curves(
            reference=Marginal(zeros, reference.covariance[-1:, -1:])
        )
        averaged = replace(conditional, auxiliary=(*conditional.auxiliary[:-1], probability))
        return replace(self._drop_last_variance(), conditional=averaged)

    def _drop_last_variance(self) -> Marginal:
        covariance = np.array(self.covariance)
        covariance[-1, -1] = 0
        return replace(self, covariance=covariance)

    def _split_by_rule(
        self, predictors: list[int], quantity: Quantity
    ) -> Iterator[tuple[Integers, tuple[Array, Array]]]:
        """Yield batches of draws with their nodes and weights. Rounded steps let draws share rules."""
        assert self.covariance is not None
        family, sds = self.conditional.family, np.sqrt(np.einsum("kkrd->krd", self.covariance))
        widths = [quantity.compute_width(self.conditional)] + [
            LOG_SCALE_WIDTH if each.constraint.support == "positive" else family.curve_width
            for each in family.auxiliary
            if each.name in family.predictor_names[1:]
        ]
        steepness = np.max([(sds[index] / widths[index]).max(axis=0) for index in predictors], axis=0)
        densities = np.hypot(1 / MAX_STEP, np.fmax(steepness, 0) / MAX_RELATIVE_STEP)
        steps = 2 ** (-np.ceil(4 * np.log2(densities)) / 4)
        # exp(sd z) times the normal density peaks at z = sd.
        peaks = np.ceil(sds.max(axis=(0, 1)) * quantity.get_growth_rate(family))
        radii = (LINE_RADIUS if len(predictors) == 1 else BALL_RADIUS) + np.fmin(peaks, MAX_RADIUS_INCREASE)
        orders = np.ceil(np.polyval(HERMITE_ORDER_POLYNOMIAL, steepness))
        orders[~(orders <= MAX_HERMITE_ORDER)] = 0
        for first in np.unique(orders + steps / 2, return_index=True)[1]:  # each pair, as a step is below 2
            step, order = float(steps[first]), int(orders[first])
            draws = np.flatnonzero((steps == step) & (orders == order))
            radius = float(radii[draws].max())
            rule = build_normal_rule(len(predictors), step, radius)
            if 0 < order ** len(predictors) < len(rule[1]):
                rule = build_hermite_rule(len(predictors), order, radius)
            yield from (
                (draws[batch], rule)
                for batch in split_range(len(draws), BATCH_SIZE // len(self.conditional.eta))
            )


def _compute_root_columns(covariance: Array, pivots: list[int]) -> Array:
    """Return the (predictor, pivot, row, draw) Cholesky columns for `pivots`. A zero pivot is allowed."""
    columns: list[Array] = []
    for pivot in pivots:
        column = covariance[:, pivot] - sum(each * each[pivot] for each in columns)
        is_positive = column[pivot] > 1e-12 * covariance[pivot, pivot]
        columns.append(column / np.sqrt(np.where(is_positive, column[pivot], np.inf)))
    return np.stack(columns, axis=1)


def _select_draws(distribution: Distribution, draws: Integers) -> Distribution:
    auxiliary = tuple(each.take(draws, axis=-1) for each in distribution.auxiliary)
    return replace(distribution, eta=distribution.eta.take(draws, axis=1), auxiliary=auxiliary)


def _integrate_curves(
    distribution: Distribution,
    quantity: Quantity,
    root: Array,
    residual: Array | None,
    nodes: Array,
    weights: Array,
) -> Array:
    """Return the (curve, row, draw) integrals. A batch of nodes is evaluated at once, as extra draws."""
    if quantity.uses_family_curves and residual is None:
        integrals = distribution.family.integrate_curves(distribution, root, nodes, weights)
        if integrals is not None:
            return integrals
    (row_count, draw_count), total = distribution.eta.shape, np.zeros(())
    # The main predictor is last, so that `distribution` applies the others' link functions only once.
    predictors = np.flatnonzero(root.any(axis=(1, 2, 3))).tolist()[::-1]
    for batch in split_range(len(weights), BATCH_SIZE // distribution.eta.size):
        draws = np.tile(np.arange(draw_count), len(weights[batch]))
        shifted = _select_draws(distribution, draws) if len(draws) > draw_count else distribution
        for index in predictors:
            shift = np.einsum("nk,krd->rnd", nodes[batch], root[index])
            shifted = shifted.shift_predictor(index, shift.reshape(len(shift), -1))
        curves = quantity.evaluate(shifted, None if residual is None else residual[:, draws])
        total = total if total.ndim else np.zeros((len(curves), row_count, draw_count))
        for subtotal, curve in zip(total, curves, strict=True):
            subtotal += np.einsum("n,rnd->rd", weights[batch], curve.reshape(row_count, -1, draw_count))
    return total
