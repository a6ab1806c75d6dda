# Newton steps on the free terms of a quadratic `Dual`, which end the slow tail of SMO.
#
# With the other α held, the optimum is one linear solve away. A step that meets a bound stops there, and that term
# leaves the Cholesky factor: the inner loop of an active-set method (Scheinberg, "An efficient implementation of an
# active set method for SVMs", 2006). Here it is SMO that frees new terms.

cdef double LARGEST_GAIN = 1e150  # an unbounded dual would soon overflow


cdef Index newton_steps(Dual* dual, Submatrix* K, Face* face, Index most_steps, double* scratch) except -1 nogil:
    """Improve α and its gradient in place. Return the number of steps. `scratch` holds one vector."""
    cdef Index steps = 0
    cdef Index k, blocking
    cdef int group
    if count_free(dual) <= dual.equalities or not set_face(face, dual, K, <int64_t*> scratch):
        return 0
    for k in range(face.size):
        face.alpha[k] = dual.alpha[face.terms[k]]
        face.step[k] = dual.gradient[face.terms[k]]
    for group in range(dual.equalities):
        remove_mean(face.size, face.step, face.members[group])  # a large intercept would take the step's digits
        solve_transposed(face, face.members[group], face.solved[group])
    solve_transposed(face, face.step, face.residual)
    while steps < min(most_steps, face.size - dual.equalities):
        steps += 1
        find_direction(face, dual.equalities)
        blocking = take_step(dual, face)
        if blocking < 0:
            break
        remove_term(face, blocking)
    if not adopt_if_better(dual, K, face, scratch):
        face.size = 0
    return steps


cdef void find_direction(Face* face, int equalities) noexcept nogil:
    """Find the Newton step that keeps each group's sum. The residual loses the intercepts that are found with it."""
    cdef Index size = face.size
    cdef double intercepts[2]
    cdef int group
    cdef Index k
    cdef const double* row
    find_intercepts(face, equalities, intercepts)
    for group in range(equalities):
        subtract(size, face.residual, intercepts[group], face.solved[group])
    for k in range(size - 1, -1, -1):
        row = face.U + k * face.capacity + k
        face.step[k] = face.is_free[k] * (face.residual[k] - dot(size - k - 1, row + 1, face.step + k + 1)) / row[0]
    for group in range(equalities):
        remove_mean(size, face.step, face.members[group])


cdef void remove_mean(Index size, double* values, const double* members) noexcept nogil:
    subtract(size, values, dot(size, values, members) / larger(dot(size, members, members), 1), members)


cdef void solve_transposed(const Face* face, const double* right_side, double* solution) noexcept nogil:
    """Solve Uᵀ·solution = right side."""
    cdef const double* row
    cdef Index k
    for k in range(face.size):
        solution[k] = right_side[k]
    for k in range(face.size):
        row = face.U + k * face.capacity + k
        solution[k] /= row[0]
        subtract(face.size - k - 1, solution + k + 1, solution[k], row + 1)


cdef void find_intercepts(const Face* face, int equalities, double* intercepts) noexcept nogil:
    """Fit `residual` by least squares in the vectors `solved`. That of a group with no free term is 0."""
    cdef Index size = face.size
    cdef double first_squared, overlap, second_squared, second_product
    intercepts[0] = intercepts[1] = 0
    if equalities == 0:
        return
    first_squared = dot(size, face.solved[0], face.solved[0]) + TINY
    intercepts[0] = dot(size, face.residual, face.solved[0]) / first_squared
    if equalities == 2:
        overlap = dot(size, face.solved[0], face.solved[1])
        second_squared = dot(size, face.solved[1], face.solved[1]) - overlap * (overlap / first_squared)
        second_product = dot(size, face.residual, face.solved[1]) - overlap * intercepts[0]
        intercepts[1] = second_product / second_squared if second_squared > 0 else 0.0
        intercepts[0] -= intercepts[1] * overlap / first_squared


cdef Index take_step(const Dual* dual, Face* face) noexcept nogil:
    """Go along the step as far as the bounds allow. Return the place of the term that stops it, or −1."""
    cdef double length = 1
    cdef double change, distance
    cdef Index blocking = -1
    cdef Index k, term
    for k in range(face.size):
        term = face.terms[k]
        change = face.step[k] * dual.direction[term]
        distance = dual.upper[term] - face.alpha[k] if change > 0 else face.alpha[k]
        if distance < length * fabs(change):
            length = distance / fabs(change)
            blocking = k
    for k in range(face.size):
        term = face.terms[k]
        change = face.step[k] * dual.direction[term]
        face.alpha[k] = smaller(larger(face.alpha[k] + length * change, 0), dual.upper[term])
        face.residual[k] *= 1 - length
        if k == blocking:
            face.alpha[k] = dual.upper[term] if change > 0 else 0.0
    return blocking


cdef bint adopt_if_better(Dual* dual, Submatrix* K, const Face* face, double* after) noexcept nogil:
    """Copy the face's α to the dual, but only if it gains: round-off can spoil the factor of a singular matrix."""
    cdef double intercepts[2]
    cdef double gain = 0
    cdef double change
    cdef Index k, term
    intercepts[0] = intercepts[1] = 0
    for term in range(dual.size):
        after[term] = dual.gradient[term]
    for k in range(face.size):
        term = face.terms[k]
        change = (face.alpha[k] - dual.alpha[term]) * dual.direction[term]
        subtract(dual.size, after, change, row_of(K, term))
        after[term] -= change / dual.scale[term]
        if dual.equalities:
            intercepts[group_of(dual, term)] = dual.gradient[term]
    for k in range(face.size):
        term = face.terms[k]
        change = (face.alpha[k] - dual.alpha[term]) * dual.direction[term]
        gain += change * (dual.gradient[term] + after[term] - 2 * intercepts[group_of(dual, term)])
    cdef bint is_better = 0 < gain < LARGEST_GAIN
    if is_better:
        for k in range(face.size):
            dual.alpha[face.terms[k]] = face.alpha[k]
        for term in range(dual.size):
            dual.gradient[term] = after[term]
    return is_better
