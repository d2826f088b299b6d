"""Starts at the other modes that an autoregression can have."""

from collections.abc import Iterator

import numpy as np

from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters

MAX_LOG_DENSITY_GAP = 15.0  # a start that is further below the mode leads to no significant one
# Unconstrained correlations: one that leaves the slow variation to other terms, and one that takes it.
LOW_LINK, HIGH_LINK = 0.1, 2.5
MIN_LINK_DISTANCE = 0.5  # a nearer start leads back to the mode
SD_FACTOR = 5.0  # by which a competing term's sd starts above or below its value at the mode


def generate_autoregression_starts(mode: Mode) -> Iterator[Parameters]:
    """Even gaps leave the signs at odd lags open. A smooth and a high correlation explain one trend."""
    target, centre = mode.target, mode.centre
    model = target.model
    auxiliary = np.tile(centre.population[:, model.layout.auxiliary], (3, 1))
    for series in (each for each in model.design.all_series if each.spec.kind == "ar"):
        first = model.names.groups.index(series.scale_names[0])
        scales = np.tile(centre.scales, (3, 1))
        scales[:, first : first + series.spec.order : 2] *= [[1], [0], [-1]]
        if series.axis.is_regular:
            points = target.build_centres(target.pack_hypers(auxiliary, scales))
            current, at_zero, reflected = target.compute_log_density(points)
            if reflected > max(at_zero, current - MAX_LOG_DENSITY_GAP):
                yield target.to_parameters(points[-1:])
        for link, sign in ((LOW_LINK, 1), (HIGH_LINK, -1)) if model.smooths else ():
            if abs(link - centre.scales[0, first]) > MIN_LINK_DISTANCE:
                start = centre.scales.copy()
                start[0, first] = link
                start[0, np.concatenate([term.sd_indices for term in model.smooths])] += sign * np.log(
                    SD_FACTOR
                )
                yield centre._replace(scales=start)
