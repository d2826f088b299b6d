"""`Fit`, a facade whose methods delegate to `results`, `checking`, `plots` and `report`."""

from ogive.fitted.base import computation_context
from ogive.fitted.fit import Fit

__all__ = ["Fit", "computation_context"]
