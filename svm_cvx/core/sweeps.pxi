# The sweeps of `bcd`: coordinate descent on the rows of a sparse matrix, or on its features.

cdef double NO_CURVATURE = 1e-100  # for a row of zeros, whose step then ends at a bound
cdef double OVERSHOOT = 1.5  # below 2, a step that assumes too little curvature still lowers the objective

cdef enum:
    ROWS_AHEAD = 4
    MOST_LINES = 8  # of a row that are fetched ahead


def shuffle(Index[::1] values, uint64_t seed):
    """Put fewer than 2³² values in a random order. NumPy takes a fifth of a sweep's time for that."""
    cdef uint64_t state = seed
    cdef Index k, other
    with nogil:
        for k in range(values.shape[0] - 1, 0, -1):
            state = state * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's linear congruential generator
            other = <Index> ((state >> 32) * <uint64_t> (k + 1) >> 32)
            values[k], values[other] = values[other], values[k]


def row_sweep(
    const Index[::1] pointers,
    const int32_t[::1] columns,
    const double[::1] values,
    const Index[::1] order,
    Index terms,
    const double[::1] y,
    const double[::1] targets,
    const double[::1] squared_norms,
    const double[::1] upper,
    const double[::1] scales,
    double power,
    double offset_rho,
    double epsilon_rho,
    double offset,
    double epsilon,
    double[::1] alpha,
    double[::1] w,
    double[::1] slopes,
):
    """Take an exact dual step on each row of `order`, in place. Return b and ε, which follow Σαy and Σα times their ρ.

    `slopes` gets the size of the dual's slope in each α before its step, with a minus sign if that α ends up free. So
    a large positive entry marks a row that a bound holds firmly. Only the first `terms` rows have offsets.
    """
    cdef Index turn, i, k, ahead
    cdef double score, residual, direction, longest, curvature, step, before, change
    cdef bint is_term
    with nogil:
        for turn in range(order.shape[0]):
            if turn + 2 * ROWS_AHEAD < order.shape[0]:  # in a random order, every row would wait for memory
                ahead = order[turn + 2 * ROWS_AHEAD]
                prefetch(&pointers[ahead])
                prefetch(&y[ahead])
                prefetch(&targets[ahead])
                prefetch(&squared_norms[ahead])
                prefetch(&upper[ahead])
                prefetch(&scales[ahead])
                prefetch(&alpha[ahead])
                prefetch(&slopes[ahead])
                ahead = order[turn + ROWS_AHEAD]
                for k in range(min((pointers[ahead + 1] - pointers[ahead] + LINE - 1) // LINE, MOST_LINES)):
                    prefetch(&values[pointers[ahead] + k * LINE])
                    prefetch(&columns[pointers[ahead] + k * LINE])
            i = order[turn]
            is_term = i < terms
            score = offset + y[i] * epsilon if is_term else 0.0
            score += sparse_dot(pointers[i + 1] - pointers[i], &values[pointers[i]], &columns[pointers[i]], &w[0])
            residual = targets[i] - y[i] * score - slack_of(alpha[i], scales[i], power)
            direction = 1 if residual > 0 else -1
            longest = distance_to_bound(alpha[i], direction, upper[i])
            slopes[i] = fabs(residual)
            if residual == 0 or longest == 0:
                continue
            curvature = squared_norms[i] + (offset_rho + epsilon_rho if is_term else 0.0)
            before = alpha[i]
            step = step_length(
                fabs(residual), curvature if curvature else NO_CURVATURE, longest,
                Coordinate(before, direction, scales[i]), Coordinate(0, 0, 1), power,
            )
            alpha[i] = moved(before, direction * step, upper[i])
            if 0 < alpha[i] < upper[i]:
                slopes[i] = -fabs(residual)
            change = (alpha[i] - before) * y[i]
            if is_term:
                offset += offset_rho * change
                epsilon += epsilon_rho * change * y[i]
            for k in range(pointers[i], pointers[i + 1]):
                w[columns[k]] += change * values[k]
    return offset, epsilon


def feature_sweep(
    const Index[::1] pointers,
    const int32_t[::1] rows,
    const double[::1] values,
    const Index[::1] order,
    const double[::1] curvatures,
    const double[::1] l1,
    const double[::1] l2,
    double[::1] w,
    double[::1] margin_residuals,
):
    """Take a Newton step on each weight of `order`, in place, under the loss ½·curvature·max(margin residual, 0)².

    The first three arrays are the signed features, as the rows of a CSR matrix.
    """
    cdef Index turn, j, k
    cdef double descent, curvature, most_curvature, part, step, before, weight
    with nogil:
        for turn in range(order.shape[0]):
            j = order[turn]
            descent = -l2[j] * w[j]
            curvature = l2[j]
            for k in range(pointers[j], pointers[j + 1]):
                part = curvatures[rows[k]] * values[k] * (margin_residuals[rows[k]] > 0)
                descent += part * margin_residuals[rows[k]]
                curvature += part * values[k]
            weight = soft_threshold(w[j], descent, curvature, l1[j])
            step = weight - w[j]
            if step == 0:
                continue
            most_curvature = l2[j]  # that of every row that has slack anywhere on the way
            for k in range(pointers[j], pointers[j + 1]):
                before = margin_residuals[rows[k]]
                margin_residuals[rows[k]] = before - step * values[k]
                part = curvatures[rows[k]] * values[k] * values[k]
                most_curvature += part * (larger(before, margin_residuals[rows[k]]) > 0)
            if most_curvature > OVERSHOOT * curvature:
                weight = soft_threshold(w[j], descent, most_curvature, l1[j])
                for k in range(pointers[j], pointers[j + 1]):
                    margin_residuals[rows[k]] -= (weight - w[j] - step) * values[k]
            w[j] = weight


cdef inline double soft_threshold(double weight, double descent, double curvature, double l1) noexcept nogil:
    """Return the weight that minimises a parabola about this one, plus l1 times its magnitude."""
    if not curvature > 0:
        return weight if l1 == 0 else 0.0
    cdef double pull = curvature * weight + descent
    return (larger(pull - l1, 0) + smaller(pull + l1, 0)) / curvature
