"""The exact likelihood of which rows of a set are its cases, given their number, under a logit link.

With m cases, it is the product of their odds, divided by the sum of that product over all subsets of m rows.
That denominator is an elementary symmetric polynomial. A row of the kernel stands for several identical ones,
and its response is the number of cases among them, then their number.
"""

import math

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel
from ogive.numerics.special import exp, log, log_with_excess

LOG_TOLERANCE = 36.0  # a term below exp(-36) is rounding error beside 1
MAX_SHIFT_ITERATIONS = 400  # a quarter of them bisect, which resolves predictors up to 1e25 apart


@compile_kernel
def sum_conditional_logit(
    eta: Array,
    response: Array,
    constants: Array,
    weight: float,
    derivatives: int,
    value: Array,
    constant_gradient: Array,
    curvature: Array,
    scratch: Array,
) -> None:
    """A set function, as `kernels` describes."""
    case_count, row_count = 0.0, 0.0
    for i in range(len(eta)):
        case_count += response[0, i]
        row_count += response[1, i]
    case_count = float(int(case_count + 0.5))  # a prediction spreads the cases over the rows as fractions
    if min(case_count, row_count - case_count) == 1:
        _sum_softmax(eta, response, case_count == 1, weight, derivatives, value, curvature, scratch)
        return
    if 0 < case_count < row_count:
        _solve_shift(eta, response, case_count, row_count, scratch)
        _sum_independent_rows(eta, response, weight, value, scratch[0])
        _divide_by_total_probability(
            eta, response, case_count, row_count, weight, derivatives, value, scratch
        )
    else:
        for i in range(len(eta)):
            for k in range(len(value)):
                eta[i, k] = case_count / row_count
    if derivatives > 1:
        _estimate_curvature(eta, response, weight, curvature, scratch)
    for i in range(len(eta) if derivatives else 0):
        cases, trials = response[0, i], response[1, i]
        for k in range(len(value)):
            eta[i, k] = weight * (cases - trials * eta[i, k])


@compile_kernel
def _sum_softmax(
    eta: Array,
    response: Array,
    has_one_case: bool,
    weight: float,
    derivatives: int,
    value: Array,
    curvature: Array,
    scratch: Array,
) -> None:
    """The closed form for a set with one case, or else with one control."""
    peak, total, sign = scratch[0], scratch[1], 1.0 if has_one_case else -1.0
    for k in range(len(value)):
        peak[k], total[k] = sign * eta[0, k], 0.0
    for i in range(1, len(eta)):
        for k in range(len(value)):
            peak[k] = sign * eta[i, k] if sign * eta[i, k] > peak[k] else peak[k]
    for i in range(len(eta)):
        trials = response[1, i]
        selected = weight * (response[0, i] if has_one_case else trials - response[0, i])
        for k in range(len(value)):
            x = sign * eta[i, k] - peak[k]
            value[k] += selected * x
            eta[i, k] = odds = trials * exp(x)
            total[k] += odds
    for k in range(len(value)):
        value[k] -= weight * log(total[k])
    for i in range(len(eta) if derivatives > 1 else 0):
        for k in range(len(value)):
            curvature[i, k] = weight * eta[i, k] / total[k]
    for i in range(len(eta) if derivatives else 0):
        selected = response[0, i] if has_one_case else response[1, i] - response[0, i]
        for k in range(len(value)):
            eta[i, k] = sign * weight * (selected - eta[i, k] / total[k])


@compile_kernel
def _solve_shift(eta: Array, response: Array, case_count: float, row_count: float, scratch: Array) -> None:
    """Find a shift of `eta` at which independent rows would have about `case_count` cases.

    The likelihood is the same for any shift, and this one prevents underflow. Leave it in `scratch[0]`, and
    the variance of the number of cases in `scratch[1]`.
    """
    shift, variance, excess, low, high = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    log_odds = log(case_count / (row_count - case_count))
    for k in range(len(shift)):
        shift[k], low[k], high[k] = log_odds, math.inf, -math.inf
    for i in range(len(eta)):
        fraction = response[1, i] / row_count
        for k in range(len(shift)):
            x = log_odds - eta[i, k]
            low[k], high[k] = x if x < low[k] else low[k], x if x > high[k] else high[k]
            shift[k] -= fraction * eta[i, k]
    for iteration in range(MAX_SHIFT_ITERATIONS):
        for k in range(len(shift)):
            excess[k], variance[k] = -case_count, 0.0
        for i in range(len(eta)):
            trials = response[1, i]
            for k in range(len(shift)):
                p = 1 / (1 + exp(-eta[i, k] - shift[k]))
                excess[k] += trials * p
                variance[k] += trials * p * (1 - p)
        is_solved = True
        for k in range(len(shift)):
            if 4 * excess[k] * excess[k] > 1 + variance[k]:
                is_solved, newton = False, shift[k] - excess[k] / variance[k]
                low[k], high[k] = (low[k], shift[k]) if excess[k] > 0 else (shift[k], high[k])
                is_safe = low[k] < newton < high[k] and iteration % 4 < 3
                shift[k] = newton if is_safe else (low[k] + high[k]) / 2
        if is_solved:
            return


@compile_kernel
def _sum_independent_rows(eta: Array, response: Array, weight: float, value: Array, shift: Array) -> None:
    """Add the unconditional log-likelihood at `eta` + `shift`, and overwrite `eta` with its probabilities."""
    for i in range(len(eta)):
        cases, trials = weight * response[0, i], weight * response[1, i]
        for k in range(len(value)):
            x = eta[i, k] + shift[k]
            small = exp(-abs(x))
            value[k] += (cases - trials if x > 0 else cases) * x - trials * log_with_excess(1 + small, small)
            eta[i, k] = (1.0 if x > 0 else small) / (1 + small)


@compile_kernel
def _divide_by_total_probability(
    p: Array,
    response: Array,
    case_count: float,
    row_count: float,
    weight: float,
    derivatives: int,
    value: Array,
    scratch: Array,
) -> None:
    """Subtract the log probability of `case_count` cases among independent rows with probabilities `p`.

    With `derivatives`, overwrite `p` with the probabilities given that count.

    It is a discrete Fourier transform of the count's characteristic function, as in Hong (2013), "On
    computing the distribution function for the Poisson binomial distribution". Counts that are `period` apart
    are aliased, so that is the least distance at which they are impossible or, by Bernstein's inequality,
    negligible. At most about 30 frequencies then exceed rounding error, whatever the size of the set, whereas
    the usual recursion has a step for each case.
    """
    total, variance, real, imaginary = scratch[0], scratch[1], scratch[2], scratch[3]
    power_real, power_imaginary, sums = scratch[4], scratch[5], scratch[6:]
    min_variance, max_variance = math.inf, 0.0
    for k in range(len(value)):
        min_variance = variance[k] if variance[k] < min_variance else min_variance
        max_variance = variance[k] if variance[k] > max_variance else max_variance
        total[k] = 1.0
    for i in range(len(p) if derivatives else 0):
        for k in range(len(value)):
            sums[i, k] = 1.0
    radius = math.sqrt(2 * LOG_TOLERANCE * max_variance) + math.sqrt(max_variance) / 2 + LOG_TOLERANCE
    # An odd period avoids the angle pi, at which a row's factor can be zero.
    period = int(min(max(case_count, row_count - case_count) + 1, radius)) | 1
    for frequency in range(1, period // 2 + 1):
        angle = 2 * math.pi * frequency / period
        cosine, sine = math.cos(angle), math.sin(angle)
        if min_variance * (1 - cosine) > LOG_TOLERANCE:  # a bound on minus the log of the term's modulus
            break
        phase = 2 * math.pi * (frequency * (int(case_count) % period) % period) / period
        phase_cosine, phase_sine = math.cos(phase), math.sin(phase)
        for k in range(len(value)):
            real[k], imaginary[k] = 2 * phase_cosine, -2 * phase_sine  # with the conjugate term
        for i in range(len(p)):
            exponent = int(response[1, i])
            if exponent == 1:
                for k in range(len(value)):
                    a, b = 1 + p[i, k] * (cosine - 1), p[i, k] * sine
                    real[k], imaginary[k] = real[k] * a - imaginary[k] * b, real[k] * b + imaginary[k] * a
                continue
            for k in range(len(value)):
                power_real[k], power_imaginary[k] = 1 + p[i, k] * (cosine - 1), p[i, k] * sine
            while exponent > 0:
                is_odd = exponent % 2 == 1
                for k in range(len(value)):
                    a, b = power_real[k], power_imaginary[k]
                    power_real[k], power_imaginary[k] = a * a - b * b, 2 * a * b
                    a, b = (a, b) if is_odd else (1.0, 0.0)
                    real[k], imaginary[k] = real[k] * a - imaginary[k] * b, real[k] * b + imaginary[k] * a
                exponent //= 2
        for k in range(len(value)):
            total[k] += real[k]
        for i in range(len(p) if derivatives else 0):
            for k in range(len(value)):  # replace one of the row's factors by that of a certain case
                a, b = 1 + p[i, k] * (cosine - 1), p[i, k] * sine
                numerator = real[k] * (cosine * a + sine * b) - imaginary[k] * (sine * a - cosine * b)
                sums[i, k] += numerator / (a * a + b * b)
    for k in range(len(value)):
        value[k] -= weight * log(total[k] / period if total[k] > 0 else math.nan)
    for i in range(len(p) if derivatives else 0):
        for k in range(len(value)):
            p[i, k] *= sums[i, k] / total[k]


@compile_kernel
def _estimate_curvature(p: Array, response: Array, weight: float, curvature: Array, scratch: Array) -> None:
    """Fill `curvature` from the conditional probabilities `p`.

    The outcomes' covariance is approximated as in Hájek (1964), "Asymptotic theory of rejective sampling with
    varying probabilities from a finite population", and scaled to have the exact trace.
    """
    total, squares = scratch[0], scratch[1]
    for k in range(len(total)):
        total[k], squares[k] = 1e-100, 0.0
    for i in range(len(p)):
        trials = response[1, i]
        for k in range(len(total)):
            variance = abs(p[i, k] * (1 - p[i, k]))
            curvature[i, k] = trials * variance
            total[k] += trials * variance
            squares[k] += trials * variance * variance
    for i in range(len(p)):
        for k in range(len(total)):
            fraction = squares[k] / (total[k] * total[k])
            curvature[i, k] *= weight / (1 - fraction if fraction < 0.5 else 0.5)
