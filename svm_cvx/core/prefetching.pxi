# Asking for memory before it is read.
#
# A loop that does much with each entry has too few reads under way to keep the memory busy. On a kernel matrix that
# exceeds the processor's cache, it then runs at a third of the memory's speed. So such a loop works on a *chunk* of a
# row at a time, and first asks for a later chunk.

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define PREFETCH(address) __builtin_prefetch(address)
    #else
    #define PREFETCH(address)
    #endif
    """
    void prefetch "PREFETCH"(const void* address) noexcept nogil

cdef enum:
    LINE = 8  # entries in a line of the processor's cache
    CHUNK = 128  # entries
    AHEAD = 512  # entries between the chunk that is worked on and the one that is asked for


cdef inline Index count_chunks(Index size) noexcept nogil:
    return (size + CHUNK - 1) // CHUNK


cdef inline void prefetch_range(const double* values, Index start, Index stop) noexcept nogil:
    while start < stop:
        prefetch(values + start)
        start += LINE


cdef inline void prefetch_ahead(const double* row, Index start, Index size) noexcept nogil:
    """Ask for the part of the row that is needed soon after the chunk at `start`."""
    prefetch_range(row, start + AHEAD if start else 0, min(start + AHEAD + CHUNK, size))
