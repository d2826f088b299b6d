"""Find the posterior's modes, and widen the default priors that they contradict."""
