"""Correlation between the levels of a grouping, or between the rows of a series. One kind to a file."""
