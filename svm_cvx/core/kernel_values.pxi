# The Gaussian kernel's exponential, and sums over cached kernel values.

from libc.math cimport fabs

cdef enum:
    STRIP = 16  # columns: reading a few that are not needed is quicker than picking out the others
    BAND = 512  # columns whose running sums stay in the processor's first cache


cdef struct Cache:  # a `KernelCache`
    Index size
    Index capacity  # in kernel rows
    const double* values  # its row slots[i] has the `size` kernel values of row i
    const Index* slots  # −1 for a row that is not cached
    const double* relative_errors


cdef inline const double* cached_row(const Cache* cache, Index row) noexcept nogil:
    return cache.values + cache.slots[row] * cache.size


# x = k·ln 2 + r with |r| ≤ ½·ln 2, so that eˣ = 2ᵏ·eʳ. A Taylor polynomial gives eʳ, and k goes into the exponent bits.
# ln 2 is split in two, so that k times its first part is exact. Unlike the C library's exp, this can be vectorised.

cdef inline double exp_double(double x) noexcept nogil:
    """Return eˣ for x up to about 0. It is 0 from −600 down, well before the slow subnormal numbers."""
    cdef double rounder = 6755399441055744.0 + 1023  # 1.5·2⁵²: adding it leaves k and the bias in the lowest bits
    cdef DoubleBits power
    power.value = x * 1.4426950408889634 + rounder
    cdef double k = power.value - rounder
    cdef double r = x - k * 0.693359375 + k * 2.1219444005469058e-4
    power.bits <<= 52
    cdef double square = r * r
    cdef double even = 1.0 / 479001600  # the series in two halves, which a processor can work on at once
    cdef double odd = 1.0 / 39916800
    even = even * square + 1.0 / 3628800
    odd = odd * square + 1.0 / 362880
    even = even * square + 1.0 / 40320
    odd = odd * square + 1.0 / 5040
    even = even * square + 1.0 / 720
    odd = odd * square + 1.0 / 120
    even = even * square + 1.0 / 24
    odd = odd * square + 1.0 / 6
    even = even * square + 0.5
    cdef double series = ((odd * r + even) * square + r) + 1
    return series * power.value if x > -600 else 0.0


cdef inline float exp_float(float x) noexcept nogil:
    """Return eˣ in single precision. It is 0 from −50 down."""
    cdef float rounder = 12582912.0 + 127  # 1.5·2²³, and the bias
    cdef FloatBits power
    power.value = x * <float> 1.4426950408889634 + rounder
    cdef float k = power.value - rounder
    cdef float r = x - k * <float> 0.693359375 + k * <float> 2.1219444005469058e-4
    power.bits <<= 23
    cdef float series = 1.0 / 720
    series = series * r + <float> (1.0 / 120)
    series = series * r + <float> (1.0 / 24)
    series = series * r + <float> (1.0 / 6)
    series = series * r + <float> 0.5
    series = series * r + <float> 1
    series = series * r + <float> 1
    return series * power.value if x > -50 else <float> 0


ctypedef fused Real:
    float
    double


def exponentiate(Real[:, :] products, const Real[::1] radii, const Real[::1] centre_radii):
    """Replace each product by exp(productᵢⱼ − radiusᵢ − centre radiusⱼ). Each row must be contiguous."""
    cdef Index i, j
    cdef Index width = products.shape[1]
    cdef Real* row
    cdef Real radius
    with nogil:
        for i in range(products.shape[0]):
            row = &products[i, 0]
            radius = radii[i]
            for j in range(width):
                if Real is double:
                    row[j] = exp_double(row[j] - radius - centre_radii[j])
                else:
                    row[j] = exp_float(row[j] - radius - centre_radii[j])


def mirror(double[:, ::1] matrix, Index start, Index stop):
    """Copy the rows from `start` to `stop` into those columns, above the diagonal. NumPy transposes far more slowly."""
    cdef Index i, j
    with nogil:
        for j in range(start):
            for i in range(start, stop):
                matrix[j, i] = matrix[i, j]


def kernel_sums(
    const double[:, ::1] values,
    const Index[::1] slots,
    const double[::1] relative_errors,
    const Index[::1] row_bounds,
    const Index[::1] rows,
    const Index[::1] centre_bounds,
    const Index[::1] centres,
    const double[::1] coefficients,
    double[::1] sums,
    double[::1] errors,
):
    """Run `add_sums` for each problem. Problem k has the rows and the centres between its bounds k and k + 1."""
    cdef Cache cache = Cache(slots.shape[0], values.shape[0], &values[0, 0], &slots[0], &relative_errors[0])
    cdef Buffer scratch = Buffer(NULL, 0)
    cdef double* totals = <double*> reserve(&scratch, sums_scratch_size(&cache))
    cdef Index k, i, j
    with nogil:
        for k in range(row_bounds.shape[0] - 1):
            i = row_bounds[k]
            j = centre_bounds[k]
            add_sums(
                &cache, row_bounds[k + 1] - i, &rows[i], centre_bounds[k + 1] - j, &centres[j], &coefficients[j],
                &sums[i], &errors[i], totals,
            )
    PyMem_RawFree(scratch.memory)


cdef inline Index sums_scratch_size(const Cache* cache) noexcept nogil:
    return 3 * cache.size + 2


cdef void add_sums(
    const Cache* cache,
    Index row_count,
    const Index* rows,
    Index centre_count,
    const Index* centres,
    const double* coefficients,
    double* sums,
    double* errors,
    double* scratch,
) noexcept nogil:
    """For each row i, add Σⱼ coefficientⱼ·Kᵢⱼ to its sum, and the errors that are relative to those terms to its error.

    The centres must be cached. Whole strips of columns are summed, and the rows then pick theirs.
    """
    cdef double* column_sums = scratch
    cdef double* column_errors = scratch + cache.size
    cdef char* is_used = <char*> (scratch + 2 * cache.size)
    cdef Index strips = (cache.size + STRIP - 1) // STRIP
    cdef Index i, start, stop
    cdef Index first = 0
    cdef Index last
    for i in range(strips):
        is_used[i] = False
    for i in range(row_count):
        is_used[rows[i] // STRIP] = True
    while first < strips:
        last = first
        while last < strips and is_used[last] and (last - first) * STRIP < BAND:
            last += 1
        start = first * STRIP
        stop = min(last * STRIP, cache.size)
        if start < stop:
            sum_band(cache, start, stop - start, centre_count, centres, coefficients, column_sums, column_errors)
        first = max(last, first + 1)
    for i in range(row_count):
        sums[i] += column_sums[rows[i]]
        errors[i] += column_errors[rows[i]]


cdef void sum_band(
    const Cache* cache,
    Index start,
    Index width,
    Index centre_count,
    const Index* centres,
    const double* coefficients,
    double* column_sums,
    double* column_errors,
) noexcept nogil:
    """Sum adjacent columns by Kahan's method. Two centres go at a time, which halves the work of compensating.

    A value may have been computed from either of its rows, so the larger of their relative errors counts.
    """
    cdef double total[BAND]
    cdef double lost[BAND]
    cdef double error[BAND]
    cdef const double* relative = cache.relative_errors + start
    cdef const double* first
    cdef const double* second
    cdef const double* next_first
    cdef const double* next_second
    cdef double first_coefficient, second_coefficient, first_relative, second_relative, a, b, term, after, of_first
    cdef Index i, pair, j, partner, chunk, low, high
    for i in range(width):
        total[i] = lost[i] = error[i] = 0
    for pair in range((centre_count + 1) // 2):
        j = 2 * pair
        partner = min(j + 1, centre_count - 1)
        first = cached_row(cache, centres[j]) + start
        second = cached_row(cache, centres[partner]) + start
        first_coefficient = coefficients[j]
        second_coefficient = coefficients[partner] if partner > j else 0.0
        if first_coefficient == second_coefficient == 0:  # without a branch, GCC merges turns and fails to vectorise
            continue
        first_relative = cache.relative_errors[centres[j]]
        second_relative = cache.relative_errors[centres[partner]]
        next_first = cached_row(cache, centres[min(j + 2, centre_count - 1)]) + start
        next_second = cached_row(cache, centres[min(j + 3, centre_count - 1)]) + start
        for chunk in range(count_chunks(width)):
            low = chunk * CHUNK
            high = min(low + CHUNK, width)
            prefetch_range(next_first, low, high)
            prefetch_range(next_second, low, high)
            for i in range(low, high):
                a = first_coefficient * first[i]
                b = second_coefficient * second[i]
                term = (a + b) - lost[i]
                after = total[i] + term
                lost[i] = (after - total[i]) - term
                total[i] = after
                of_first = fabs(a) * larger(first_relative, relative[i])
                error[i] += of_first + fabs(b) * larger(second_relative, relative[i])
    for i in range(width):
        column_sums[start + i] = total[i]
        column_errors[start + i] = error[i]
