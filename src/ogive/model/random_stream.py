"""A fit's random number generator. It depends on the seed, the model and the data.

Two fits with one seed would otherwise share their noise, and a comparison of their draws would be wrong.
"""

import hashlib

import numpy as np

from ogive.model.model import Model

# Statistics are rounded, so that row order, partitioning and a file's last digit leave the stream unchanged.
STATISTIC_DECIMALS = 5


def create_generator(seed: int, model: Model) -> np.random.Generator:
    moments, family = model.summary.moments, model.family
    sds = np.where(moments.sd > 0, moments.sd, 1)
    correlations = moments.root[:, -1] @ moments.root / (sds[-1] * sds * moments.count)
    sums = model.summary.checksums / moments.count
    statistics = np.concatenate([moments.mean / sds, np.log(sds), correlations, np.arcsinh(sums)])
    # The irrational factor keeps round numbers away from ties in rounding. Adding zero removes a -0.0.
    rounded = np.round(np.pi * statistics, STATISTIC_DECIMALS) + 0.0
    choices = model.choices
    priors = [
        str(prior) if prior and not any(prior is each for each in choices.defaults.values()) else ""
        for prior in map(choices.assigned.get, model.names.all)
    ]
    shape = round(float(moments.count), STATISTIC_DECIMALS), model.design.effect_shapes
    description = repr([family.name, family.link_name, family.predicted_parameters, shape, priors])
    digest = hashlib.sha256(description.encode(errors="replace") + rounded.tobytes()).digest()
    return np.random.Generator(np.random.SFC64([seed, int.from_bytes(digest[:16])]))
