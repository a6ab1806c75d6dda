# Operations on a sparse matrix for which SciPy needs several passes.
# A matrix comes as the pointers, indices and values of its compressed rows or columns.


def add_outer_products(
    const Index[::1] pointers,
    const int32_t[::1] columns,
    const double[::1] values,
    const double[::1] weights,
    double[:, ::1] half,
):
    """Add to `half` a matrix that gives Σ weightᵢ·xᵢxᵢᵀ when it is added to its transpose."""
    cdef Index i, k, j
    cdef double* half_row
    cdef double factor
    with nogil:
        for i in range(weights.shape[0]):
            for k in range(pointers[i], pointers[i + 1]):
                half_row = &half[columns[k], 0]
                factor = weights[i] * values[k]
                for j in range(pointers[i], k):
                    half_row[columns[j]] += factor * values[j]
                half_row[columns[k]] += factor * values[k] / 2


def add_projections(
    const Index[::1] pointers, const int32_t[::1] rows, const double[::1] values, const double[::1] u, double[::1] total
):
    """Add Σ (c·u)·c over the columns c to `total`, reading each column once."""
    cdef Index j, k
    cdef double product
    with nogil:
        for j in range(pointers.shape[0] - 1):
            product = sparse_dot(pointers[j + 1] - pointers[j], &values[pointers[j]], &rows[pointers[j]], &u[0])
            for k in range(pointers[j], pointers[j + 1]):
                total[rows[k]] += product * values[k]


def add_sparse_product(
    const Index[::1] pointers,
    const int32_t[::1] columns,
    const double[::1] values,
    const Index[::1] right_pointers,
    const int32_t[::1] right_columns,
    const double[::1] right_values,
    Real[:, ::1] product,
):
    """Add the product of two sparse matrices to a dense one."""
    cdef Index i, k, right_k
    cdef double value
    cdef Real* row
    with nogil:
        for i in range(product.shape[0]):
            row = &product[i, 0]
            for k in range(pointers[i], pointers[i + 1]):
                value = values[k]
                for right_k in range(right_pointers[columns[k]], right_pointers[columns[k] + 1]):
                    row[right_columns[right_k]] += <Real> (value * right_values[right_k])


def transpose_into(
    const Index[::1] pointers,
    const int32_t[::1] columns,
    const double[::1] values,
    Index[::1] slots,
    int32_t[::1] transposed_rows,
    double[::1] transposed_values,
):
    """Copy each entry to the next slot of its column, unless that slot is negative."""
    cdef Index i, k, slot
    with nogil:
        for i in range(pointers.shape[0] - 1):
            for k in range(pointers[i], pointers[i + 1]):
                slot = slots[columns[k]]
                if slot >= 0:
                    transposed_rows[slot] = <int32_t> i
                    transposed_values[slot] = values[k]
                    slots[columns[k]] = slot + 1


def raise_to_magnitudes(const int32_t[::1] columns, const double[::1] values, double[::1] largest):
    """Raise each column's entry of `largest` to the magnitudes of its values. A NaN stays."""
    cdef Index k
    cdef double magnitude
    with nogil:
        for k in range(values.shape[0]):
            magnitude = fabs(values[k])
            largest[columns[k]] = larger(magnitude, largest[columns[k]]) if magnitude == magnitude else magnitude


def sum_squares(const Index[::1] pointers, const double[::1] values, double[::1] sums):
    """Write each row's squared norm."""
    cdef Index i
    with nogil:
        for i in range(sums.shape[0]):
            sums[i] = dot(pointers[i + 1] - pointers[i], &values[pointers[i]], &values[pointers[i]])


def count_entries(const int32_t[::1] columns, Index[::1] counts):
    """Add the number of each column's entries to its count."""
    cdef Index k
    with nogil:
        for k in range(columns.shape[0]):
            counts[columns[k]] += 1
