"""Cheap substitutes for the likelihood, which leave every sampler exact."""
