# Which terms of a `Dual` a round works on: the free ones, and some violators on each side of each group.

from libc.math cimport floor

cdef double GOLDEN = 0.6180339887498949  # the fractional parts of its multiples spread evenly over (0, 1)
cdef double SILVER = 0.4142135623730951  # a second number with the same property as GOLDEN

cdef enum:
    FEW_TERMS = 150  # a dual with so few terms is taken whole
    LEAST_VIOLATORS = 24  # the number of violators wanted on each side, before any are added for support vectors
    SUPPORT_PER_VIOLATOR = 4  # one more violator is wanted for every so many support vectors
    MANY_VIOLATORS = 160  # beyond this, only free terms add violators, since a larger matrix is slow to copy
    BISECTIONS = 40


cdef Index choose_terms(
    const Dual* dual, const Index* rows, const Cache* cache, double near, Index* chosen, double* scratch
) noexcept nogil:
    """Write the terms to `chosen` and return their number. The gradient must be measured from the intercepts.

    If violators are few, the terms that are closest to violating are added. Such a term must have its kernel row in
    the cache, or be within `near` of violating.
    `scratch` holds five vectors.
    """
    cdef Index size = dual.size
    cdef double* keys = scratch
    cdef double* no_rise = scratch + size
    cdef double* no_fall = scratch + 2 * size
    cdef double* least_violations = scratch + 3 * size
    cdef int64_t* is_chosen = <int64_t*> (scratch + 4 * size)
    cdef Index support = 0
    cdef Index count = 0
    cdef Index k, violators
    cdef int group
    for k in range(size):
        is_chosen[k] = is_free(dual, k) | (size <= FEW_TERMS)
        support += dual.alpha[k] > 0
    if size > FEW_TERMS:
        for k in range(size):
            least_violations[k] = -INFINITY if cache.slots[rows[k]] >= 0 else -near
        violators = LEAST_VIOLATORS + support // SUPPORT_PER_VIOLATOR
        violators = min(violators, MANY_VIOLATORS + count_free(dual) // SUPPORT_PER_VIOLATOR)
        if cache.capacity < cache.size:  # both sides' violators must fit beside the support vectors
            violators = min(violators, max(LEAST_VIOLATORS, (cache.capacity - support) // 3))
        violators //= group_count(dual)
        for group in range(group_count(dual)):
            set_barriers(dual, group, no_rise, no_fall)
            rank_violators(dual, 1, no_rise, least_violations, support, keys)
            mark_highest(size, keys, violators, is_chosen)
            rank_violators(dual, -1, no_fall, least_violations, support, keys)
            mark_highest(size, keys, violators, is_chosen)
    for k in range(size):
        chosen[count] = k
        count += is_chosen[k]
    return count


cdef void rank_violators(
    const Dual* dual, double side, const double* barriers, const double* least_violations, Index seed, double* keys
) noexcept nogil:
    """Give a key to each term that is on a bound and can move to this side; inf to the worst, and −inf to all others.

    The worst violators tend to be neighbours, which one step would mend together. So to spread the choice, a key is
    the violation times a random fraction.
    """
    cdef double worst = highest(dual.size, side, dual.gradient, barriers)
    cdef double violation, draw, key
    cdef int k
    for k in range(<int> dual.size):
        violation = side * dual.gradient[k] - barriers[k]
        draw = k * GOLDEN + seed * SILVER
        key = violation * (1 - draw + floor(draw)) if violation > 0 else violation
        keys[k] = key if (violation > least_violations[k]) & (not is_free(dual, k)) else -INFINITY
    for k in range(<int> dual.size if worst > -INFINITY else 0):
        if side * dual.gradient[k] - barriers[k] == worst:
            keys[k] = INFINITY
            break


cdef void mark_highest(Index size, const double* keys, Index count, int64_t* is_chosen) noexcept nogil:
    """Mark about `count` of the highest keys, found by bisection. A key of −inf is never marked."""
    cdef int64_t highest_key = INT64_MIN
    cdef int64_t highest_negated = INT64_MIN
    cdef double threshold = -INFINITY
    cdef double low, high
    cdef Index k, above
    if count_above(size, keys, threshold) > count:
        for k in range(size):
            highest_key = max(highest_key, ordered(keys[k] if keys[k] < INFINITY else -INFINITY))
            highest_negated = max(highest_negated, ordered(-keys[k] if keys[k] > -INFINITY else -INFINITY))
        low = -from_ordered(highest_negated)
        high = from_ordered(highest_key)
        for _ in range(BISECTIONS):
            threshold = (low + high) / 2
            above = count_above(size, keys, threshold)
            if above < count:
                high = threshold
            elif above > count + count // 8:
                low = threshold
            else:
                break
        else:  # many keys are equal
            threshold = high
    for k in range(size):
        is_chosen[k] |= keys[k] > threshold


cdef inline Index count_above(Index size, const double* keys, double threshold) noexcept nogil:
    cdef Index k
    cdef Index count = 0
    for k in range(size):
        count += keys[k] > threshold
    return count
