"""Helpers that extract the plotted data and text from a figure."""

from functools import cache

import numpy as np
from matplotlib.text import Text
from support import fit_simulated

from ogive.families.base import FAMILIES

# The other zero-inflated and hurdle families differ from these only in their base family, which is covered.
ZERO_FAMILIES = ["zero_inflated_poisson", "hurdle_lognormal"]
PLOTTED_FAMILIES = [name for name, family in FAMILIES.items() if not family.main_part_label] + ZERO_FAMILIES


@cache
def fit_example(family, group_sd=0.0):
    return fit_simulated(family, FAMILIES[family].links[0].name, group_sd=group_sd, draws=400)


def find_artists(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def get_figure_text(figure):
    figure.draw_without_rendering()
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))


def get_band_bounds(band):
    """Return the x values and the lower and upper bounds of a filled band."""
    x, y = band.get_paths()[0].vertices.T
    grid = np.unique(x)
    return (
        grid,
        np.array([y[x == position].min() for position in grid]),
        np.array([y[x == position].max() for position in grid]),
    )


def get_endpoints(lines, axis):
    """Return the (line, endpoint) coordinates of `lines` along `axis`."""
    return np.array(lines.get_segments())[:, :, axis]
