"""Find what the data cannot determine."""
