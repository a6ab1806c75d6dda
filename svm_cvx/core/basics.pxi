# Memory, bit patterns, and operations on whole vectors.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t

cdef extern from "Python.h" nogil:
    void* PyMem_RawMalloc(size_t size)
    void PyMem_RawFree(void* memory)

cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #define ask_for_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define ask_for_huge_pages(start, size)
    #endif
    """
    void ask_for_huge_pages(void* start, size_t size)

ctypedef Py_ssize_t Index

cdef double EPS = 2.220446049250313e-16

cdef enum:
    HUGE_PAGE = 2097152  # bytes
    LANES = 8  # partial sums: a compiler may not reorder one sum, but it can keep several in a vector register


cdef union DoubleBits:
    double value
    int64_t signed_bits
    uint64_t bits


cdef union FloatBits:
    float value
    uint32_t bits


cdef struct Buffer:  # memory that grows on demand
    void* memory
    size_t size


cdef void* reserve(Buffer* buffer, Index count) except NULL nogil:
    """Return memory for `count` numbers of eight bytes. What the buffer held may be lost."""
    cdef size_t size = 8 * <size_t> (count + 1)
    cdef size_t unaligned
    if size <= buffer.size:
        return buffer.memory
    release(buffer)
    buffer.memory = PyMem_RawMalloc(size)
    if not buffer.memory:
        with gil:
            raise MemoryError()
    buffer.size = size
    if size > 2 * HUGE_PAGE:  # as NumPy does: touching small pages for the first time can cost more than using them
        unaligned = HUGE_PAGE - <size_t> buffer.memory % HUGE_PAGE
        ask_for_huge_pages(<char*> buffer.memory + unaligned, size - unaligned)
    return buffer.memory


cdef void release(Buffer* buffer) noexcept nogil:
    PyMem_RawFree(buffer.memory)
    buffer.memory = NULL
    buffer.size = 0


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double smaller(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double between(double value, double a, double b) noexcept nogil:
    """Clip the value to the interval that has these ends, in either order."""
    return smaller(larger(value, smaller(a, b)), larger(a, b))


cdef inline int64_t ordered(double value) noexcept nogil:
    """Return an integer that sorts as `value` does. Compilers vectorise the maximum of integers, but not of floats."""
    cdef DoubleBits number
    number.value = value
    return number.signed_bits if number.signed_bits >= 0 else number.signed_bits ^ INT64_MAX


cdef inline double from_ordered(int64_t key) noexcept nogil:
    cdef DoubleBits number
    number.signed_bits = key if key >= 0 else key ^ INT64_MAX
    return number.value


cdef inline double highest(Index size, double sign, const double* values, const double* barriers) noexcept nogil:
    """Return the maximum of sign·value − barrier."""
    cdef int64_t best = ordered(-INFINITY)
    cdef Index k
    for k in range(size):
        best = max(best, ordered(sign * values[k] - barriers[k]))
    return from_ordered(best)


cdef inline void subtract(Index size, double* values, double factor, const double* others) noexcept nogil:
    cdef Index k
    for k in range(size):
        values[k] -= factor * others[k]


cdef inline double* gathered(Index count, const Index* places, const double* values, double* out) noexcept nogil:
    cdef Index k
    for k in range(count):
        out[k] = values[places[k]]
    return out


cdef inline void scatter(Index count, const Index* places, const double* values, double* out) noexcept nogil:
    cdef Index k
    for k in range(count):
        out[places[k]] = values[k]


cdef inline double sum_of(Index size, const double* values) noexcept nogil:
    cdef double result = 0
    cdef Index k
    for k in range(size):
        result += values[k]
    return result


cdef inline double dot(Index size, const double* a, const double* b) noexcept nogil:
    cdef double partial[LANES]
    cdef double total = 0
    cdef Index group, lane, k
    for lane in range(LANES):
        partial[lane] = 0
    for group in range(size // LANES):
        for lane in range(LANES):
            partial[lane] += a[group * LANES + lane] * b[group * LANES + lane]
    for k in range(size - size % LANES, size):
        total += a[k] * b[k]
    for lane in range(LANES):
        total += partial[lane]
    return total


cdef inline double sparse_dot(
    Index size, const double* values, const int32_t* places, const double* vector
) noexcept nogil:
    """Return Σ valueₖ·vector[placeₖ]. With two partial sums, an addition need not wait for the last."""
    cdef double even = 0
    cdef double odd = 0
    cdef Index pair
    for pair in range(size // 2):
        even += values[2 * pair] * vector[places[2 * pair]]
        odd += values[2 * pair + 1] * vector[places[2 * pair + 1]]
    if size % 2:
        even += values[size - 1] * vector[places[size - 1]]
    return even + odd
