"""The fraction of missing information: the part of a posterior variance that lies between imputations."""

import numpy as np

from ogive.numerics import Array


def estimate_missing_information(draws: Array) -> Array:
    """Return each parameter's fraction, from (parameter, table, draw) consecutive draws given each table.

    The variance between tables is the covariance of the means of their first and last draws, which Monte
    Carlo error does not inflate. Rubin (1987), "Multiple imputation for nonresponse in surveys", section 3.1.
    """
    table_count, half = draws.shape[1], (draws.shape[2] - 1) // 2
    centred = draws - draws.mean(axis=(1, 2), keepdims=True)
    first, last = centred[:, :, :half].mean(axis=2), centred[:, :, -half:].mean(axis=2)
    spread = np.maximum((first * last).mean(axis=1), 0)
    within = np.maximum((centred**2).mean(axis=(1, 2)) - spread, 0)
    between = spread * (table_count + 1) / (table_count - 1)
    return np.nan_to_num(between / (between + within)) * (np.ptp(draws, axis=(1, 2)) > 0)
