"""Quantities computed from a fit's draws."""
