"""Design-based intervals, for sampling weights, clusters and strata."""
