"""One chain's sweep over a regression with the regularised horseshoe, for any likelihood.

A slope is normal with precision 1 / local² + 1 / slab², and each local scale is half-Cauchy with the global
scale. A sweep costs about one product of the design with a vector, where a draw of all the slopes at once
would factorise a matrix. A local scale is small if it is below `threshold`, where the likelihood has
almost no effect on its slope. Every move is a reversible Metropolis step.

    state     shared data structures, and the evaluation of a trial linear predictor
    local     moves of the slopes with their own scales
    block     a joint move of the coefficients whose scales are large
    shared    moves of the global scale, the slab and the family's auxiliary parameters
    sweep     the order of the moves
"""
