"""Model checks, leave-one-out cross-validation, model comparison and prior sensitivity."""
