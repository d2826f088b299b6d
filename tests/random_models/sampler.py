"""The reference sampler: tempered sequential Monte Carlo, with Metropolis moves from fitted mixtures.

Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers". Moves alternate between a posterior's
standard and natural coordinates, because a scale mixes well in the first when the data are weak and in the
second when they are strong. Arrays of points have shape (coordinate, point).
"""

from itertools import product

import numpy as np
from scipy import optimize, special

ESS_FRACTION = 0.6  # kept by each increase in temperature; less would lose small modes in resampling
COMPONENT_DF = 12  # heavier tails than the posterior's, so that particles there are not stuck
MAX_COMPONENT_COUNT = 5  # enough for three modes, or to follow a curved ridge
MIN_POINTS_PER_DIMENSION = 3  # in a component, for a usable covariance
EM_ITERATION_COUNT = 3  # the fit affects only the acceptance rate, which further iterations barely raise
INDEPENDENT_FRACTION = 0.5  # of proposals. These change mode, and the others follow what the mixture misses
MOVES_PER_SWEEP = 3  # in each coordinate system, to amortise the evaluation of the current points
# Sweeps stop when no coordinate correlates with its starting value by more than this, or at the count.
TEMPERING_CORRELATION, MAX_TEMPERING_SWEEPS = 0.45, 4
FINAL_CORRELATION, MAX_FINAL_SWEEPS = 0.15, 12
SOURCE_SWEEP_COUNT = 2  # which offer each particle another source's mode about twice
EXPLORER_COUNT = 200  # particles that map one mode, which are enough for a covariance in each half
EXPLORER_STEP_COUNT = 10  # each refit of the proposals about doubles their spread along a ridge


class Mixture:
    """A mixture of Student-t distributions, with one component for each array of points in `clusters`."""

    def __init__(self, clusters):
        sizes = np.array([cluster.shape[1] for cluster in clusters])
        self.weights = sizes / sizes.sum()
        self.means = np.array([cluster.mean(axis=1, keepdims=True) for cluster in clusters])
        residuals = [cluster - mean for cluster, mean in zip(clusters, self.means, strict=True)]
        covariances = np.array([each @ each.T / each.shape[1] for each in residuals])
        # Duplicated particles can make a covariance singular.
        covariances += np.eye(len(clusters[0])) * (1e-9 * covariances + 1e-200)
        self.roots = np.linalg.cholesky(covariances)
        self.inverse_roots = np.linalg.inv(self.roots)
        self.constants = np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1)

    def evaluate(self, points):
        """Return the log density up to a constant, and by component the probability and squared distance."""
        whitened = self.inverse_roots @ (points - self.means)
        distances = np.einsum("kip,kip->kp", whitened, whitened)
        terms = self.constants[:, None] - (COMPONENT_DF + len(points)) / 2 * np.log1p(
            distances / COMPONENT_DF
        )
        largest = terms.max(axis=0)
        densities = np.exp(terms - largest)
        total = densities.sum(axis=0)
        return largest + np.log(total), densities / total, distances

    def propose(self, points, probabilities, distances, rng):
        """Return proposals from a kernel that is reversible with respect to the mixture.

        It is a preconditioned Crank-Nicolson step (Cotter and others, 2013) within the point's component,
        given its latent variance, or else an independent draw.
        """
        dimension, count = points.shape
        is_independent, columns = rng.random(count) < INDEPENDENT_FRACTION, np.arange(count)
        labels = draw_labels(np.where(is_independent, self.weights[:, None], probabilities), rng)
        variance = COMPONENT_DF + np.where(is_independent, 0, distances[labels, columns])
        variance /= rng.chisquare(COMPONENT_DF + dimension * ~is_independent)
        step = np.where(is_independent, 1, rng.uniform(0.05, 0.8, count))
        noise = (self.roots @ rng.standard_normal(points.shape))[labels, :, columns].T
        means = self.means[labels, :, 0].T
        return means + np.sqrt(1 - step**2) * (points - means) + step * np.sqrt(variance) * noise


def draw_labels(probabilities, rng):
    return (probabilities.cumsum(axis=0)[:-1] < rng.random(probabilities.shape[1])).sum(axis=0)


def find_clusters(points, rng):
    """Return subsets of `points`, by stochastic EM from the nearest of some random centres."""
    min_size = MIN_POINTS_PER_DIMENSION * len(points) + 2
    count = np.clip(points.shape[1] // (3 * min_size), 2, MAX_COMPONENT_COUNT)
    scaled = points / (points.std(axis=1, keepdims=True) + 1e-300)
    centers = scaled[:, rng.choice(points.shape[1], count)]
    labels = ((centers**2).sum(axis=0)[:, None] - 2 * centers.T @ scaled).argmin(axis=0)
    for iteration in range(EM_ITERATION_COUNT + 1):
        clusters = [points[:, labels == k] for k in np.flatnonzero(np.bincount(labels) >= min_size)] or [
            points
        ]
        if iteration < EM_ITERATION_COUNT:
            labels = draw_labels(Mixture(clusters).evaluate(points)[1], rng)
    return clusters


class Particles:
    """Points in standard coordinates, with their log-likelihoods."""

    def __init__(self, posterior, standard, rng):
        self.posterior, self.standard, self.rng = posterior, standard, rng
        self.log_likelihood = posterior.compute_log_likelihood(posterior.transform(standard)[0])

    def fit_mixture(self, sources, is_natural):
        """Return a mixture with components for each array of standard points in `sources`."""
        sources = [self.posterior.transform(source)[0] if is_natural else source for source in sources]
        clusters = [cluster for source in sources for cluster in find_clusters(source, self.rng)]
        # One more component spans all the points, thinned to give it a fifth of the weight.
        return Mixture([*clusters, np.hstack(sources)[:, ::4]])

    def move(self, subset, mixture, is_natural, temperature):
        """Update the particles in the slice `subset`, leaving prior * likelihood ** temperature invariant."""
        standard, log_likelihood = self.standard[:, subset], self.log_likelihood[subset]

        def evaluate(standard, natural, log_determinant, log_likelihood):
            points = natural if is_natural else standard
            log_mixture, *components = mixture.evaluate(points)
            log_prior = -0.5 * (standard**2).sum(axis=0) - (log_determinant if is_natural else 0)
            return log_prior + temperature * log_likelihood - log_mixture, points, *components

        current = evaluate(standard, *self.posterior.transform(standard), log_likelihood)
        for _ in range(MOVES_PER_SWEEP):
            proposal = mixture.propose(*current[1:], self.rng)
            proposal = self.posterior.invert(proposal) if is_natural else proposal
            natural, log_determinant = self.posterior.transform(proposal)
            proposal_log_likelihood = self.posterior.compute_log_likelihood(natural)
            candidate = evaluate(proposal, natural, log_determinant, proposal_log_likelihood)
            accepted = self.rng.exponential(size=len(log_likelihood)) > current[0] - candidate[0]
            accepted &= np.isfinite(candidate[0])
            pairs = zip(
                (*current, standard, log_likelihood),
                (*candidate, proposal, proposal_log_likelihood),
                strict=True,
            )
            for old, new in pairs:
                np.copyto(old, new, where=accepted)

    def run_sweeps(self, temperature, max_count, max_correlation=0, sources=()):
        """Move each half of the particles with mixtures fitted to the other half and to any `sources`.

        A mixture fitted to the particles that it moves would bias them toward its centre.
        """
        start, middle = self.standard.copy(), self.standard.shape[1] // 2
        halves = slice(middle), slice(middle, None)
        kernels = [
            (halves[k], self.fit_mixture([self.standard[:, halves[1 - k]], *sources], is_natural), is_natural)
            for k, is_natural in product([0, 1], [False, True])
        ]
        for _ in range(max_count):
            for kernel in kernels:
                self.move(*kernel, temperature)
            if np.corrcoef(start, self.standard).diagonal(len(start)).max() < max_correlation:
                break

    def resample(self, log_weights):
        """Systematic resampling keeps the order, so a particle's copies stay in one half."""
        positions = (np.arange(len(log_weights)) + self.rng.random()) / len(log_weights)
        indices = np.searchsorted(special.softmax(log_weights).cumsum()[:-1], positions)
        self.standard, self.log_likelihood = self.standard[:, indices], self.log_likelihood[indices]


def choose_increment(log_likelihood, remaining):
    """Return the increase in temperature that keeps `ESS_FRACTION` of the particles with any likelihood."""
    finite = log_likelihood[np.isfinite(log_likelihood)]
    finite = finite - finite.max()

    def compute_excess(log_increment):
        weights = np.exp(np.exp(log_increment) * finite)
        return weights.mean() ** 2 / (weights**2).mean() - ESS_FRACTION

    # Under a vague prior, log-likelihoods can span hundreds of orders of magnitude. Discarding the lowest
    # at once saves the many steps that would remove 40% each.
    smallest = np.log(min(1e-3 / (1 - np.quantile(finite, 0.8)), remaining))
    if compute_excess(np.log(remaining)) >= 0:
        return remaining
    if compute_excess(smallest) <= 0:
        return np.exp(smallest)
    return np.exp(optimize.brentq(compute_excess, smallest, np.log(remaining), xtol=0.01))


def sample_posterior(posterior, particle_count, rng, sources=()):
    """Return standard coordinates, tempered from the prior to the posterior.

    Tempering misses a mode that is narrow and far from the prior. So Metropolis moves then propose points
    like those in `sources`, which the particles adopt in proportion to their posterior mass.
    """
    particles = Particles(posterior, rng.standard_normal((posterior.dimension, particle_count)), rng)
    remaining, temperature = 1.0, 0.0
    while remaining > 0:
        increment = choose_increment(particles.log_likelihood, remaining)
        temperature, remaining = temperature + increment, remaining - increment
        particles.resample(increment * particles.log_likelihood)
        particles.run_sweeps(temperature, MAX_TEMPERING_SWEEPS, TEMPERING_CORRELATION)
    particles.run_sweeps(1, SOURCE_SWEEP_COUNT, sources=sources)
    particles.run_sweeps(1, MAX_FINAL_SWEEPS, FINAL_CORRELATION)
    return particles.standard


def run_random_walk(posterior, natural, free_indices, step_count, rng):
    """Return the points in `natural` that have a positive density, after updates of single coordinates."""

    def compute_log_density(points):
        standard = posterior.invert(points)
        log_prior = -0.5 * (standard**2).sum(axis=0) - posterior.transform(standard)[1]
        return np.fmax(log_prior + posterior.compute_log_likelihood(points), -np.inf)

    log_density, count = compute_log_density(natural), natural.shape[1]
    for _, index in product(range(step_count), free_indices):
        proposal = natural.copy()
        # The conditional sd is unknown, so the steps span three orders of magnitude.
        proposal[index] += 10 ** rng.uniform(-2.5, 0.5, count) * rng.standard_normal(count)
        proposal_log_density = compute_log_density(proposal)
        accepted = rng.exponential(size=count) > log_density - proposal_log_density
        natural = np.where(accepted, proposal, natural)
        log_density = np.where(accepted, proposal_log_density, log_density)
    return natural[:, np.isfinite(log_density)]


def complete_points(posterior, indices, coordinates, step_count, rng):
    """Return natural points that have `coordinates` at `indices`, with the others drawn given those."""
    natural = posterior.transform(rng.normal(0, 0.5, (posterior.dimension, coordinates.shape[1])))[0]
    natural[indices] = coordinates
    free_indices = np.setdiff1d(range(posterior.dimension), indices)
    return run_random_walk(posterior, natural, free_indices, step_count, rng)


def explore_mode(posterior, indices, coordinates, rng):
    """Return standard points around the mode nearest to one point, which is given only at `indices`."""
    repeated = np.tile(coordinates[:, None], EXPLORER_COUNT)
    natural = complete_points(posterior, indices, repeated, EXPLORER_STEP_COUNT, rng)
    natural = run_random_walk(posterior, natural, range(posterior.dimension), EXPLORER_STEP_COUNT // 2, rng)
    if natural.shape[1] < EXPLORER_COUNT / 2:
        return None
    particles = Particles(posterior, posterior.invert(natural), rng)
    for _ in range(EXPLORER_STEP_COUNT):
        particles.run_sweeps(1, 1)
    return particles.standard
