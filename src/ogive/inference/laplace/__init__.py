"""The conditional Gaussian approximation that standardises a hierarchical posterior."""
