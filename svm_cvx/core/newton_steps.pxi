# Newton steps on the free terms of a quadratic `Dual`, which end the slow tail of SMO.
#
# With the other α held, the optimum is one linear solve away. A step that meets a bound stops there, and that term
# leaves the Cholesky factor: the inner loop of an active-set method (Scheinberg, "An efficient implementation of an
# active set method for SVMs", 2006). Here it is SMO that frees new terms.

from libc.math cimport sqrt
from scipy.linalg.cython_lapack cimport dpotrf

cdef double RIDGE = 64 * EPS  # of a diagonal entry. Along a direction without curvature, a step then goes to a bound
cdef double RIDGE_GROWTH = 100  # where round-off has left the matrix indefinite

cdef enum:
    FACE_VECTORS = 10


cdef struct Face:  # the terms that were free at the start
    Index size
    Index* terms
    double* U  # size × size: the upper Cholesky factor of their Hessian, with `ridges` added to its diagonal
    double* ridges
    double* alpha
    double* residual  # their gradient
    double* is_free  # 1, or 0 once the term has met a bound
    double* step  # in u
    double* members[2]  # for each equality, 1 for its terms that are still free
    double* solved[2]  # U⁻ᵀ·members


cdef Index newton_steps(Dual* dual, Submatrix* K, Index most_steps, Buffer* memory) except -1 nogil:
    """Improve α and its gradient in place. Return the number of steps."""
    cdef Index size = count_free(dual)
    if size <= dual.equalities:
        return 0
    cdef double* scratch = <double*> reserve(memory, (size + FACE_VECTORS) * size + dual.size)
    cdef Face face = new_face(dual, size, scratch + dual.size)
    if not factor(dual, K, &face):
        return 0
    cdef Index steps = 0
    cdef Index blocking
    while steps < min(most_steps, size - dual.equalities):
        steps += 1
        find_direction(&face, dual.equalities)
        blocking = take_step(dual, &face)
        if blocking < 0:
            break
        remove_term(&face, blocking)
    adopt_if_better(dual, K, &face, scratch)
    return steps


cdef Face new_face(const Dual* dual, Index size, double* memory) noexcept nogil:
    cdef Face face
    cdef Index term
    cdef Index k = 0
    face.size = size
    face.terms = <Index*> memory
    face.ridges = memory + size
    face.alpha = memory + 2 * size
    face.residual = memory + 3 * size
    face.is_free = memory + 4 * size
    face.step = memory + 5 * size
    face.members[0] = memory + 6 * size
    face.members[1] = memory + 7 * size
    face.solved[0] = memory + 8 * size
    face.solved[1] = memory + 9 * size
    face.U = memory + FACE_VECTORS * size
    for term in range(dual.size):
        if is_free(dual, term):
            face.terms[k] = term
            face.alpha[k] = dual.alpha[term]
            face.residual[k] = dual.gradient[term]
            face.is_free[k] = 1
            face.members[1][k] = group_of(dual, term)
            face.members[0][k] = 1 - face.members[1][k]
            k += 1
    return face


cdef bint factor(const Dual* dual, Submatrix* K, Face* face) noexcept nogil:
    """Factor the Hessian, with the least ridge that makes it definite. Return whether there is one.

    A constant is added to the entries within each group. That changes no step that keeps the group's sum, and takes
    away a singularity across it.
    """
    cdef int size = <int> face.size
    cdef int failure
    cdef char triangle = b"L"  # LAPACK reads by columns, so our upper triangle is its lower one
    cdef double constant = INFINITY if dual.equalities else 0.0
    cdef double relative_ridge = RIDGE
    cdef const double* kernel_row
    cdef const double* same_group
    cdef double* row
    cdef Index i, j
    for i in range(size):
        constant = smaller(constant, K.diagonal[face.terms[i]])
    while relative_ridge < 1:
        for i in range(size):
            row = face.U + i * size
            kernel_row = row_of(K, face.terms[i])
            same_group = face.members[group_of(dual, face.terms[i])]
            for j in range(i, size):
                row[j] = kernel_row[face.terms[j]] + constant * same_group[j]
            face.ridges[i] = relative_ridge * row[i] + TINY
            row[i] += face.ridges[i] + 1 / dual.scale[face.terms[i]]
        dpotrf(&triangle, &size, face.U, &size, &failure)
        if failure == 0:
            return True
        relative_ridge *= RIDGE_GROWTH
    return False


cdef void find_direction(Face* face, int equalities) noexcept nogil:
    """Find the Newton step that keeps each group's sum. The residual loses the intercepts that are found with it."""
    cdef Index size = face.size
    cdef double intercepts[2]
    cdef int group
    cdef Index k
    cdef const double* row
    for group in range(equalities):
        remove_mean(size, face.residual, face.members[group])  # a large intercept would take the step's digits
        solve_transposed(face, face.members[group], face.solved[group])
    solve_transposed(face, face.residual, face.step)
    find_intercepts(face, equalities, intercepts)
    for group in range(equalities):
        subtract(size, face.step, intercepts[group], face.solved[group])
        subtract(size, face.residual, intercepts[group], face.members[group])
    for k in range(size - 1, -1, -1):
        row = face.U + k * size + k
        face.step[k] = face.is_free[k] * (face.step[k] - dot(size - k - 1, row + 1, face.step + k + 1)) / row[0]
    for group in range(equalities):
        remove_mean(size, face.step, face.members[group])


cdef void remove_mean(Index size, double* values, const double* members) noexcept nogil:
    subtract(size, values, dot(size, values, members) / larger(dot(size, members, members), 1), members)


cdef void solve_transposed(const Face* face, const double* right_side, double* solution) noexcept nogil:
    """Solve Uᵀ·solution = right side, on the terms that are still free."""
    cdef const double* row
    cdef Index k
    for k in range(face.size):
        solution[k] = right_side[k]
    for k in range(face.size):
        row = face.U + k * face.size + k
        solution[k] *= face.is_free[k] / row[0]
        subtract(face.size - k - 1, solution + k + 1, solution[k], row + 1)


cdef void find_intercepts(const Face* face, int equalities, double* intercepts) noexcept nogil:
    """Fit `step` by least squares in the vectors `solved`. That of a group with no free term is 0."""
    cdef Index size = face.size
    cdef double first_squared, overlap, second_squared, second_product
    intercepts[0] = intercepts[1] = 0
    if equalities == 0:
        return
    first_squared = dot(size, face.solved[0], face.solved[0]) + TINY
    intercepts[0] = dot(size, face.step, face.solved[0]) / first_squared
    if equalities == 2:
        overlap = dot(size, face.solved[0], face.solved[1])
        second_squared = dot(size, face.solved[1], face.solved[1]) - overlap * (overlap / first_squared)
        second_product = dot(size, face.step, face.solved[1]) - overlap * intercepts[0]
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
        face.residual[k] -= length * (face.residual[k] - face.ridges[k] * face.step[k])
        if k == blocking:
            face.alpha[k] = dual.upper[term] if change > 0 else 0.0
    return blocking


cdef void remove_term(Face* face, Index gone) noexcept nogil:
    """Rotate the term's row of the factor into the rows below it, which leaves the factor of the other terms."""
    cdef Index size = face.size
    cdef double* rest = face.U + gone * size
    cdef double* row
    cdef double norm, cosine, sine, entry
    cdef Index k, j
    face.residual[gone] = face.is_free[gone] = face.members[0][gone] = face.members[1][gone] = 0
    for k in range(gone + 1, size):
        if rest[k] == 0:
            continue
        row = face.U + k * size
        norm = sqrt(row[k] * row[k] + rest[k] * rest[k])
        cosine = row[k] / norm
        sine = rest[k] / norm
        for j in range(k, size):
            entry = row[j]
            row[j] = cosine * entry + sine * rest[j]
            rest[j] = cosine * rest[j] - sine * entry
        rest[k] = 0
    for k in range(gone):
        face.U[k * size + gone] = 0


cdef void adopt_if_better(Dual* dual, Submatrix* K, const Face* face, double* after) noexcept nogil:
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
    if gain > 0:
        for k in range(face.size):
            dual.alpha[face.terms[k]] = face.alpha[k]
        for term in range(dual.size):
            dual.gradient[term] = after[term]
