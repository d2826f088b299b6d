"""Terms whose coefficients have estimated scales, one kind to a file."""

from ogive.terms.base import GaussianTerm, Term
from ogive.terms.group import GroupTerm
from ogive.terms.horseshoe import HorseshoeTerm
from ogive.terms.smooth import SmoothTerm

__all__ = ["GaussianTerm", "GroupTerm", "HorseshoeTerm", "SmoothTerm", "Term"]
