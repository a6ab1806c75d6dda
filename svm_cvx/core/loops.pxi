# All the compiled loops. setup.py turns off Cython's checks of indices, so a caller's arrays must fit each other.
# Every loop releases the GIL, and every call does bounded work, so that Python can look at the clock and at Ctrl-C.

include "basics.pxi"
include "prefetching.pxi"
include "kernel_values.pxi"
include "gaussian_sums.pxi"
include "submatrix.pxi"
include "dual.pxi"
include "smo_steps.pxi"
include "face.pxi"
include "newton_steps.pxi"
include "working_set.pxi"
include "rounds.pxi"
include "neighbours.pxi"
include "sweeps.pxi"
include "sparse_products.pxi"
include "equal_rows.pxi"
