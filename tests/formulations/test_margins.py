import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

import svm_cvx as sc
from tests.helpers import BACKENDS, GENERAL, blobs, close

X, y = blobs(40)
SEEDS = range(8)


def random_settings(seed):
    rng = np.random.default_rng(seed)
    return {"C": 10 ** rng.uniform(-2, 2), "p": [1, 2, 1.5, np.pi][seed % 4], "fit_intercept": seed % 3 > 0}


@pytest.mark.parametrize("kernel", ["linear", sc.RBF(0.5)])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_declared_primal_and_dual_have_one_value_in_plain_cvxpy(seed, kernel):
    weights = np.random.default_rng(seed).uniform(0.5, 2, 30)
    primal = sc.soft_margin_primal(
        *blobs(30, 3, seed=seed), kernel=kernel, sample_weight=weights, **random_settings(seed)
    )
    optimum = primal.solve().objective
    for form in (primal, primal.dual()):
        assert form.problem.solve(solver="CLARABEL") == close(optimum, 1e-6)
        assert form.solution_from(tol=1e-4).status == "optimal"


def test_the_problem_is_the_users_own():
    form = sc.soft_margin_primal(X, y)
    assert isinstance(form.problem, cp.Problem)
    assert set(form.variables) == {"w", "b", "xi"}
    assert {"balance", "box"} <= set(form.dual().constraints)
    form.solve("clarabel", raw=True)
    assert form.variables["w"].value is None
    with pytest.raises(sc.InputError, match="holds no solution"):
        form.solution_from()


@pytest.mark.parametrize("seed", SEEDS)
def test_shifts_rotations_scalings_and_flips_change_what_they_should(seed):
    rng, (X, y) = np.random.default_rng(seed), blobs(50, 3, seed=seed)
    settings = random_settings(seed) | {"fit_intercept": True}
    base = sc.soft_margin_primal(X, y, **settings).solve()
    rotation, order = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.permutation(50)
    moved = (X @ rotation + 1e4)[order]
    assert sc.soft_margin_dual(moved, -y[order], **settings).solve().decision_function(moved) == close(
        -base.decision_function(X)[order]
    )
    scaled = sc.soft_margin_primal(100 * X, y, **settings | {"C": settings["C"] / 1e4}).solve()
    assert 100 * scaled.w == close(base.w)


@pytest.mark.parametrize("kernel", ["linear", sc.RBF(0.5)])
@pytest.mark.parametrize("seed", SEEDS)
def test_weights_equal_repeats(seed, kernel):
    counts, settings = (
        np.random.default_rng(seed).integers(4, size=40),
        random_settings(seed) | {"kernel": kernel},
    )
    weighted = sc.soft_margin_primal(X, y, sample_weight=counts, **settings).solve()
    repeated = sc.soft_margin_primal(X.repeat(counts, axis=0), y.repeat(counts), **settings).solve()
    assert weighted.decision_function(X) == close(repeated.decision_function(X))


@pytest.mark.parametrize("p", [1, 1.5, 2])
def test_a_solution_holds_the_textbooks_quantities(p):
    s = sc.soft_margin_dual(X, y, C=2, p=p).solve()
    assert s.w == close((s.alpha * y) @ X)
    assert s.xi == close(np.maximum(1 - y * (X @ s.w + s.b), 0))
    assert s.alpha + s.beta == close(2 * p * s.xi ** (p - 1))
    assert s.objective == close(s.w @ s.w / 2 + 2 * (s.xi**p).sum())
    assert s.margin == close(1 / np.linalg.norm(s.w))
    with pytest.raises(ValueError, match="read-only"):
        s.alpha[0] = 1


def wide_indices(matrix):
    matrix = sparse.csr_array(matrix)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize("backend", ["newton", "smo", "bcd", "clarabel"])
@pytest.mark.parametrize(
    "kind", [list, pd.DataFrame, np.asfortranarray, sparse.coo_matrix, sparse.csc_array, wide_indices]
)
def test_every_kind_of_matrix_gives_one_answer(kind, backend):
    solution = sc.soft_margin_primal(kind(X), y).solve(backend)
    assert solution.decision_function(kind(X)) == close(sc.soft_margin_primal(X, y).solve().decision_function(X))


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), (False, True), (2.5, 7)])
def test_the_label_that_sorts_last_is_positive(labels):
    solution = sc.hard_margin_primal([[1], [0]], [labels[1], labels[0]]).solve()
    assert solution.w == close([2])
    assert solution.predict([[-5], [5]]).tolist() == list(labels)


def test_data_frames_match_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    solution = sc.soft_margin_primal(frame, y).solve()
    assert solution.decision_function(frame[["b", "a"]]) == close(solution.decision_function(X))
    with pytest.raises(sc.InputError, match="lacks the columns"):
        solution.predict(frame[["a"]])


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (sc.RBF(0.3), lambda A, B: rbf_kernel(A, B, gamma=0.3)),
        (sc.Polynomial(3, 0.5, 1), lambda A, B: polynomial_kernel(A, B, 3, 0.5, 1)),
    ],
)
def test_named_callable_precomputed_and_sparse_kernels_agree(kernel, function):
    new = blobs(9, seed=1)[0]
    expected = sc.soft_margin_dual(function(X, X), y, kernel="precomputed").solve().decision_function(function(new, X))
    for rows, each in ((X, kernel), (X, function), (sparse.csr_array(X), kernel)):
        solution = sc.soft_margin_dual(rows, y, kernel=each).solve()
        assert solution.w is None
        assert solution.decision_function(new) == close(expected)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("backend", BACKENDS)
def test_tall_unscaled_problems_end_exact(backend, p):
    X, y = blobs(3000, 4)
    form = sc.soft_margin_dual(X * [1, 30, 0.01, 1] + [0, 0, 5, 1e4], y, C=0.1, p=p)
    assert form.solve(backend).w == close(form.solve("newton", raw=True).w)


def test_a_users_function_is_a_back_end():
    sizes = []

    def mine(form):
        sizes.append(len(form.y))
        form.problem.solve(solver="SCS", eps=1e-3)
        return sc.Point(w=form.variables["w"].value, b=form.variables["b"].value)

    solution = sc.soft_margin_primal(*blobs(20_000)).solve(mine)
    assert (solution.backend, solution.status) == ("mine", "optimal")
    assert max(sizes) < 2000
    with pytest.raises(sc.NotCertifiedError) as caught:
        sc.soft_margin_primal(X, y).solve(lambda form: sc.Point(w=[1, 1], b=0), raw=True)
    assert caught.value.solution.w.tolist() == [1, 1]


@pytest.mark.parametrize("backend", GENERAL)
def test_a_solver_that_stops_early_is_not_believed(backend):
    option = {"max_iter" if backend in ("osqp", "clarabel") else "max_iters": 2}
    solution = sc.soft_margin_primal(X, y).solve(backend, raw=True, strict=False, solver_options=option)
    assert solution.status in ("not_certified", "solver_failed")
    assert solution.report.gap > 1e-4


def test_w_of_zero_warns():
    with pytest.warns(UserWarning, match="w = 0"):
        assert sc.soft_margin_primal([[1], [1]], [0, 1]).solve().margin == np.inf


def test_imports_and_linear_fits_load_nothing_heavy():
    code = (
        "import sys, svm_cvx as sc; sc.soft_margin_primal([[0], [1]], [0, 1]).solve();"
        "print({'sklearn', 'pandas', 'matplotlib', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def spoiled(value):
    return np.where(np.arange(80).reshape(40, 2) == 7, value, X)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoiled(np.nan)}, "NaN at row 3, column 1"),
        ({"X": sparse.csr_array(spoiled(np.inf))}, "inf at row 3, column 1"),
        ({"X": spoiled(np.nan), "kernel": sc.RBF(1)}, "NaN at row 3"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": [["a", "b"]] * 40}, "Encode text"),
        ({"y": np.ones(40)}, "only one class"),
        ({"y": np.arange(40) % 3}, "3 classes"),
        ({"y": y[:-1]}, "one label for each row"),
        ({"y": [None, *y[1:]]}, "missing"),
        ({"C": -1}, "C is -1"),
        ({"C": np.inf}, "hard margin"),
        ({"p": 0.5}, "not convex"),
        ({"sample_weight": -np.ones(40)}, "not negative"),
        ({"sample_weight": y > 0}, "class -1 is zero"),
        ({"kernel": "rbf"}, r"RBF\(gamma\)"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda A, B: np.tanh(A @ B.T)}, "not positive semidefinite"),
        ({"kernel": lambda A, B: A @ B.T + A[:, :1]}, "not symmetric"),
    ],
)
def test_bad_problems_name_the_cause(changes, message):
    with pytest.raises(sc.InputError, match=message):
        sc.soft_margin_primal(**{"X": X, "y": y} | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "libsvm"}, "Unknown back end.*newton"),
        ({"tol": 0}, "tol is 0"),
        ({"time_limit": -1}, "time_limit"),
        ({"warm_start": 3}, "Solution or a Point"),
        ({"solver_options": {"max_iter": 3}}, "Unknown solver_options"),
        ({"backend": "clarabel", "solver_options": {"nonsense": 3}}, "refused solver_options"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(sc.InputError, match=message):
        sc.soft_margin_primal(X, y).solve(**options)


@pytest.mark.parametrize("raw", [False, True])
def test_an_option_that_a_solver_refuses_without_naming_it_is_bad_input(raw):
    with pytest.raises(sc.InputError, match="osqp refused solver_options"):
        sc.soft_margin_primal(X, y).solve("osqp", raw=raw, solver_options={"alpha": 5.0})


def test_nested_options_take_the_place_of_ours():
    limit, form = {"qp_iteration_limit": 3}, sc.soft_margin_primal(X, y)
    nested, flat, unlimited = (
        form.solve("highs", raw=True, strict=False, solver_options=options).iterations
        for options in ({"highs_options": limit}, limit, {})
    )
    assert nested == flat < unlimited
