"""Plots of a fit, drawn with Matplotlib."""
