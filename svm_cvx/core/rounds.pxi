# Solving duals on cached kernel values, many in one call.
#
# A round chooses a working set, improves those terms, and updates all scores from the cache. Within
# a round, SMO runs until it has cost as much as factoring the free terms would, and then Newton steps get a turn. So
# the better of the two methods sets the pace.
#
# *Work* is counted in SMO steps on one term, which take about a nanosecond each. *Violation* is defined in dual.pxi.

cdef double REDUCTION = 0.1  # a round on a new working set aims to multiply the violation by this
cdef double NEAR = 0.5  # a term within this fraction of the violation of being a violator may soon be one

# An α is put on its bound if it is near by two measures. The move must change its own score by at most so many
# tolerances. It must also be at most this fraction of Σα, since a tiny α on a short row may balance a very long row.
cdef double SNAP_TOLERANCES = 4
cdef double SNAP_FRACTION = 1e-12

cdef double NEAR_NOISE = 100  # within this many times the typical error, a violation may stop falling
# A hard margin is given up once the scores' error is so many times its target. Its dual is then probably unbounded.
cdef double HOPELESS_ERROR = 1000

cdef double WORK_PER_CALL = 2e8  # the work after which a call returns to Python
cdef double STEP_COST = 100  # the fixed work of an SMO step, however few its terms
cdef double NEWTON_STEP_COST = 0.15  # the work of a Newton step, divided by the squared number of free terms
# SMO may free more terms during its turn. The factorisation is put off if that has multiplied its cost by this much.
cdef double MOST_COST_GROWTH = 4
cdef double CHEAP_FACTOR = 2e4  # a factorisation that takes no more work than this is always allowed
# If the factor would not fit the memory, SMO works alone, and stops after this much work for each entry of the matrix.
cdef double WORK_WITHOUT_FACTOR = 15
# Removing a term from the factor costs about free². So this number over free² is how many removals are always allowed.
cdef double CHEAP_REMOVALS = 4e6

cdef enum:
    STALLS = 3  # rounds near the noise that may fail to lower the violation
    LEAST_SMO_STEPS = 16
    MOST_NEWTON_STEPS = 200  # then SMO, which brings many terms to their bounds more cheaply, has its turn
    TURNS = 12  # the most turns in a round, whose aim round-off can put out of reach
    LARGE_SET = 700  # a working set of more terms is solved in stages
    DUAL_VECTORS = 6  # the number of vectors in a `Dual`
    MOST_FREE = 4500  # a factorisation of more terms could not be interrupted for seconds


cdef struct Problem:  # its part of the rows of `DualBlock.table`
    Dual dual
    const Index* rows  # of the cache
    const double* signs
    const double* targets
    const double* half_widths  # of a tube, which limit the safety margins
    double* scored  # the α that the scores belong to
    double* scores
    double* errors  # of the scores, as far as they are relative to the terms that were summed
    const double* absolute_errors  # with the next, as in `Embedding.value_errors`
    const double* error_norms
    double safety_factor  # with the next, as in `advance`
    double fading  # 1 if the safety margin fades, and otherwise 0


cdef struct Progress:  # a row of `DualBlock.progress`
    double goal  # the violation at which the problem counts as solved
    double most_work
    double violation
    double is_solved
    double steps  # of SMO
    double work
    double intercepts[2]


cdef struct Memory:
    Buffer vectors
    Buffer kernel_matrix
    Face face
    double most_entries  # of that matrix and the face's factor together


cdef class Workspace:
    """The memory of one thread's work on one block. Between calls it keeps the factor of the last problem."""

    cdef Memory memory  # Cython sets it to zeros
    cdef Index problem

    def __init__(self, double most_entries=INFINITY):
        self.memory.most_entries = most_entries

    def __dealloc__(self):
        PyMem_RawFree(self.memory.vectors.memory)
        PyMem_RawFree(self.memory.kernel_matrix.memory)
        PyMem_RawFree(self.memory.face.memory.memory)


def advance(
    Workspace workspace not None,
    const Index[::1] problems,
    const Index[::1] bounds,
    const Index[::1] rows,
    double[:, ::1] table,
    double[:, ::1] progress,
    const double[:, ::1] values,
    const Index[::1] slots,
    const double[::1] relative_errors,
    unsigned char[::1] is_wanted,
    int equalities,
    double power,
    double safety_factor,
    bint safety_fades,
    double most_steps,
):
    """Work on each problem until it is solved, has used up its part of the work, or needs kernel rows.

    Problem k has the terms from bounds[k] to bounds[k + 1]. Rows that are needed are marked in `is_wanted`.
    Each target is raised by a safety margin of `safety_factor` times the error in its score. If
    `safety_fades`, that margin falls to 0 as α nears its upper bound, where falling short costs nothing.
    """
    cdef Cache cache = Cache(slots.shape[0], values.shape[0], &values[0, 0], &slots[0], &relative_errors[0])
    cdef double work_each = WORK_PER_CALL / min(max(problems.shape[0], 1), 100)
    cdef double deadline
    cdef Progress* own
    cdef Problem problem
    cdef Index k, place, first
    problem.safety_factor = safety_factor
    problem.fading = safety_fades
    with nogil:
        for place in range(problems.shape[0]):
            k = problems[place]
            if k != workspace.problem:
                workspace.problem = k
                workspace.memory.face.size = 0
            first = bounds[k]
            problem.dual = Dual(
                bounds[k + 1] - first, equalities, power,
                &table[0, first], &table[1, first], &table[2, first], NULL, &table[3, first], NULL,
            )
            problem.rows = &rows[first]
            problem.signs = &table[4, first]
            problem.targets = &table[5, first]
            problem.half_widths = &table[6, first]
            problem.scored = &table[7, first]
            problem.scores = &table[8, first]
            problem.errors = &table[9, first]
            problem.absolute_errors = &table[10, first]
            problem.error_norms = &table[11, first]
            own = <Progress*> &progress[k, 0]
            deadline = smaller(own.work + work_each, own.most_work)
            run_rounds(&problem, own, &cache, &is_wanted[0], most_steps, deadline, &workspace.memory)


cdef int run_rounds(
    Problem* problem,
    Progress* progress,
    const Cache* cache,
    unsigned char* is_wanted,
    double most_steps,
    double deadline,
    Memory* memory,
) except -1 nogil:
    """Run rounds on one problem until it is solved, reaches `deadline` in work, or needs kernel rows."""
    cdef Dual* dual = &problem.dual
    cdef Index size = dual.size
    cdef Index scratch_size = (DUAL_VECTORS + SMO_VECTORS) * size + sums_scratch_size(cache)
    dual.gradient = <double*> reserve(&memory.vectors, 3 * size + 1 + scratch_size)
    dual.tolerance = dual.gradient + size
    cdef Index* chosen = <Index*> (dual.gradient + 2 * size)
    cdef double* scratch = dual.gradient + 3 * size + 1
    cdef Submatrix K
    cdef Index chosen_count = 0
    cdef double least_violation = INFINITY
    cdef double aim = 0
    cdef double reduction = REDUCTION
    cdef double goal = progress.goal
    cdef double hard_target = 0
    cdef double typical_error
    cdef int stalls = 0
    cdef bint is_enough
    cdef Dual part
    cdef Index k
    for k in range(size):
        if dual.upper[k] == dual.scale[k] == INFINITY:  # only without slack can the dual be unbounded
            hard_target = larger(hard_target, problem.targets[k])
    while update_scores(problem, cache, is_wanted, scratch):
        typical_error = set_tolerances(problem)
        set_gradient(problem)
        assess(dual, progress, scratch)
        if least_violation <= progress.violation < NEAR_NOISE * typical_error:
            stalls += 1
        least_violation = smaller(least_violation, progress.violation)
        progress.is_solved = progress.violation <= goal or stalls > STALLS
        if progress.is_solved and snap_to_bounds(problem, cache):
            set_gradient(problem)
            assess(dual, progress, scratch)  # with no free term left, an intercept has a whole interval
        if not progress.is_solved and 0 < HOPELESS_ERROR * hard_target < typical_error:
            progress.violation = INFINITY
        if progress.is_solved or not isfinite(progress.violation):
            break
        if progress.work >= deadline or progress.steps >= most_steps:
            break
        # If the last working set has held every term that matters, it may as well go to the end. A large one
        # goes in stages, since its work is lost if a term is missing after all.
        is_enough = progress.violation <= 2 * aim or size <= FEW_TERMS
        if not is_enough or not 0 < chosen_count <= 3 * count_free(dual) + FEW_TERMS:
            chosen_count = choose_terms(dual, problem.rows, cache, NEAR * progress.violation, chosen, scratch)
            if not are_cached(problem, chosen_count, chosen, cache, is_wanted):
                break
            if not set_matrix(&K, problem, cache, chosen_count, chosen, memory):
                progress.most_work = 0
                break
        if not is_enough:
            reduction = REDUCTION
        else:
            reduction = reduction * reduction if chosen_count > LARGE_SET else 0.0
        aim = larger(goal / 2, reduction * progress.violation)
        part = gathered_dual(dual, K.size, K.terms, scratch)
        subtract(part.size, part.tolerance, 0.5, part.tolerance)  # so that fresh scores will pass too
        for k in range(K.size):
            if cache.slots[problem.rows[K.terms[k]]] < 0:  # a term whose kernel row is missing must not move
                part.tolerance[k] = INFINITY
        improve(&part, &K, aim, most_steps, deadline, progress, scratch + DUAL_VECTORS * part.size, memory)
        scatter(K.size, K.terms, part.alpha, dual.alpha)
        progress.work += (size + STEP_COST) * (chosen_count + 1)
    return 0


cdef int set_matrix(
    Submatrix* K, const Problem* problem, const Cache* cache, Index count, const Index* terms, Memory* memory
) except -1 nogil:
    """Set K to the matrix of these terms, or of all if that spares a large copy. Return whether it fits the memory."""
    cdef double copied_entries = <double> count * count
    cdef double* entries
    if (count == cache.size or 2 * copied_entries > memory.most_entries) and matches_cache(problem, cache):
        release(&memory.kernel_matrix)  # an earlier copy's memory goes to the factor
        entries = <double*> reserve(&memory.kernel_matrix, 3 * cache.size)
        K[0] = matrix_in_place(cache.size, cache.values, cache.slots, entries)
        return True
    if copied_entries > memory.most_entries and cache.capacity < cache.size:  # a whole cache has been sized for it
        return False
    entries = <double*> reserve(&memory.kernel_matrix, (count + SUBMATRIX_VECTORS) * count)
    K[0] = new_submatrix(cache, problem.rows, problem.signs, problem.dual.direction, count, terms, entries)
    return True


cdef bint matches_cache(const Problem* problem, const Cache* cache) noexcept nogil:
    """Whether the problem's matrix is the cache's as it stands, with the same rows in the same order and signs."""
    cdef bint matches = problem.dual.size == cache.size
    cdef Index k
    for k in range(cache.size if matches else 0):
        matches &= (problem.rows[k] == k) & (problem.signs[k] == problem.dual.direction[k])
    return matches


cdef bint are_cached(
    const Problem* problem, Index count, const Index* terms, const Cache* cache, unsigned char* is_wanted
) noexcept nogil:
    """Whether the cache has the kernel rows of all these terms. If not, mark them all, so that none is evicted."""
    cdef bint has_all = True
    cdef Index k
    for k in range(count):
        has_all &= cache.slots[problem.rows[terms[k]]] >= 0
    for k in range(0 if has_all else count):
        is_wanted[problem.rows[terms[k]]] = True
    return has_all


cdef bint update_scores(Problem* problem, const Cache* cache, unsigned char* is_wanted, double* scratch) noexcept nogil:
    """Bring the scores up to α, if the cache has the kernel rows for that."""
    cdef Index size = problem.dual.size
    cdef const double* alpha = problem.dual.alpha
    cdef Index* terms = <Index*> scratch
    cdef Index* centres = <Index*> (scratch + size)
    cdef double* changes = scratch + 2 * size
    cdef Index count = 0
    cdef Index k, term
    for term in range(size):
        terms[count] = term
        count += alpha[term] != problem.scored[term]
    if not are_cached(problem, count, terms, cache, is_wanted):
        return False
    for k in range(count):
        term = terms[k]
        centres[k] = problem.rows[term]
        changes[k] = (alpha[term] - problem.scored[term]) * problem.signs[term]
        problem.scored[term] = alpha[term]
    if count:
        add_sums(cache, size, problem.rows, count, centres, changes, problem.scores, problem.errors, scratch + 3 * size)
    return True


cdef double set_tolerances(Problem* problem) noexcept nogil:
    """Give each term half of its score's error as its tolerance. Return the mean error, weighted by α."""
    cdef Dual* dual = &problem.dual
    cdef double sum_of_norms = dot(dual.size, dual.alpha, problem.error_norms)
    cdef Index k
    for k in range(dual.size):
        dual.tolerance[k] = (problem.errors[k] + problem.absolute_errors[k] * sum_of_norms) / 2
    return 2 * dot(dual.size, dual.alpha, dual.tolerance) / (sum_of(dual.size, dual.alpha) + TINY)


cdef void set_gradient(Problem* problem) noexcept nogil:
    """Compute the gradient from the scores, for targets that are raised by their safety margins."""
    cdef Dual* dual = &problem.dual
    cdef double* gradient = dual.gradient
    cdef double factor = 2 * problem.safety_factor
    cdef double fading = problem.fading
    cdef double safety_margin
    cdef Index k
    for k in range(dual.size):
        safety_margin = factor * dual.tolerance[k] * (1 - fading * dual.alpha[k] / dual.upper[k])
        gradient[k] = smaller(safety_margin, problem.half_widths[k])
    for k in range(dual.size):
        gradient[k] += problem.targets[k] - slack_of(dual.alpha[k], dual.scale[k], dual.power)
    for k in range(dual.size):
        gradient[k] = dual.direction[k] * (gradient[k] - problem.signs[k] * problem.scores[k])


cdef bint snap_to_bounds(Problem* problem, const Cache* cache) noexcept nogil:
    """Put each α on its bound that is so near that the difference is round-off. Return whether there was any."""
    cdef Dual* dual = &problem.dual
    cdef bint has_snapped = False
    cdef bint is_near
    cdef double farthest = SNAP_FRACTION * sum_of(dual.size, dual.alpha)
    cdef double bound, diagonal, distance
    cdef Index k, row
    for k in range(dual.size):
        row = problem.rows[k]
        if is_free(dual, k) and cache.slots[row] >= 0:  # a term that has not moved need not be cached
            diagonal = cached_row(cache, row)[row] + 1 / dual.scale[k]
            bound = dual.upper[k] if 2 * dual.alpha[k] > dual.upper[k] else 0.0
            distance = fabs(dual.alpha[k] - bound)
            is_near = distance <= farthest and distance * diagonal <= SNAP_TOLERANCES * dual.tolerance[k]
            if dual.power == 1 and is_near:
                dual.alpha[k] = bound
                has_snapped = True
    return has_snapped


cdef void assess(Dual* dual, Progress* progress, double* scratch) noexcept nogil:
    """Find the largest violation and the intercepts. Then measure the gradient from those, to save its digits."""
    cdef Index size = dual.size
    cdef double* no_rise = scratch
    cdef double* no_fall = scratch + size
    cdef double* is_free_here = scratch + 2 * size
    cdef double centres[2]
    cdef double free
    cdef Extremes extremes
    cdef int group
    cdef Index k
    progress.violation = -INFINITY
    for group in range(group_count(dual)):
        set_barriers(dual, group, no_rise, no_fall)
        extremes = Extremes(-highest(size, -1, dual.gradient, no_fall), highest(size, 1, dual.gradient, no_rise))
        if dual.equalities == 0:
            progress.violation = larger(extremes.high, -extremes.low)
            return
        progress.violation = larger(progress.violation, extremes.high - extremes.low)
        progress.intercepts[group] = middle(extremes)
        for k in range(size):
            is_free_here[k] = 1.0 if no_rise[k] + no_fall[k] < INFINITY else 0.0
        free = dot(size, is_free_here, is_free_here)
        centres[group] = dot(size, is_free_here, dual.gradient) / free if free else middle(extremes)
        centres[group] = between(centres[group], extremes.low, extremes.high)  # one noisy term can pull the mean out
    cdef double of_positive = centres[0]
    cdef double of_negative = centres[group_count(dual) - 1]
    for k in range(size):
        dual.gradient[k] -= of_positive if dual.direction[k] > 0 else of_negative


cdef Dual gathered_dual(const Dual* dual, Index count, const Index* terms, double* memory) noexcept nogil:
    """Copy these terms into `DUAL_VECTORS` vectors of `memory`."""
    return Dual(
        count,
        dual.equalities,
        dual.power,
        gathered(count, terms, dual.direction, memory),
        gathered(count, terms, dual.upper, memory + count),
        gathered(count, terms, dual.scale, memory + 2 * count),
        gathered(count, terms, dual.tolerance, memory + 3 * count),
        gathered(count, terms, dual.alpha, memory + 4 * count),
        gathered(count, terms, dual.gradient, memory + 5 * count),
    )


cdef int improve(
    Dual* dual,
    Submatrix* K,
    double aim,
    double most_steps,
    double deadline,
    Progress* progress,
    double* scratch,
    Memory* memory,
) except -1 nogil:
    """SMO and Newton steps take turns of about the same cost, until every violation has fallen to `aim`."""
    cdef Face* face = &memory.face
    cdef double most_free = smaller(MOST_FREE, sqrt(larger(memory.most_entries - memory.kernel_matrix.size // 8, 0)))
    cdef Index removals = 0
    cdef Index free, allowed, steps, most_removals
    cdef double cost
    for _ in range(TURNS):
        free = count_free(dual)
        cost = factor_cost(face, dual, K) + NEWTON_STEP_COST * (removals + 4) * free * free
        # SMO gets as many steps as the factorisation and the Newton steps would cost.
        allowed = LEAST_SMO_STEPS + dual.size // 2 + <Index> (smaller(cost, WORK_PER_CALL) / dual.size)
        steps = smo_steps(dual, K, aim, <Index> smaller(allowed, most_steps - progress.steps), scratch)
        progress.steps += steps
        progress.work += steps * (dual.size + STEP_COST)
        if steps < allowed or progress.work >= deadline:
            break
        if dual.power != 1:
            continue
        if count_free(dual) > most_free:
            progress.most_work = smaller(progress.most_work, WORK_WITHOUT_FACTOR * dual.size * dual.size)
            continue
        if factor_cost(face, dual, K) <= MOST_COST_GROWTH * cost + CHEAP_FACTOR:
            most_removals = 2 * (removals + 4) + <Index> (CHEAP_REMOVALS / (1 + free * free))
            most_removals += <Index> (free * FACTOR_COST / NEWTON_STEP_COST)  # so many cost as much as a new factor
            removals = newton_steps(dual, K, face, min(most_removals, MOST_NEWTON_STEPS), scratch)
            progress.work += cost
    return 0


def improve_dense(
    const double[:, ::1] K,
    const double[::1] directions,
    const double[::1] upper,
    const double[::1] scales,
    double[::1] alpha,
    double[::1] gradient,
    int equalities,
    double goal,
    double most_steps,
):
    """Run one round on a quadratic dual whose whole matrix is given. Return the number of SMO steps."""
    cdef Index size = alpha.shape[0]
    cdef Dual dual = Dual(size, equalities, 1, &directions[0], &upper[0], &scales[0], NULL, &alpha[0], &gradient[0])
    cdef Workspace workspace = Workspace()
    cdef Memory* memory = &workspace.memory
    cdef Progress progress
    cdef Submatrix whole
    cdef double* scratch
    progress.steps = progress.work = progress.most_work = 0
    with nogil:
        dual.tolerance = <double*> reserve(&memory.vectors, (1 + SMO_VECTORS) * size)
        memset(dual.tolerance, 0, size * sizeof(double))
        scratch = dual.tolerance + size
        whole = matrix_in_place(size, &K[0, 0], NULL, <double*> reserve(&memory.kernel_matrix, 3 * size))
        improve(&dual, &whole, goal, most_steps, WORK_PER_CALL, &progress, scratch, memory)
    return <Index> progress.steps
