"""A prior for many slopes of which few matter."""

from dataclasses import dataclass

from ogive.errors import OgiveError
from ogive.priors.base import Prior


@dataclass(frozen=True, repr=False)
class Horseshoe(Prior):
    """The regularised horseshoe, on standardised columns. `expected` is a guess at how many slopes matter.

    Piironen and Vehtari (2017), "Sparsity information and regularization in the horseshoe and other
    shrinkage priors".
    """

    expected: float | None = None
    name = "horseshoe"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_limits:
            raise OgiveError("The horseshoe takes no lower= or upper=.")

    @property
    def arguments(self) -> dict[str, float]:
        return {} if self.expected is None else {"expected": self.expected}
