# The dual problem that `smo` works on, in the variables uᵢ = directionᵢ·αᵢ:
#
#     max  (a linear term) − Σ φᵢ(αᵢ) − ½ uᵀKu   subject to  0 ≤ α ≤ upper,  and Σu fixed within each group of terms.
#
# With no equality there is no group. With one, all terms are one group. With two, the groups are the two directions.
# A term's entry of the gradient in u is the intercept at which that term would be optimal. So the dual is solved when
# no term whose u can rise has a larger entry than a term of its group whose u can fall. The difference, less the two
# terms' tolerances, is the pair's *violation*.
#
# The searches for a pair use two vectors of *barriers*, `no_rise` and `no_fall`. An entry is the term's tolerance if
# its u can move that way, and inf if it cannot. Adding or subtracting it excludes a term without a branch.

from libc.math cimport isfinite, pow

cdef double LARGEST_SLACK = 1e300  # as in `Power.conjugate_slope`
cdef double NEAR_BEST = 0.1  # a step is good enough if its final slope is below this fraction of its first

cdef enum:
    MOST_TRIALS = 200  # the most trial lengths of a step, which can be hundreds of orders of magnitude too long
    FIRST_CUT = 8  # divides a step's length, while no length is known to be too short


cdef struct Dual:
    Index size
    int equalities
    double power  # φ′(α) = (α/scale)^power
    const double* direction  # ±1
    const double* upper
    const double* scale
    double* tolerance  # for the round-off in each term's gradient
    double* alpha
    double* gradient


cdef struct Coordinate:  # one α within a step
    double alpha
    double direction  # in which it moves: ±1, or 0 if it stays
    double scale


cdef struct Extremes:  # of the gradient within one group
    double low  # among the terms whose u can fall
    double high  # among those whose u can rise


cdef inline int group_count(const Dual* dual) noexcept nogil:
    return 2 if dual.equalities == 2 else 1


cdef inline int group_of(const Dual* dual, Index k) noexcept nogil:
    return (dual.equalities == 2) & (dual.direction[k] < 0)


cdef inline bint is_free(const Dual* dual, Index k) noexcept nogil:
    return (dual.alpha[k] > 0) & (dual.alpha[k] < dual.upper[k])


cdef Index count_free(const Dual* dual) noexcept nogil:
    cdef Index k
    cdef Index count = 0
    for k in range(dual.size):
        count += is_free(dual, k)
    return count


cdef inline double barrier(double alpha, double upper, double move, double tolerance) noexcept nogil:
    """Return inf if α is on the bound that a move of this sign would cross, and otherwise the tolerance."""
    cdef double bound = upper if move > 0 else 0.0
    return INFINITY if alpha == bound else tolerance


cdef void set_barriers(const Dual* dual, int group, double* no_rise, double* no_fall) noexcept nogil:
    """Write the barriers for a search within one group. Every term of the other group gets inf."""
    cdef double other_direction = 0 if dual.equalities < 2 else 2 * group - 1
    cdef double least
    cdef Index k
    for k in range(dual.size):
        least = dual.tolerance[k] + (INFINITY if dual.direction[k] == other_direction else 0.0)
        no_rise[k] = barrier(dual.alpha[k], dual.upper[k], dual.direction[k], least)
        no_fall[k] = barrier(dual.alpha[k], dual.upper[k], -dual.direction[k], least)


cdef inline double middle(Extremes extremes) noexcept nogil:
    """Return the intercept that is halfway between the extremes; or the one that is finite."""
    if not isfinite(extremes.low):
        return extremes.high if isfinite(extremes.high) else 0.0
    return (extremes.low + extremes.high) / 2 if isfinite(extremes.high) else extremes.low


cdef inline double slack_of(double alpha, double scale, double power) noexcept nogil:
    """Return φ′(α): the slack that goes with this α."""
    if power == 1:
        return alpha / scale
    return smaller(pow(alpha / scale, power), LARGEST_SLACK) if alpha > 0 else 0.0


cdef inline double distance_to_bound(double alpha, double direction, double upper) noexcept nogil:
    if direction == 0:
        return INFINITY
    return upper - alpha if direction > 0 else alpha


cdef inline double moved(double alpha, double change, double upper) noexcept nogil:
    """Return α + change, exactly on a bound if it reaches one."""
    return upper if change >= upper - alpha else larger(alpha + change, 0)


cdef inline double step_length(
    double descent, double curvature, double longest, Coordinate a, Coordinate b, double power
) noexcept nogil:
    """Return the best step in [0, longest] on two variables. `curvature` is the kernel's, without that of φ."""
    if power != 1:
        return bisected_length(descent, curvature, longest, a, b, power)
    curvature += a.direction * a.direction / a.scale + b.direction * b.direction / b.scale
    return smaller(descent / curvature, longest)


cdef double bisected_length(
    double descent, double curvature, double longest, Coordinate a, Coordinate b, double power
) noexcept nogil:
    """Find the step by bisection on the slope, where φ is not quadratic."""
    cdef double at_start = slope_of_conjugate(a, 0, power) + slope_of_conjugate(b, 0, power)
    cdef double low = 0
    cdef double high = smaller(descent / curvature, longest)
    cdef double step = high
    cdef double slope
    for _ in range(MOST_TRIALS):
        slope = slope_of_conjugate(a, step, power) + slope_of_conjugate(b, step, power)
        slope = curvature * step + slope - (descent + at_start)
        if fabs(slope) <= NEAR_BEST * descent or (slope < 0 and step == high):
            return step
        if slope < 0:
            low = step
        else:
            high = step
        step = (low + high) / 2 if low > 0 else high / FIRST_CUT
    return low


cdef inline double slope_of_conjugate(Coordinate x, double step, double power) noexcept nogil:
    return x.direction * slack_of(x.alpha + x.direction * step, x.scale, power)
