"""Changes of variables, for constraints and for posteriors that are far from normal."""
