"""Starting points at other values of a smooth's sd, and its effective degrees of freedom."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from ogive.design.smooths import SmoothColumns
from ogive.formula.expression import Smooth
from ogive.formula.transforms import State
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL
lazy from ogive.terms.surfaces import ProcessTerm

# Logs of an sd, in its units: from a linear curve to the curvature of rows that one outlier compresses.
LOG_SD_GRID = np.arange(-9, 24.1, 0.5)
MIN_LOG_SD_DISTANCE = 1.0  # in a log sd: a nearer maximum is the mode itself
# The grid for a Gaussian process: a step in the log length, and changes from the mode's log sd.
LOG_LENGTH_STEP, LOG_SD_CHANGES = 0.5, np.array([-3, -1.5, 0, 1.5])
MAX_FACTOR_ELEMENTS = 4_000_000  # in the factors of the draws that give the degrees of freedom
MAX_DRAW_COUNT = 400  # enough for one decimal
MAX_RANGE_RATIO = 10  # of two coordinates: few maps are narrower
MAX_DF_FRACTION = 0.9  # of its penalised columns: a smooth that uses more may need a larger k


def generate_smoothness_starts(mode: Mode) -> Iterator[Parameters]:
    """Yield other maxima along each smooth's scales. High frequencies are signal only if the sd is large."""
    centre = mode.centre.scales
    for term in mode.target.model.smooths:
        for k, unit in zip(term.sd_indices, term.units, strict=True):
            scales = np.tile(centre, (len(LOG_SD_GRID), 1))
            scales[:, k] = np.log(unit) + LOG_SD_GRID
            points, distance = _build_centres(mode, scales), scales[:, k] - centre[0, k]
            log_densities = mode.target.compute_log_density(points)
            # A default prior can hide a maximum at a large sd, and is widened if a start shows that it does.
            log_likelihoods = log_densities - term.compute_log_prior(scales[:, term.scale_slice])
            is_hidden = _find_local_maxima(log_likelihoods) & (distance > MIN_LOG_SD_DISTANCE)
            is_other = _find_local_maxima(log_densities) & (np.abs(distance) > MIN_LOG_SD_DISTANCE)
            for j in np.flatnonzero(is_hidden | is_other):
                yield mode.target.to_parameters(points[[j]])
        if term.basis.factor.is_process:
            yield from _generate_length_starts(mode, cast("ProcessTerm", term))


def _generate_length_starts(mode: Mode, term: ProcessTerm) -> Iterator[Parameters]:
    """Yield the other maxima over the length, and a long length, which a small fitted noise can hide."""
    centre, (sd, length) = mode.centre.scales, np.r_[term.scale_slice]
    shortest = min(term.interpolation.kernel.lengths.min(), term.diameter / 4) / 2
    log_lengths = np.arange(np.log(shortest), np.log(2 * term.diameter), LOG_LENGTH_STEP)
    scales = np.tile(centre, (len(log_lengths), len(LOG_SD_CHANGES), 1))
    scales[:, :, sd] += LOG_SD_CHANGES
    scales[:, :, length] = term.lengths.from_links(log_lengths[:, None])
    points = _build_centres(mode, np.concatenate(scales))
    log_densities = np.fmax(mode.target.compute_log_density(points), -1e300).reshape(scales.shape[:2])
    is_start = _find_local_maxima(np.append(-1e300, log_densities.max(axis=1)))[1:]
    long = np.abs(log_lengths - np.log(term.diameter / 3)).argmin()
    is_start[long] |= scales[long, 0, length] > centre[0, length] + MIN_LOG_SD_DISTANCE
    for j in np.flatnonzero(is_start & (np.abs(scales[:, 0, length] - centre[0, length]) > LOG_LENGTH_STEP)):
        yield mode.target.to_parameters(points[[j * len(LOG_SD_CHANGES) + log_densities[j].argmax()]])


def _build_centres(mode: Mode, scales: Array) -> Array:
    """Return the points with these `scales`, and the mode's auxiliary parameters."""
    auxiliary = np.tile(mode.centre.population[:, mode.target.model.layout.auxiliary], (len(scales), 1))
    return mode.target.build_centres(mode.target.pack_hypers(auxiliary, scales))


def _find_local_maxima(log_densities: Array) -> np.ndarray:
    """Return a mask of the local maxima that exceed rounding error."""
    diffs = np.diff(log_densities)
    return np.pad((diffs[:-1] > 0) & (diffs[1:] < 0) & (diffs[:-1] - diffs[1:] > 1e-3), 1)


@dataclass(frozen=True)
class Smoothness:
    """By each smooth's name, the mean and 95% credible interval of its effective degrees of freedom."""

    degrees: dict[str, list[float]]
    notes: list[str]

    @classmethod
    def from_draws(cls, model: Model, mode: Mode, parameters: Array) -> Smoothness:
        """`parameters` has shape (parameter, chain, draw). A linear part counts as 1 degree of freedom."""
        count = int(
            np.clip(MAX_FACTOR_ELEMENTS // len(mode.target.conditional.curvature), 20, MAX_DRAW_COUNT)
        )
        draws = parameters[-len(model.names.groups) :].reshape(len(model.names.groups), -1)
        variances = draws[:, :: max(draws.shape[1] // count, 1)].T ** 2
        for k, reference in model.design.reference_terms.items():  # a reported sd includes the first level's
            if model.terms[k].is_exchangeable:
                variances[:, model.terms[k].first_scale] -= variances[:, model.terms[reference].first_scale]
        scales = np.tile(mode.centre.scales, (len(variances), 1))
        for term in model.smooths:
            blocks = term.split_scales(np.sqrt(np.maximum(variances[:, term.scale_slice], 1e-30)))
            scales[:, term.scale_slice] = np.hstack([block.bijector.inverse(x) for block, x in blocks])
        degrees, notes = {}, list[str]()
        penalised = mode.target.compute_penalised_df(_build_centres(mode, scales))
        for smooth, edf in zip((term.basis for term in model.smooths), penalised, strict=True):
            total = edf + len(smooth.factor.unpenalised_terms)
            degrees[smooth.name] = [
                float(total.mean()),
                *np.quantile(total, DEFAULT_INTERVAL.central_probabilities).tolist(),
            ]
            state = model.design.states[smooth.factor.label]
            notes += [*_review_basis(smooth, state, edf.mean()), *_review_isotropy(smooth.factor, state)]
        return cls(degrees, list(dict.fromkeys(notes)))


def _review_isotropy(factor: Smooth, state: State) -> Iterator[str]:
    """Yield a note if a smooth that measures distance has variables that are probably in different units."""
    if factor.is_tensor or not factor.parts[1:]:
        return
    ranges = np.ptp(state["knots"], axis=1)
    # A Gaussian process bends within each of several distant clusters.
    if min(ranges.max(), state.get("extent", np.inf)) > MAX_RANGE_RATIO * ranges.min():
        wide, narrow = (factor.parts[k].source for k in np.argsort(-ranges))
        yield (
            f"{factor.label} is equally smooth per unit of each variable, but the range of {wide} is over "
            f"{MAX_RANGE_RATIO} times that of {narrow}, so it can barely bend along {narrow}. If their units "
            f"differ, write te({', '.join(part.source for part in factor.parts)})."
        )


def _review_basis(smooth: SmoothColumns, state: State, penalised_df: float) -> Iterator[str]:
    """Yield a note if the basis may be too small. That of a Gaussian process has its own check."""
    factor, linear_count = smooth.factor, len(smooth.factor.unpenalised_terms)
    if factor.is_process or state["saturated"] or penalised_df <= MAX_DF_FRACTION * len(smooth.columns):
        return
    size = linear_count + len(smooth.columns) + 1
    sizes = [len(margin["knots"]) * 3 // 2 for margin in state.get("margins", ())]
    yield (
        f"{smooth.name} uses {penalised_df + linear_count:.1f} of its {size - 1} degrees of freedom, so k "
        f"may be too small for the {'surface' if factor.parts[1:] else 'curve'}. See whether "
        f"k={sizes or 2 * size} changes it."
    )
