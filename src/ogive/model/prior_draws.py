"""Independent draws from a model's priors alone."""

import numpy as np

from ogive.errors import OgiveError
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.text import format_list


def require_proper_priors(model: Model) -> None:
    if flat := [name for name, assigned in model.choices.assigned.items() if not assigned.is_proper]:
        raise OgiveError(f"A flat prior cannot be drawn from. Give a proper one for {format_list(flat)}.")


def draw_from_priors(model: Model, count: int, rng: np.random.Generator) -> Parameters:
    require_proper_priors(model)
    prior = model.prior
    normal = prior.normal_means[:, None] + rng.standard_normal((len(prior.normal_means), count))
    values = prior.coefficients.draw_values(count, rng)
    rows, targets = prior.stacked_rows, np.vstack([normal, values.T])
    theta = np.linalg.lstsq(rows, np.pad(targets, ((0, len(rows) - len(targets)), (0, 0))), 1e-15)[0].T
    if prior.steps and prior.step_bijector:  # so far each curve is straight, with the right average step
        theta = np.linalg.lstsq(rows, np.vstack([targets, prior.steps.draw_deviations(theta, rng).T]), 1e-15)[
            0
        ].T
        theta = prior.step_bijector.inverse(theta)
    if prior.limit_bijector:  # from the draws themselves, as rounding in theta could cross a limit
        theta += (prior.coefficients.bijector.inverse(values) - values) @ prior.limit_bijector.directions
    scales = [term.draw_scales(count, rng) for term in model.all_terms]
    effects = [term.draw_effects(free, rng) for term, free in zip(model.all_terms, scales, strict=True)]
    population = np.hstack([theta, prior.auxiliary.draw_free(count, rng)])
    return Parameters(population, np.hstack([theta[:, :0], *scales]), np.hstack([theta[:, :0], *effects]))
