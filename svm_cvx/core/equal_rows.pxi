# Hashing rows, and grouping those with equal hashes. `data/duplicates.py` has the same in NumPy, which has to sort.

cdef uint64_t MIXER = 0x9E3779B97F4A7C15  # 2⁶⁴ divided by the golden ratio


def hash_rows(const double[:, ::1] X, const uint64_t[::1] multipliers, uint64_t[::1] hashes):
    """Set each row's hash to the sum of its entries' hashes, each times its column's multiplier."""
    cdef DoubleBits entry
    cdef uint64_t bits, total
    cdef Index i, j
    with nogil:
        for i in range(X.shape[0]):
            total = 0
            for j in range(X.shape[1]):
                entry.value = X[i, j] + 0.0  # the sum turns −0 into 0
                bits = (entry.bits ^ (entry.bits >> 32)) * MIXER
                total += (bits ^ (bits >> 29)) * multipliers[j]
            hashes[i] = total


def group_by_keys(const uint64_t[::1] keys, Index[::1] groups, Index[::1] leaders):
    """Write each key's group and each group's last member, and return the number of groups.

    The groups are numbered in the order of their last members.
    """
    cdef Index size = keys.shape[0]
    cdef Index slots = 2
    cdef int unused_bits = 63
    while slots < 2 * size:
        slots *= 2
        unused_bits -= 1
    cdef Buffer memory = Buffer(NULL, 0)
    cdef Index* table = <Index*> reserve(&memory, slots)  # a hash table of rows, with linear probing
    cdef Index count = 0
    cdef Index i, slot
    with nogil:
        for slot in range(slots):
            table[slot] = -1
        for i in range(size - 1, -1, -1):
            slot = (keys[i] * MIXER) >> unused_bits
            while table[slot] >= 0 and keys[table[slot]] != keys[i]:
                slot = (slot + 1) & (slots - 1)
            if table[slot] < 0:
                table[slot] = i
            groups[i] = table[slot]  # for now, the group's last member
        for i in range(size):
            if groups[i] == i:
                leaders[count] = i
                count += 1
        for i in range(count):
            table[leaders[i]] = i  # the table now holds each last member's group
        for i in range(size):
            groups[i] = table[groups[i]]
    release(&memory)
    return count
