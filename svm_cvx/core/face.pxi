# The *face* of a quadratic `Dual`: its free terms, with the Cholesky factor of their Hessian.
#
# Near the optimum few terms join or leave the face. So the factor is kept and updated. With `free` free terms, an
# update costs about free² for each term that joins or leaves, and a new factor costs about free³.

from libc.math cimport sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

# Each diagonal entry is raised by this fraction. Along a direction without curvature, a step then goes to a bound.
cdef double RIDGE = 64 * EPS
cdef double RIDGE_GROWTH = 100  # multiplies the ridge, where round-off has left the matrix indefinite
# Work is counted in SMO steps on one term, which take about a nanosecond.
cdef double FACTOR_COST = 0.005  # the work of a new factor, divided by free³
cdef double LEAVING_COST = 0.1  # the work of removing one term from the factor, divided by free²

cdef enum:
    FACE_VECTORS = 10
    SPARE_ONE_IN = 8  # the factor's memory has one spare place for every so many terms
    LEAST_SPARE = 16  # the factor's memory also has this fixed number of spare places


cdef struct Face:
    Buffer memory
    Index capacity
    Index size
    Index* names  # the terms' indices in the whole problem, which outlast a working set
    Index* terms  # their indices in the present `Dual`
    double* U  # capacity × capacity: the upper Cholesky factor of the Hessian, with a ridge added to its diagonal
    double relative_ridge
    double constant  # see `append_terms`
    double* is_free  # 1, or 0 once the term has left the factor
    # For `newton_steps`:
    double* alpha
    double* residual  # U⁻ᵀ·gradient
    double* step  # in u
    double* members[2]  # for each equality, 1 for its terms that are still free
    double* solved[2]  # U⁻ᵀ·members


cdef Index count_kept(Face* face, const Dual* dual, const Submatrix* K) noexcept nogil:
    """Find the face's terms in this dual, and return how many are still free. The others get the index −1."""
    cdef Index kept = 0
    cdef Index k, term
    for k in range(face.size):
        term = place_of(K, face.names[k]) if face.is_free[k] else -1
        face.terms[k] = term if term >= 0 and is_free(dual, term) else -1
        kept += face.terms[k] >= 0
    return kept


cdef double update_cost(Face* face, const Dual* dual, const Submatrix* K) noexcept nogil:
    """Return the work of updating the factor to the dual's free terms, or inf if they do not fit its memory."""
    cdef double free = count_free(dual)
    cdef double kept = count_kept(face, dual, K)
    cdef double leaving = sum_of(face.size, face.is_free) - kept
    if free > face.capacity or kept == 0:
        return INFINITY
    return FACTOR_COST * (free ** 3 - kept ** 3) + LEAVING_COST * leaving * face.size * face.size


cdef double factor_cost(Face* face, const Dual* dual, const Submatrix* K) noexcept nogil:
    """Return the work that `set_face` would do now."""
    return smaller(update_cost(face, dual, K), FACTOR_COST * (<double> count_free(dual)) ** 3)


cdef int set_face(Face* face, const Dual* dual, Submatrix* K, int64_t* scratch) except -1 nogil:
    """Bring the face to the dual's free terms, with the least ridge that makes their Hessian definite.

    Return whether there is such a ridge. `scratch` has an entry for each term of the dual.
    """
    cdef Index free = count_free(dual)
    cdef Index k
    if update_cost(face, dual, K) < FACTOR_COST * (<double> free) ** 3:
        for k in range(face.size - 1, -1, -1):
            if face.is_free[k] and face.terms[k] < 0:
                remove_term(face, k)
        close_gaps(face)
        if append_terms(face, dual, K, scratch):
            return True
    allocate_face(face, free + free // SPARE_ONE_IN + LEAST_SPARE)
    face.constant = INFINITY if dual.equalities else 0.0
    for k in range(dual.size):
        face.constant = smaller(face.constant, K.diagonal[k] if is_free(dual, k) else INFINITY)
    face.relative_ridge = RIDGE
    while face.relative_ridge < 1:
        if append_terms(face, dual, K, scratch):
            return True
        face.relative_ridge *= RIDGE_GROWTH
    return False


cdef int allocate_face(Face* face, Index capacity) except -1 nogil:
    face.size = face.capacity = 0
    cdef double* memory = <double*> reserve(&face.memory, (capacity + FACE_VECTORS) * capacity)
    face.capacity = capacity
    face.names = <Index*> memory
    face.terms = <Index*> (memory + capacity)
    face.is_free = memory + 2 * capacity
    face.alpha = memory + 3 * capacity
    face.residual = memory + 4 * capacity
    face.step = memory + 5 * capacity
    face.members[0] = memory + 6 * capacity
    face.members[1] = memory + 7 * capacity
    face.solved[0] = memory + 8 * capacity
    face.solved[1] = memory + 9 * capacity
    face.U = memory + FACE_VECTORS * capacity
    memset(memory, 0, FACE_VECTORS * capacity * sizeof(double))
    return 0


cdef bint append_terms(Face* face, const Dual* dual, Submatrix* K, int64_t* is_there) noexcept nogil:
    """Extend the factor by the free terms that it lacks. If the matrix proves indefinite, empty it and return False.

    A constant is added to the entries within each group. That changes no step that keeps the group's sum, and takes
    away a singularity across it.
    """
    cdef Index kept = face.size
    cdef const double* kernel_row
    cdef const double* same_group
    cdef double* row
    cdef Index i, j, term
    for term in range(dual.size):
        is_there[term] = False
    for i in range(kept):
        is_there[face.terms[i]] = True
    for term in range(dual.size):
        if is_free(dual, term) and not is_there[term]:
            face.terms[face.size] = term
            face.names[face.size] = K.terms[term]
            face.size += 1
    for i in range(face.size):
        face.is_free[i] = 1
        face.members[1][i] = group_of(dual, face.terms[i])
        face.members[0][i] = 1 - face.members[1][i]
    for i in range(face.size if face.size > kept else 0):
        row = face.U + i * face.capacity
        kernel_row = row_of(K, face.terms[i])
        same_group = face.members[group_of(dual, face.terms[i])]
        for j in range(max(i, kept), face.size):
            row[j] = kernel_row[face.terms[j]] + face.constant * same_group[j]
        if i >= kept:
            row[i] += face.relative_ridge * row[i] + TINY + 1 / dual.scale[face.terms[i]]
    if factor_last_columns(face.U, <int> face.capacity, <int> kept, <int> (face.size - kept)):
        return True
    face.size = 0
    return False


cdef bint factor_last_columns(double* U, int stride, int done, int new) noexcept nogil:
    """Finish a Cholesky factorisation whose first columns are `done`. Return whether the matrix is definite."""
    cdef char lower = b"L"  # LAPACK reads by columns, so our upper triangle is its lower one
    cdef char right = b"R"
    cdef char transposed = b"T"
    cdef char plain = b"N"
    cdef double one = 1
    cdef double minus_one = -1
    cdef double* border = U + done
    cdef double* corner = U + <Index> done * stride + done
    cdef int failure = 0
    if done and new:
        dtrsm(&right, &lower, &transposed, &plain, &new, &done, &one, U, &stride, border, &stride)
        dsyrk(&lower, &plain, &new, &done, &minus_one, border, &stride, &one, corner, &stride)
    if new:
        dpotrf(&lower, &new, corner, &stride, &failure)
    return failure == 0


cdef void remove_term(Face* face, Index gone) noexcept nogil:
    """Rotate the term's row of the factor into the rows below it, which leaves the factor of the other terms.

    The same rotations bring each vector U⁻ᵀ·v up to date, which spares solving for it again.
    """
    cdef double* rest = face.U + gone * face.capacity
    cdef double* row
    cdef double norm, cosine, sine
    cdef Index k, j
    for k in range(gone + 1, face.size):
        if rest[k] == 0:
            continue
        row = face.U + k * face.capacity
        norm = sqrt(row[k] * row[k] + rest[k] * rest[k])
        cosine = row[k] / norm
        sine = rest[k] / norm
        for j in range(k, face.size):
            rotate(row + j, rest + j, cosine, sine)
        rest[k] = 0
        rotate(face.residual + k, face.residual + gone, cosine, sine)
        rotate(face.solved[0] + k, face.solved[0] + gone, cosine, sine)
        rotate(face.solved[1] + k, face.solved[1] + gone, cosine, sine)
    for k in range(gone):
        face.U[k * face.capacity + gone] = 0
    face.is_free[gone] = face.members[0][gone] = face.members[1][gone] = 0
    face.residual[gone] = face.solved[0][gone] = face.solved[1][gone] = 0


cdef inline void rotate(double* first, double* second, double cosine, double sine) noexcept nogil:
    cdef double a = first[0]
    cdef double b = second[0]
    first[0] = cosine * a + sine * b
    second[0] = cosine * b - sine * a


cdef void close_gaps(Face* face) noexcept nogil:
    """Drop the rows and columns of the terms that have left the factor."""
    cdef Index* places = <Index*> face.step
    cdef Index kept = 0
    cdef Index k
    for k in range(face.size):
        places[kept] = k
        kept += face.is_free[k] > 0
    for k in range(kept if kept < face.size else 0):
        face.names[k] = face.names[places[k]]
        face.terms[k] = face.terms[places[k]]
        gathered(kept - k, places + k, face.U + places[k] * face.capacity, face.U + k * face.capacity + k)
    face.size = kept
