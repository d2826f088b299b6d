"""Exact samplers, one per module. Approximations only propose, and tuning ends before a draw is kept."""
