"""Posterior inference: mode search, reparameterisation, sampler selection and sampling."""
