"""Build, tune and run the samplers for a model with the horseshoe prior."""
