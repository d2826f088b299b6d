"""Every bijector's inverse, Jacobian and pull-back, against finite differences of its forward map."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ogive.bijectors
from ogive.bijectors.base import Bijector, ComposedBijector, DirectionalBijector
from ogive.bijectors.constraints import (
    BoundedOrdered,
    Correlation,
    Ordered,
    Positive,
    Real,
    StackedConstraint,
    UnitInterval,
)
from ogive.bijectors.interval import SoftClip
from ogive.bijectors.monotonic import MonotonicSteps
from ogive.bijectors.quantile import QuantileMap
from ogive.bijectors.tails import LowerCompression, Sinh, SoftBoxCox

DIMENSION, POINT_COUNT = 4, 3
FINITE_DIFFERENCE_STEP = 1e-5
SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture(autouse=True, scope="module")
def ignore_floating_point_errors():
    """As in a fit. `SoftClip` computes NaN or infinity in branches that it discards."""
    with np.errstate(invalid="ignore", divide="ignore"):
        yield


def find_subclasses(parent):
    return {each for child in parent.__subclasses__() for each in (child, *find_subclasses(child))}


def find_bijector_classes():
    for module in pkgutil.iter_modules(ogive.bijectors.__path__, "ogive.bijectors."):
        importlib.import_module(module.name)
    classes = {each for each in find_subclasses(Bijector) if not inspect.isabstract(each)}
    classes.remove(MonotonicSteps)  # whose Jacobian is conditional on a mean, as test_monotonic.py tests
    return sorted(classes, key=lambda each: each.__name__)


def build_soft_clip(rng):
    """The columns have no limit, a lower limit, an upper limit, and both."""
    low, high = rng.uniform(-2, 0, DIMENSION), rng.uniform(0.1, 2, DIMENSION)
    low[[0, 2]], high[[0, 1]] = -np.inf, np.inf
    return SoftClip(low, high, rng.uniform(0.5, 2, DIMENSION))


def build_directional(rng):
    """Its rows omit the last coordinate, which its directions move."""
    rows = np.eye(2, DIMENSION - 1) + rng.uniform(-0.3, 0.3, (2, DIMENSION - 1))
    directions = np.column_stack([np.linalg.pinv(rows).T, rng.normal(size=2)])
    return DirectionalBijector(Sinh(rng.normal(size=2)), rows, directions, rng.normal(size=2))


def build_bounded_ordered(rng):
    low, high = np.sort(rng.uniform(-2, 0, DIMENSION)), np.sort(rng.uniform(2, 5, DIMENSION))
    low[rng.random(DIMENSION) < 0.5], high[rng.random(DIMENSION) < 0.5] = -np.inf, np.inf
    return Ordered().restrict_range(np.append(low[:-1], 0), high, 1.0)


def build_quantile_map(rng):
    return QuantileMap(np.linspace(-1.5, 1.5, 7), rng.uniform(0.2, 2, (DIMENSION, 7)).cumsum(axis=1))


BUILDERS = {
    ComposedBijector: lambda rng: ComposedBijector(build_soft_clip(rng), Ordered()),
    DirectionalBijector: build_directional,
    Correlation: lambda rng: Correlation(),
    LowerCompression: lambda rng: LowerCompression(np.append(-np.inf, rng.normal(size=DIMENSION - 1))),
    Ordered: lambda rng: Ordered(),
    BoundedOrdered: build_bounded_ordered,
    Positive: lambda rng: Positive(rng.choice([0.0, 1.0])),
    QuantileMap: build_quantile_map,
    Real: lambda rng: Real(),
    Sinh: lambda rng: Sinh(rng.normal(size=DIMENSION)),
    SoftBoxCox: lambda rng: SoftBoxCox(rng.choice([-1 / 6, 1 / 3], DIMENSION), rng.choice([3.0, 10.0])),
    SoftClip: build_soft_clip,
    StackedConstraint: lambda rng: StackedConstraint((Positive(), UnitInterval(), Real(), Positive(1.0))),
    UnitInterval: lambda rng: UnitInterval(),
}


def compute_central_differences(function, points):
    """Return central differences, with the coordinate that is varied as the last axis."""
    steps = FINITE_DIFFERENCE_STEP * np.eye(points.shape[1])
    return np.stack([function(points + step) - function(points - step) for step in steps], -1) / (
        2 * FINITE_DIFFERENCE_STEP
    )


@pytest.mark.parametrize("bijector_class", find_bijector_classes(), ids=lambda each: each.__name__)
@settings(max_examples=15)
@given(seed=SEEDS, memory_order=st.sampled_from("CF"))
def test_inverse_jacobian_and_pull_back_match_the_forward_map(bijector_class, seed, memory_order):
    assert bijector_class in BUILDERS, f"BUILDERS has no entry for {bijector_class.__name__}"
    rng = np.random.default_rng(seed)
    bijector = BUILDERS[bijector_class](rng)
    assert type(bijector) is bijector_class
    free, gradient = (
        np.array(x, order=memory_order) for x in rng.uniform(-2, 2, (2, POINT_COUNT, DIMENSION))
    )
    if bijector_class is QuantileMap:  # no difference may span a score, where the derivative jumps
        free = np.round(free, 2) + 0.005
    free.flags.writeable = gradient.flags.writeable = False

    values, log_jacobian = bijector.transform(free)
    jacobians = compute_central_differences(bijector.forward, free)
    np.testing.assert_array_equal(bijector.forward(free), values)
    np.testing.assert_allclose(bijector.inverse(values), free, atol=1e-8)
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(jacobians).logabsdet, atol=1e-6)

    expected = np.einsum("pv,pvf->pf", gradient, jacobians)
    jacobian_gradient = compute_central_differences(lambda points: bijector.transform(points)[1], free)
    if bijector_class is QuantileMap:  # by its contract, the gradient is that of a standard normal density
        expected, jacobian_gradient = np.zeros(free.shape), -free
    np.testing.assert_allclose(bijector.pull_back(free, gradient), expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(
        bijector.pull_back(free, gradient, True), expected + jacobian_gradient, rtol=1e-6, atol=1e-6
    )


@given(
    low=st.floats(-1e6, 1e6),
    length=st.floats(1e-6, 1e6),
    width=st.floats(1e-8, 1e8),
    distance=st.floats(-1e4, 1e4),
)
def test_soft_clip_stays_within_its_limits_with_a_finite_jacobian(low, length, width, distance):
    bijector = SoftClip(np.array([low]), np.array([low + length]), width)
    values, log_jacobian = bijector.transform(np.array([[low + distance * width]]))
    assert low <= values[0, 0] <= low + length
    assert np.isfinite(log_jacobian).all()


def test_soft_clip_keeps_the_precision_of_a_value_near_a_limit_of_zero():
    bijector = SoftClip(np.array([0, -np.inf]), np.array([np.inf, 0]), 0.5)
    values = np.outer([1e-200, 1e-20, 1e-3], [1, -1])
    np.testing.assert_allclose(bijector.forward(bijector.inverse(values)), values, rtol=1e-10)


def test_soft_clip_inverse_moves_a_value_beyond_a_limit_inside():
    bijector = SoftClip(np.array([1.0]), np.array([2.0]), 0.5)
    values = bijector.forward(bijector.inverse(np.array([[-5.0], [7.0]])))
    assert 1 < values[0, 0] < 1.1 and 1.9 < values[1, 0] < 2


def test_a_constant_has_a_normal_density_in_place_of_its_jacobian():
    bijector, free = SoftClip(np.array([3.0]), np.array([3.0]), 0.5), np.linspace(0, 6, 7)[:, None]
    values, log_density = bijector.transform(free)
    gradient = bijector.pull_back(free, np.ones(free.shape), True)
    np.testing.assert_array_equal(values, 3)
    np.testing.assert_allclose(log_density, stats.norm(3, 0.5).logpdf(free[:, 0]))
    np.testing.assert_allclose(gradient, (3 - free) / 0.25)
