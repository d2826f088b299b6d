"""Models whose link gives a probability on only part of the line, so that the posterior is on a polytope."""
