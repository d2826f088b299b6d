"""Convergence diagnostics and Pareto smoothed importance sampling."""
