# Sums of the Gaussian kernel's values that never store a value. With few features, storing them and reading them
# again would take as long as computing them.
#
# A sum runs over the *centres*. As in `kernels/gaussian.py`, rows and centres come scaled by √(2γ), and the *radius* of
# each is half of its squared norm. A *panel* is 32 rows, or in single precision 64, transposed so that each row has its
# own lane of the vector registers. The inner products of a panel with a few centres stay in those registers.

cdef extern from *:
    """
    #if defined(__AVX512F__)
    #define CENTRES_TOGETHER 4
    #else
    #define CENTRES_TOGETHER 1
    #endif
    #if defined(__GNUC__)
    #define keep_iterations_apart() __asm__ volatile("")
    #else
    #define keep_iterations_apart()
    #endif
    """
    enum: CENTRES_TOGETHER  # with AVX2 or AVX-512, their products with a panel take half of the registers
    void keep_iterations_apart() noexcept nogil  # GCC would merge two, and then hold their sums in memory

cdef enum:
    PANEL_BYTES = 256  # of one feature of a panel
    MOST_LANES = PANEL_BYTES // 4  # the rows of a panel in single precision


def gaussian_sums(
    const Real[:, ::1] rows,
    const Real[::1] radii,
    const Real[:, ::1] centres,
    const Real[::1] centre_radii,
    const Real[::1] coefficients,
    Index tile,
    double[::1] sums,
    double[::1] sizes,
):
    """For each row, add Σⱼ coefficientⱼ·Kᵢⱼ to its sum, and Σⱼ |coefficientⱼ|·Kᵢⱼ to its size.

    Kᵢⱼ is exp(rowᵢ·centreⱼ − radiusᵢ − centre radiusⱼ). The caller bounds a sum's rounding error by a multiple of its
    size. That bound assumes that each `tile` of so many centres is summed by itself first.
    """
    cdef Index lanes = PANEL_BYTES // sizeof(Real)
    cdef Index features = rows.shape[1]
    cdef Buffer memory = Buffer(NULL, 0)
    cdef char* unaligned = <char*> reserve(&memory, (features + 2) * PANEL_BYTES // 8)
    cdef Real* panel = <Real*> (unaligned + PANEL_BYTES - <size_t> unaligned % PANEL_BYTES)
    cdef Real tile_sums[MOST_LANES]
    cdef Real tile_sizes[MOST_LANES]
    cdef Index which_panel, which_tile, first_row, first, width, lane, row, k
    with nogil:
        for which_panel in range((rows.shape[0] + lanes - 1) // lanes):
            first_row = which_panel * lanes
            width = min(lanes, rows.shape[0] - first_row)
            for lane in range(lanes):
                row = first_row + min(lane, width - 1)
                for k in range(features):
                    panel[k * lanes + lane] = rows[row, k]
                panel[features * lanes + lane] = radii[row]  # the radii follow the features
            for which_tile in range((centres.shape[0] + tile - 1) // tile):
                first = which_tile * tile
                sum_panel(
                    panel, features, min(tile, centres.shape[0] - first), &centres[first, 0], &centre_radii[first],
                    &coefficients[first], tile_sums, tile_sizes,
                )
                for lane in range(width):
                    sums[first_row + lane] += tile_sums[lane]
                    sizes[first_row + lane] += tile_sizes[lane]
    release(&memory)


cdef inline void sum_panel(
    const Real* panel,
    Index features,
    Index count,
    const Real* centres,
    const Real* centre_radii,
    const Real* coefficients,
    Real* sums,
    Real* sizes,
) noexcept nogil:
    """Write the sums and the sizes of one panel's rows, over `count` centres."""
    cdef Index lanes = PANEL_BYTES // sizeof(Real)
    cdef const Real* radii = panel + features * lanes
    cdef Real products[CENTRES_TOGETHER][MOST_LANES]
    cdef const Real* members[CENTRES_TOGETHER]
    cdef Real value, radius, coefficient, magnitude
    cdef Index group, first, member, lane, k
    for lane in range(lanes):
        sums[lane] = sizes[lane] = 0
    for group in range((count + CENTRES_TOGETHER - 1) // CENTRES_TOGETHER):
        first = group * CENTRES_TOGETHER
        for member in range(CENTRES_TOGETHER):
            members[member] = centres + min(first + member, count - 1) * features
            for lane in range(lanes):
                products[member][lane] = 0
        for k in range(features):
            keep_iterations_apart()
            for member in range(CENTRES_TOGETHER):
                for lane in range(lanes):
                    products[member][lane] += panel[k * lanes + lane] * members[member][k]
        for member in range(min(<Index> CENTRES_TOGETHER, count - first)):
            radius = centre_radii[first + member]
            coefficient = coefficients[first + member]
            magnitude = coefficient if coefficient > 0 else -coefficient
            for lane in range(lanes):
                if Real is double:
                    value = exp_double(products[member][lane] - radii[lane] - radius)
                else:
                    value = exp_float(products[member][lane] - radii[lane] - radius)
                sums[lane] += coefficient * value
                sizes[lane] += magnitude * value
