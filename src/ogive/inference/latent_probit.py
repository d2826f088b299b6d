"""Build Albert and Chib's latent-variable Gibbs sampler for a probit model."""

import numpy as np

from ogive.errors import OgiveError
from ogive.inference.modes.mode import Mode
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.newton import compute_inverse_root
from ogive.samplers.albert_chib import AlbertChibSampler, ConditioningValues, choose_chain_count

MAX_LATENT_SIZE = 200_000_000
_PROPOSAL_DF = 6.0


def validate_model(model: Model) -> None:
    if model.family.get_latent_thresholds(np.zeros(len(model.names.auxiliary))) is None:
        has_probit = any(link.name == "probit" for link in model.family.links)
        advice = "Give link='probit', or leave the method out" if has_probit else "Leave the method out"
        raise OgiveError(
            f"method='gibbs' is for the probit link, but this is a {model.family.name} model with the "
            f"{model.family.link_name} link. {advice}."
        )
    if not model.terms and not model.prior.is_conditionally_normal:
        raise OgiveError("method='gibbs' takes no limits on the coefficients. Leave the method out.")
    if not model.design.columns:
        raise OgiveError("method='gibbs' needs at least one coefficient. Leave the method out.")
    if model.smooths:
        raise OgiveError("method='gibbs' takes group terms, but not smooths. Leave the method out.")


def repeat_by_weight(rows: Rows) -> Rows:
    """Repeat each row `weight` times, with unit weights."""
    count, max_count = rows.weight.sum(), MAX_LATENT_SIZE // (len(rows.predictors) + 10)
    if count > max_count:
        raise OgiveError(
            f"method='gibbs' needs a latent variable for each of {count:,.0f} observations, beyond its limit "
            f"of {max_count:,} for this model. Leave the method out."
        )
    return rows.select_rows(np.repeat(np.arange(len(rows.y)), rows.weight.astype(int)))._replace(
        weight=np.ones(int(count))
    )


def build_albert_chib(mode: Mode, rng: np.random.Generator) -> AlbertChibSampler:
    posterior, affine = mode.target, mode.affine
    prior, family, size = posterior.prior, posterior.likelihood.family, posterior.prior.size
    rows = repeat_by_weight(posterior.likelihood.collect_rows())
    precision = posterior.expand_quadratic(affine.centre).precision[size:]
    root = compute_inverse_root(precision[:, size:]) if prior.auxiliary else np.empty((0, 0))

    def draw_cut_points(rng: np.random.Generator, point: Array) -> None:
        """Use Metropolis with the latent z integrated out (Cowles, 1996): given z they mix very slowly."""
        centre = affine.centre[size:] - root.T @ root @ precision[:, :size] @ (point - affine.centre)[:size]
        pair = np.array([point, point])
        pair[1, size:] = centre + rng.standard_normal(len(root)) @ root * np.sqrt(
            _PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF)
        )
        squares = (((pair[:, size:] - centre) @ np.linalg.inv(root)) ** 2).sum(axis=1)
        old, new = posterior.compute_log_density(pair) + (_PROPOSAL_DF + len(root)) / 2 * np.log1p(
            squares / _PROPOSAL_DF
        )
        if new - old > -rng.standard_exponential():
            point[:] = pair[1]

    def update_conditions(rng: np.random.Generator, point: Array) -> ConditioningValues:
        if prior.auxiliary:
            draw_cut_points(rng, point)
        limits = family.get_latent_thresholds(prior.auxiliary.bijector.forward(point[None, size:])[0])
        assert limits is not None
        precision, weighted_mean = prior.draw_canonical_form(point[:size], rng)
        return ConditioningValues(precision, weighted_mean, limits)

    starts = affine.to_points(rng.standard_normal((choose_chain_count(len(rows.y)), len(affine.centre))))
    return AlbertChibSampler(
        rows.design,
        rows.offset,
        rows.y.astype(int),
        update_conditions,
        not (prior.auxiliary or prior.non_normal_priors),
        starts,
        rng,
    )
