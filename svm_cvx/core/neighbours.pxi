# The loops of `backends/dual/kernel_system.py`: products with a kernel matrix K, and a sparse approximation to the
# inverse of its Cholesky factor.

from scipy.linalg.cython_blas cimport dgemv, sgemv

cdef double LEAST_PIVOT = 1e-13  # relative to its diagonal entry: a smaller one is mostly round-off

cdef enum:
    ROWS_TOGETHER = 8  # so many rows of K stay in the processor's cache between their two products


def add_symmetric_product(const Real[:, ::1] values, Index first, const Real[::1] u, Real[::1] product):
    """Add the part of K·u that comes from some rows of K's lower triangle. They begin with row `first`.

    `values` must also hold the square of K that these rows have on the diagonal.
    """
    cdef Index stride = values.shape[1]
    cdef Index group, i, own, count
    with nogil:
        for group in range((values.shape[0] + ROWS_TOGETHER - 1) // ROWS_TOGETHER):
            i = group * ROWS_TOGETHER
            own = first + i
            count = min(ROWS_TOGETHER, values.shape[0] - i)
            add_product(&values[i, 0], count, own + count, stride, False, &u[0], &product[own])
            add_product(&values[i, 0], count, own, stride, True, &u[own], &product[0])


cdef void add_product(
    const Real* A, int rows, int columns, int stride, bint transposed, const Real* x, Real* y
) noexcept nogil:
    """Add A·x to y, or Aᵀ·x. A is stored by rows."""
    cdef char operation = b"N" if transposed else b"T"  # BLAS reads by columns, so it sees the transpose
    cdef Real one = 1
    cdef int step = 1
    if Real is double:
        dgemv(&operation, &columns, &rows, &one, <Real*> A, &stride, <Real*> x, &step, &one, y, &step)
    else:
        sgemv(&operation, &columns, &rows, &one, <Real*> A, &stride, <Real*> x, &step, &one, y, &step)


def find_neighbours(const Real[:, ::1] values, Index first, const double[::1] scales, Index[:, ::1] neighbours):
    """For some rows of K, from row `first` on, find the earlier rows j that have the largest |Kᵢⱼ|·scaleⱼ.

    They are written in rising order of that. If there are too few, the first places get −1.
    """
    cdef Index count = neighbours.shape[1]
    cdef Buffer scratch = Buffer(NULL, 0)
    cdef double* best = <double*> reserve(&scratch, count)
    cdef const Real* row
    cdef Index* found
    cdef double closeness, least
    cdef Index i, j, k
    with nogil:
        for i in range(values.shape[0]):
            row = &values[i, 0]
            found = &neighbours[i, 0]
            least = 0
            for k in range(count):
                best[k] = 0
                found[k] = -1
            for j in range(first + i):
                closeness = fabs(row[j]) * scales[j]
                if closeness > least:
                    k = 0
                    while k + 1 < count and best[k + 1] < closeness:
                        best[k] = best[k + 1]
                        found[k] = found[k + 1]
                        k += 1
                    best[k] = closeness
                    found[k] = j
                    least = best[0]
    PyMem_RawFree(scratch.memory)


def last_rows_of_inverse_factors(
    double[:, :, ::1] matrices, const double[:, ::1] ridges, const unsigned char[:, ::1] is_used, double[:, ::1] rows
):
    """For each matrix + diag(ridges) = LLᵀ, find the last row of L⁻¹. The matrices are overwritten.

    A variable gets 0 if it is not used, or if those before it determine it. The last is always used.
    """
    cdef Index size = matrices.shape[1]
    cdef Index which, i
    cdef double* U
    cdef double* solution
    with nogil:
        for which in range(matrices.shape[0]):
            U = &matrices[which, 0, 0]
            solution = &rows[which, 0]
            for i in range(size):
                U[i * size + i] += ridges[which, i]
            factor_skipping(size, U, &is_used[which, 0], solution)
            for i in range(size - 2, -1, -1):
                solution[i] *= -dot(size - i - 1, U + i * size + i + 1, solution + i + 1)


cdef void factor_skipping(Index size, double* U, const unsigned char* is_used, double* reciprocals) noexcept nogil:
    """Replace a matrix by its upper Cholesky factor, and write the reciprocals of that one's diagonal, or 0."""
    cdef Index i, j
    cdef double least
    cdef double* row
    for i in range(size):
        row = U + i * size
        least = LEAST_PIVOT * row[i] + TINY
        for j in range(i):
            subtract(size - i, row + i, U[j * size + i], U + j * size + i)
        if i == size - 1:
            reciprocals[i] = 1 / sqrt(larger(row[i], least))
        else:
            reciprocals[i] = 1 / sqrt(row[i]) if is_used[i] and row[i] > least else 0.0
        for j in range(i, size):
            row[j] *= reciprocals[i]
