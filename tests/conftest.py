import gc

from hypothesis import settings

# The same examples on every run, and no deadline, as a first call compiles.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Numba keeps millions of objects alive. At the default threshold, garbage collection takes a seventh of the
# tests' time.
gc.set_threshold(100_000)
