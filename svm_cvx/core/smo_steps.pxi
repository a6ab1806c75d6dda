# Sequential minimal optimisation on a `Dual` whose kernel values are at hand.
#
# The pairs are those of Fan, Chen and Lin ("Working set selection using second order information for training support
# vector machines", 2005): the term that most wants to rise, and the partner with which it gains most.

cdef double FLAT = 1e-14  # the least curvature that is assumed, relative to the pair's diagonal entries
cdef double TINY = 1e-300  # prevents 0/0

cdef enum:
    INDEX_MASK = 0x7FFF  # a dual has no more terms than this
    STEPS_PER_TURN = 16  # with two groups, the steps in one group before the other gets its turn
    SMO_VECTORS = 5  # the number of vectors of scratch memory that SMO needs


cdef inline int64_t ranked(double value, Index index) noexcept nogil:
    """Return an integer that sorts as max(value, 0) does, with `index` in its last bits. Its maximum is an argmax."""
    cdef DoubleBits number
    number.value = value
    return (number.signed_bits & ~(<int64_t> INDEX_MASK)) | index


cdef Index smo_steps(Dual* dual, Submatrix* K, double goal, Index most_steps, double* scratch) noexcept nogil:
    """Improve α and its gradient in place.

    Return the number of steps, which is below `most_steps` only if every violation has fallen to `goal`.
    """
    cdef Index size = dual.size
    cdef double* curvatures = scratch
    cdef double* barriers = scratch + size  # no_rise and no_fall, for each group
    cdef Index k, allowed, taken
    cdef Index steps = 0
    cdef int group
    cdef int solved_groups = 0
    for k in range(size):
        # For choosing a pair, φ″ counts with its mean up to a slack of 1, unless it vanishes at α = 0.
        curvatures[k] = K.diagonal[k] + (1 / dual.scale[k] if dual.power <= 1 else 0.0)
    for group in range(group_count(dual)):
        set_barriers(dual, group, barriers + 2 * group * size, barriers + (2 * group + 1) * size)
    if dual.equalities == 0:
        return single_steps(dual, K, barriers, barriers + size, goal, most_steps)
    if dual.equalities == 1:
        return pair_steps(dual, K, curvatures, barriers, barriers + size, goal, most_steps)
    group = 0
    while steps < most_steps and solved_groups < 2:
        allowed = min(STEPS_PER_TURN, most_steps - steps)
        taken = pair_steps(
            dual, K, curvatures, barriers + 2 * group * size, barriers + (2 * group + 1) * size, goal, allowed
        )
        steps += taken
        if taken > 0:  # the steps have changed the other group's gradient
            solved_groups = 0
        solved_groups += taken < allowed
        group = 1 - group
    return steps


cdef Index pair_steps(
    Dual* dual,
    Submatrix* K,
    const double* curvatures,
    double* no_rise,
    double* no_fall,
    double goal,
    Index most_steps,
) noexcept nogil:
    """Take steps within one group. Each raises uᵢ and lowers uⱼ by the same amount."""
    cdef Index size = dual.size
    cdef double* gradient = dual.gradient
    cdef const double* raised = K.diagonal  # the kernel rows of the last step's terms; before the first, any will do
    cdef const double* lowered = K.diagonal
    cdef Index count, i, j
    cdef double step = 0
    cdef double floor = -highest(size, -1, gradient, no_fall)
    cdef double top, least_curvature, curvature, longest
    cdef Coordinate rising, falling
    if not isfinite(floor):
        return 0
    for count in range(most_steps):
        i = updated_argmax(size, gradient, step, raised, lowered, no_rise, floor)
        if not gradient[i] - no_rise[i] > floor:  # the search has seen no value above its floor
            floor = -highest(size, -1, gradient, no_fall)
            i = updated_argmax(size, gradient, 0, raised, lowered, no_rise, floor)
        top = gradient[i] - no_rise[i]
        if not top > floor:  # no pair violates, so i is any term, and its kernel row may be missing
            return count
        raised = row_of(K, i)
        least_curvature = FLAT * fabs(K.diagonal[i]) + TINY
        j = best_partner(size, gradient, no_fall, top, goal, raised, curvatures, curvatures[i], least_curvature)
        if not top - gradient[j] - no_fall[j] > goal:
            return count
        floor = gradient[j] + no_fall[j]
        lowered = row_of(K, j)
        curvature = larger(K.diagonal[i] + K.diagonal[j] - 2 * raised[j], least_curvature)
        rising = Coordinate(dual.alpha[i], dual.direction[i], dual.scale[i])
        falling = Coordinate(dual.alpha[j], -dual.direction[j], dual.scale[j])
        longest = smaller(
            distance_to_bound(rising.alpha, rising.direction, dual.upper[i]),
            distance_to_bound(falling.alpha, falling.direction, dual.upper[j]),
        )
        step = step_length(gradient[i] - gradient[j], curvature, longest, rising, falling, dual.power)
        move(dual, i, rising.direction * step, no_rise, no_fall)
        move(dual, j, falling.direction * step, no_rise, no_fall)
    updated_argmax(size, gradient, step, raised, lowered, no_rise, floor)
    return most_steps


cdef inline Index updated_argmax(
    Index size,
    double* gradient,
    double step,
    const double* raised,
    const double* lowered,
    const double* no_rise,
    double floor,
) noexcept nogil:
    """In one pass, apply the last step to the gradient, and find its highest entry above `floor` that is not barred.

    Measured from a floor near them, the entries keep their digits beside the index.
    """
    cdef int64_t best = 0
    cdef Index chunk, start, k
    for chunk in range(count_chunks(size)):
        start = chunk * CHUNK
        prefetch_ahead(lowered, start, size)  # `raised` has just been read by `best_partner`
        for k in range(start, min(start + CHUNK, size)):
            gradient[k] -= step * (raised[k] - lowered[k])
            best = max(best, ranked(gradient[k] - no_rise[k] - floor, k))
    return best & INDEX_MASK


cdef inline Index best_partner(
    Index size,
    const double* gradient,
    const double* no_fall,
    double top,
    double goal,
    const double* kernel_row,
    const double* curvatures,
    double own_curvature,
    double least_curvature,
) noexcept nogil:
    """Return the term with the largest gain violation²/curvature, less what a violation of `goal` would gain."""
    cdef int64_t best = 0
    cdef double excess, curvature
    cdef Index chunk, start, k
    for chunk in range(count_chunks(size)):
        start = chunk * CHUNK
        prefetch_ahead(kernel_row, start, size)
        for k in range(start, min(start + CHUNK, size)):
            excess = larger(top - gradient[k] - no_fall[k] - goal, 0)
            curvature = larger(own_curvature + curvatures[k] - 2 * kernel_row[k], least_curvature)
            best = max(best, ranked(excess * (excess + 2 * goal) / curvature, k))
    return best & INDEX_MASK


cdef Index single_steps(
    Dual* dual, Submatrix* K, double* no_rise, double* no_fall, double goal, Index most_steps
) noexcept nogil:
    """Without an equality, the term with the largest violation steps alone."""
    cdef Index size = dual.size
    cdef double* gradient = dual.gradient
    cdef Index count, i, k
    cdef int64_t best
    cdef double violation, sign, longest, step, curvature
    cdef Coordinate moving
    for count in range(most_steps):
        best = 0
        for k in range(size):
            best = max(best, ranked(larger(gradient[k] - no_rise[k], -gradient[k] - no_fall[k]), k))
        i = best & INDEX_MASK
        violation = larger(gradient[i] - no_rise[i], -gradient[i] - no_fall[i])
        if not violation > goal:
            return count
        sign = 1 if gradient[i] > 0 else -1
        moving = Coordinate(dual.alpha[i], sign * dual.direction[i], dual.scale[i])
        curvature = larger(K.diagonal[i], TINY)
        longest = distance_to_bound(moving.alpha, moving.direction, dual.upper[i])
        step = step_length(fabs(gradient[i]), curvature, longest, moving, Coordinate(0, 0, 1), dual.power)
        move(dual, i, moving.direction * step, no_rise, no_fall)
        subtract(size, gradient, sign * step, row_of(K, i))
    return most_steps


cdef inline void move(Dual* dual, Index k, double change, double* no_rise, double* no_fall) noexcept nogil:
    """Change one α, with its barriers and φ's part of its gradient. The kernel's part is left to the caller."""
    cdef double before = dual.alpha[k]
    cdef double after = moved(before, change, dual.upper[k])
    cdef double rise = slack_of(after, dual.scale[k], dual.power) - slack_of(before, dual.scale[k], dual.power)
    dual.alpha[k] = after
    dual.gradient[k] -= dual.direction[k] * rise
    no_rise[k] = barrier(after, dual.upper[k], dual.direction[k], dual.tolerance[k])
    no_fall[k] = barrier(after, dual.upper[k], -dual.direction[k], dual.tolerance[k])
