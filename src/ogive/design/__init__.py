"""Build design matrices from a formula and a table."""
