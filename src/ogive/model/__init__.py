"""The definition of the posterior, independent of how it is sampled."""
