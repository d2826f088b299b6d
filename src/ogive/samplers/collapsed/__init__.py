"""A collapsed Gibbs sampler for models with group terms.

The unknowns fall into blocks: one for each grouping, those with most groups first, and last the coefficients
with any smooths. Given the other blocks, a block's groups are independent, so a sweep costs no more than the
rows.

    basis      a block moves along directions in which the earlier blocks (its followers) shift with it, as if
               integrated out. So nested terms and the coefficients mix despite their correlation.
    linear     a block's scales are updated with its effects integrated out, and the effects are then drawn.
    corrected  for an outcome that is not Gaussian, a quadratic only proposes, and the rows correct it.
    sampler    tunes the moves, and runs batches of eight chains, one batch to a thread.

Papaspiliopoulos, Roberts and Zanella (2020), "Scalable inference for crossed random effects models";
Papaspiliopoulos, Stumpf-Fétizon and Zanella (2023), "Scalable Bayesian computation for crossed and nested
hierarchical models".
"""
