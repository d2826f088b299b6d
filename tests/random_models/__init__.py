"""Seeded random models, each compared with a reference sampler and with brute-force summaries."""
