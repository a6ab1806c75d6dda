# The kernel matrix of a working set. Many of its terms never move, so a row is copied from the cache on first use.

cdef enum:
    SUBMATRIX_VECTORS = 4


cdef struct Submatrix:
    Index size
    const Index* terms  # their indices in the whole problem, rising
    double* values  # size × size
    double* diagonal
    int64_t* is_copied  # for each row
    const Cache* cache
    Index* rows  # of the cache
    double* flips  # −1 for a term whose entries change their sign, and else 1. NULL if none does


cdef Submatrix new_submatrix(
    const Cache* cache,
    const Index* rows,
    const double* signs,
    const double* directions,
    Index size,
    const Index* terms,
    double* memory,
) noexcept nogil:
    """Return the matrix of these terms, whose rows must be cached, for the variables direction·α.

    `memory` holds the matrix and `SUBMATRIX_VECTORS` vectors.
    """
    cdef double* flips = memory + 3 * size
    cdef Submatrix K = Submatrix(
        size, terms, memory + 4 * size, memory, <int64_t*> (memory + size), cache, <Index*> (memory + 2 * size), NULL
    )
    cdef Index k
    for k in range(size):
        K.rows[k] = rows[terms[k]]
        K.diagonal[k] = cache.values[cache.slots[K.rows[k]] * cache.size + K.rows[k]]
        K.is_copied[k] = False
        flips[k] = signs[terms[k]] * directions[terms[k]]
        if flips[k] < 0:
            K.flips = flips
    return K


cdef Submatrix whole_matrix(Index size, const double* values, double* memory) noexcept nogil:
    """Wrap a matrix that is there already. It is only read. `memory` holds three vectors."""
    cdef Index* terms = <Index*> (memory + 2 * size)
    cdef Submatrix K = Submatrix(size, terms, <double*> values, memory, <int64_t*> (memory + size), NULL, NULL, NULL)
    cdef Index k
    for k in range(size):
        K.diagonal[k] = values[k * size + k]
        K.is_copied[k] = True
        terms[k] = k
    return K


cdef Index place_of(const Submatrix* K, Index term) noexcept nogil:
    """Return the row of this term of the whole problem, or −1 if it has none."""
    cdef Index low = 0
    cdef Index high = K.size - 1
    cdef Index middle
    while low < high:
        middle = (low + high) // 2
        if K.terms[middle] < term:
            low = middle + 1
        else:
            high = middle
    return low if K.terms[low] == term else -1


cdef inline const double* row_of(Submatrix* K, Index i) noexcept nogil:
    if not K.is_copied[i]:
        copy_row(K, i)
    return K.values + i * K.size


cdef void copy_row(Submatrix* K, Index i) noexcept nogil:
    cdef const double* cached = K.cache.values + K.cache.slots[K.rows[i]] * K.cache.size
    cdef double* row = K.values + i * K.size
    cdef Index j
    gathered(K.size, K.rows, cached, row)
    for j in range(K.size if K.flips else 0):
        row[j] *= K.flips[i] * K.flips[j]
    K.is_copied[i] = True
