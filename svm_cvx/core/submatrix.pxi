# The kernel matrix of a working set. Many of its terms never move, so a row is copied from the cache on first use.
# Where a copy would be too large, the rows are read in place.

cdef enum:
    SUBMATRIX_VECTORS = 4


cdef struct Submatrix:
    Index size
    const Index* terms  # their indices in the whole problem, rising
    double* copies  # size × size
    double* diagonal
    const double** starts  # of each row's values; NULL until it is copied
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
        size, terms, memory + 4 * size, memory, <const double**> (memory + size), cache, <Index*> (memory + 2 * size),
        NULL,
    )
    cdef Index k
    for k in range(size):
        K.rows[k] = rows[terms[k]]
        K.diagonal[k] = cached_row(cache, K.rows[k])[K.rows[k]]
        K.starts[k] = NULL
        flips[k] = signs[terms[k]] * directions[terms[k]]
        if flips[k] < 0:
            K.flips = flips
    return K


cdef Submatrix matrix_in_place(Index size, const double* values, const Index* slots, double* memory) noexcept nogil:
    """Return the matrix whose row k is row slots[k] of `values`, or without `slots` row k.

    A row whose slot is −1 must never be asked for. `memory` holds three vectors.
    """
    cdef Index* terms = <Index*> (memory + 2 * size)
    cdef Submatrix K = Submatrix(size, terms, NULL, memory, <const double**> (memory + size), NULL, NULL, NULL)
    cdef Index k, slot
    for k in range(size):
        slot = slots[k] if slots else k
        K.starts[k] = values + slot * size if slot >= 0 else NULL
        K.diagonal[k] = K.starts[k][k] if slot >= 0 else 1.0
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
    if not K.starts[i]:
        copy_row(K, i)
    return K.starts[i]


cdef void copy_row(Submatrix* K, Index i) noexcept nogil:
    cdef const double* cached = cached_row(K.cache, K.rows[i])
    cdef double* row = K.copies + i * K.size
    cdef Index j
    gathered(K.size, K.rows, cached, row)
    for j in range(K.size if K.flips else 0):
        row[j] *= K.flips[i] * K.flips[j]
    K.starts[i] = row
