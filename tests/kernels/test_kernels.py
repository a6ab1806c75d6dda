"""Users' own kernels: the test of their matrix, and the rows that their functions get."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.estimator import SVC, SVCCV, NuSVC
from svm_cvx.kernels import definiteness
from tests.helpers import blobs, close

X, y = blobs(40)
WORDS, SIDES = ["aaa", "aab", "abb", "bbb"], [-1, -1, 1, 1]


def precomputed(K, **settings):
    return sc.soft_margin_dual(K, np.arange(len(K)) % 2, kernel="precomputed", **settings)


def trained_on(sample):
    return sample.embedding.gram(sample.embedding.take(slice(None)))


def in_float32(A, B):
    return A.astype(np.float32) @ B.astype(np.float32).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", ["auto", "smo", "clarabel"])
def test_a_matrix_rounded_to_float32_is_solved(backend, dtype):
    x = np.array([-0.3, -0.1, 0.1, 0.7], np.float32)
    K = np.outer(x, x).astype(dtype)
    form = sc.soft_margin_primal(K, SIDES, C=1000, kernel="precomputed")
    assert form.solve(backend).decision_function(K) == close([-3, -1, 1, 7], 1e-6)
    assert "times each diagonal entry" in reduction_of(form).sample.notes[0]


def test_the_repair_is_the_least_and_is_what_the_note_says():
    rows = blobs(100)[0] + 1000
    scales = np.geomspace(1e-6, 1e6, 100)
    K = rbf_kernel(rows)
    K = (K + K.T) / 2 * np.outer(scales, scales)
    sample = reduction_of(precomputed(K)).sample
    delta = float(sample.notes[0].split(" add ")[1].split()[0])
    assert 1 <= delta / -np.linalg.eigvalsh(K / np.outer(scales, scales))[0] < 1.11
    assert np.array_equal(trained_on(sample), K + np.diag(delta * K.diagonal()))
    some = np.array([3, 50, 7])
    assert np.array_equal(trained_on(sample.take(some)), trained_on(sample)[np.ix_(some, some)])


def test_a_kernel_with_cancelled_digits_gives_the_exact_kernels_answer():
    rows, labels = blobs(100)
    expected = sc.soft_margin_dual(rows, labels, kernel=sc.RBF(0.5)).solve().decision_function(rows)
    for data, kernel in ((rbf_kernel(rows + 1000), "precomputed"), (rows + 1000, rbf_kernel)):
        assert sc.soft_margin_dual(data, labels, kernel=kernel).solve().decision_function(data) == close(expected, 1e-6)


def test_a_float32_function_is_certified_with_repeated_rows():
    rows, labels = np.vstack([X, X[:10]]), np.r_[y, y[:10]]
    form, exact = (sc.soft_margin_dual(rows, labels, kernel=kernel) for kernel in (in_float32, "linear"))
    solution = form.solve()
    assert solution.decision_function(X) == close(exact.solve().decision_function(X), 1e-4)
    assert solution.functional_margins == close(
        labels * (trained_on(reduction_of(form).sample) @ (solution.alpha * labels) + solution.b), 1e-12
    )
    assert np.array_equal(sc.leave_one_out(form).errors, sc.leave_one_out(exact).errors)


@pytest.mark.parametrize("K", [X @ X.T, rbf_kernel(X), np.zeros((4, 4)), np.diag([0, 1e-200, 1, 1e90])])
def test_a_matrix_valid_to_its_last_bits_is_left_alone(K):
    sample = reduction_of(precomputed(K)).sample
    assert sample.notes == ()
    assert np.array_equal(trained_on(sample), K)


def test_slight_asymmetry_is_averaged():
    K = np.eye(4) + 1
    K[0, 1] += 1e-7
    sample = reduction_of(precomputed(K)).sample
    assert np.array_equal(trained_on(sample), (K + K.T) / 2)
    assert ["asymmetric" in note for note in sample.notes] == [True]


@pytest.mark.parametrize("unrelated", [1, 1e30])
@pytest.mark.parametrize(
    ("block", "message"),
    [
        ([[1, 1.0001, 0], [1.0001, 1, 0], [0, 0, 1]], r"K\[1, 2\] = 1.0001, but only K\[1, 1\] = 1"),
        ([[1, 0.5, 0], [0.5001, 1, 0], [0, 0, 1]], r"not symmetric, with K\[1, 2\] = 0.5 and K\[2, 1\] = 0.5001"),
        (1.5001 * np.eye(3) - 0.5001, "eigenvalue of -0.0002"),
        (np.diag([1, -1e-9, 1]), r"diagonal has K\[2, 2\] = -1e-09"),
        ([[0, 1e-9, 0], [1e-9, 1, 0], [0, 0, 1]], r"only K\[1, 1\] = 0"),
    ],
)
def test_a_refusal_has_evidence_that_no_other_row_can_excuse(block, message, unrelated):
    with pytest.raises(sc.InputError, match=f"not positive semidefinite.*{message}"):
        precomputed(sparse.block_diag([[[unrelated]], block]).toarray())


def test_many_rows_do_not_excuse_what_a_few_prove():
    rows = blobs(600, 20)[0]
    K = rows @ rows.T
    with pytest.raises(sc.InputError, match="eigenvalue"):
        precomputed(K - 2e-4 * np.diag(K.diagonal()))


@pytest.mark.parametrize(("upper", "lower"), [(0.5, 0), (2, 2)])
def test_one_bad_pair_among_thousands_of_rows_is_found(upper, lower):
    K = np.eye(3200)
    K[5, 3100], K[3100, 5] = upper, lower
    with pytest.raises(sc.InputError, match=r"K\[5, 3100\]"):
        precomputed(K)


@pytest.mark.parametrize(("m", "is_stored"), [(4200, True), (1300, False)])
def test_one_bad_triple_among_thousands_of_rows_is_found(m, is_stored):
    K, triple = np.eye(m), [7, m // 2, m - 1]
    K[np.ix_(triple, triple)] = [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]

    def lookup(A, B):
        return K[np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))]

    data, kernel = (K, "precomputed") if is_stored else (np.arange(m)[:, None], lookup)
    with pytest.raises(sc.InputError, match="eigenvalue"):
        sc.soft_margin_dual(data, np.arange(m) % 2, kernel=kernel)


def test_the_repair_of_a_matrix_of_several_tiles_is_the_least():
    rows = blobs(1100, 5)[0]
    K = in_float32(rows, rows).astype(float)
    ridge = reduction_of(precomputed(K)).sample.repaired.ridge / K.diagonal()
    lowest = np.linalg.eigvalsh((K + K.T) / 2 / np.sqrt(np.outer(K.diagonal(), K.diagonal())))[0]
    assert 1 <= ridge[0] / -lowest < 1.11


def test_the_matrix_that_was_proved_is_the_one_that_is_solved():
    K = rbf_kernel(blobs(1100)[0])
    assert not np.shares_memory(precomputed(K).X, K)


@pytest.fixture
def too_large_to_test(monkeypatch):
    """As the 40 rows of X then are."""
    monkeypatch.setattr(definiteness, "_SPOT_CHECK", 10)
    monkeypatch.setattr(definiteness, "memory_limit", lambda: 16 * 39**2)


OWN_KERNELS = [(rbf_kernel(X), "precomputed"), (X, rbf_kernel)]


@pytest.mark.usefixtures("too_large_to_test")
@pytest.mark.parametrize(("data", "kernel"), OWN_KERNELS, ids=["matrix", "function"])
def test_a_kernel_that_is_not_proved_gets_no_certificate(data, kernel):
    form = sc.soft_margin_dual(data, y, kernel=kernel)
    with pytest.raises(sc.NotCertifiedError, match=r"SVM_CVX_MEMORY_GB.*psd_wrap") as caught:
        form.solve()
    best = caught.value.solution
    assert (best.status, best.report.gap < 1e-8) == ("not_certified", True)
    assert [name for name, condition in best.report.conditions.items() if not condition] == ["kernel"]
    assert not sc.check_kkt(form, alpha=best.alpha, b=best.b)
    assert not sc.audit(svm.SVC(kernel=kernel, tol=1e-9).fit(data, y), data, y, tol=1e-3)
    assert not any(row.status == "optimal" for row in sc.compare(form, ["smo", "clarabel"]).rows)
    assert sc.soft_margin_dual(data[1:, 1:] if kernel == "precomputed" else data[1:], y[1:], kernel=kernel).solve()
    for estimator in (SVC(kernel=kernel), NuSVC(kernel=kernel, nu=0.9, class_weight={1: 5})):
        with pytest.warns(UserWarning) as warned:
            assert not any(estimator.fit(data, y).reports_)
        assert "psd_wrap" in str(warned.pop(ConvergenceWarning).message)


@pytest.mark.usefixtures("too_large_to_test")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("data", "kernel"), OWN_KERNELS, ids=["matrix", "function"])
def test_the_user_may_vouch_for_it(data, kernel):
    expected, vouched = sc.soft_margin_dual(X, y, kernel=sc.RBF(0.5)).solve(), sc.psd_wrap(kernel)
    solution = sc.soft_margin_dual(data, y, kernel=vouched).solve()
    assert solution.objective == close(expected.objective)
    assert "assumed" in solution.report.notes[0]
    for estimator in (SVC(kernel=vouched), SVCCV([1], cv=2, kernel=vouched)):
        restored = pickle.loads(pickle.dumps(estimator.fit(data, y)))
        assert restored.decision_function(data) == close(expected.decision_function(X))
    assert sc.audit(SVC(kernel=vouched).fit(data, y), data, y)
    assert cross_val_score(SVC(kernel=vouched), data, y) == close(cross_val_score(SVC(gamma=0.5), X, y))


@pytest.mark.usefixtures("too_large_to_test")
@pytest.mark.parametrize(("wrap", "status"), [(cp.psd_wrap, "optimal"), (cp.Constant, "not_certified")])
def test_in_a_cvxpy_dual_cvxpys_own_wrap_vouches(wrap, status):
    alpha, Q = cp.Variable(len(y)), np.outer(y, y) * sc.RBF(0.5)(X, X)
    objective = cp.Maximize(cp.sum(alpha) - cp.quad_form(alpha, wrap(Q)) / 2)
    form = sc.from_cvxpy(cp.Problem(objective, [alpha >= 0, alpha <= 1, y @ alpha == 0]))
    solution = form.solve(strict=False)
    solution.unpack()
    assert solution.status == form.solution_from().status == status


def test_vouching_saves_the_test_but_not_a_gross_fault(monkeypatch):
    monkeypatch.setattr(definiteness, "_SPOT_CHECK", 100)
    (rows, labels), sizes = blobs(1000), []

    def counted(A, B):
        sizes.append(len(A) * len(B))
        return in_float32(A, B)

    sample = reduction_of(sc.soft_margin_dual(rows, labels, kernel=sc.psd_wrap(counted))).sample
    assert sum(sizes) < 1000**2 / 4
    assert np.linalg.eigvalsh(trained_on(sample))[0] > 0
    with pytest.raises(sc.InputError, match="not positive semidefinite"):
        sc.soft_margin_dual(rows, labels, kernel=sc.psd_wrap(lambda A, B: np.tanh(A @ B.T)))
    with pytest.raises(sc.InputError, match=r"psd_wrap\('precomputed'\)"):
        sc.psd_wrap(np.eye(2))


def letters(A, B):
    return [[sum(a.count(c) * b.count(c) for c in "ab") for b in B] for a in A]


def column_of_words(words):
    return pd.DataFrame({"word": words, "length": [len(word) for word in words]}, index=np.arange(len(words))[::-1])


def letters_in_column(A, B):
    return letters(A["word"], B["word"])


def counts(words):
    return np.array([[word.count(c) for c in "ab"] for word in words])


def of_library(name, build):
    return lambda words: build(pytest.importorskip(name), words)


def by_lookup(A, B):
    return np.arange(20.0)[A] @ np.arange(20.0)[B].T


FORMS = {
    "list": (list, letters),
    "tuple": (tuple, letters),
    "text array": (np.array, lambda A, B: letters(A.tolist(), B.tolist())),
    "object array": (lambda words: np.array(words, object)[:, None], lambda A, B: letters(A[:, 0], B[:, 0])),
    "ragged lists": (lambda words: [[*word, *"c" * k] for k, word in enumerate(words)], letters),
    "digits": (lambda words: [[word.replace("a", "0").replace("b", "1")] for word in words], lambda A, B: letters(
        *([str(row[0]).replace("0", "a").replace("1", "b") for row in rows] for rows in (A, B)))),
    "Series": (lambda words: column_of_words(words)["word"], lambda A, B: letters(A.str.lower(), B.str.lower())),
    "DataFrame": (column_of_words, letters_in_column),
    "numeric DataFrame": (
        lambda words: pd.DataFrame(counts(words), columns=["a", "b"]),
        lambda A, B: np.outer(A["a"], B["a"]) + np.outer(A["b"], B["b"]),
    ),
    "integers": (counts, by_lookup),
    "huge integers": (lambda words: counts(words) + 2**60, lambda A, B: (A - 2**60) @ (B - 2**60).T),
    "images": (lambda words: counts(words)[:, :, None], lambda A, B: np.einsum("ijk,ljk->il", A, B)),
    "sparse matrix": (lambda words: sparse.coo_matrix(counts(words)), lambda A, B: A * B.T),
    "polars": (of_library("polars", lambda pl, words: pl.DataFrame({"word": words})), letters_in_column),
    "Arrow": (
        of_library("pyarrow", lambda pa, words: pa.table({"word": words})),
        lambda A, B: letters(A["word"].to_pylist(), B["word"].to_pylist()),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FORMS)
def test_a_function_gets_rows_of_the_users_type(name):
    build, kernel = FORMS[name]
    for model in (
        sc.soft_margin_primal(build(WORDS), SIDES, C=10, kernel=kernel).solve(),
        SVC(C=10, kernel=kernel).fit(build(WORDS), SIDES),
    ):
        assert model.decision_function(build(WORDS)) == close([-3, -1, 1, 3])
        assert model.decision_function(build(["abbbbb"])) == close([4])


@pytest.mark.parametrize("build", [list, pd.DataFrame, np.uint8, np.float32, lambda rows: rows.astype(str)])
def test_a_function_that_takes_float64_arrays_gets_them(build):
    pixels = np.array([[200, 0], [150, 50], [50, 150], [0, 200]])
    solution = sc.soft_margin_dual(build(pixels), SIDES, kernel=lambda A, B: (A[:, None] * B).sum(axis=2) / 3).solve()
    assert solution.decision_function(build(pixels)) == close([-2, -1, 1, 2])
    assert reduction_of(solution.formulation).sample.notes == ()


def random_words(count, classes=2):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    shares = (labels + 1) / (classes + 1)
    return ["".join(rng.choice(["a", "b"], rng.integers(3, 9), p=[1 - share, share])) for share in shares], labels


@pytest.mark.parametrize("name", ["list", "DataFrame", "integers"])
def test_the_analyses_take_the_users_rows(name):
    (words, labels), (build, kernel) = random_words(30), FORMS[name]
    own, plain = (
        sc.soft_margin_primal(build(words), labels, kernel=kernel),
        sc.soft_margin_primal(counts(words), labels),
    )
    solution, expected = own.solve(), plain.solve()
    assert sc.cross_check(solution, sc.soft_margin_dual(build(words), labels, kernel=kernel).solve("clarabel")).ok
    assert np.array_equal(sc.leave_one_out(own).errors, sc.leave_one_out(plain).errors)
    assert np.array_equal(sc.analyze_support(solution).never, sc.analyze_support(expected).never)
    assert sc.solve_path(own, [0.1, 1])[1].objective == close(expected.objective)
    assert sc.theory.risk_bound(solution).value == close(sc.theory.risk_bound(expected).value)
    assert sc.theory.empirical_rademacher(build(words), 1, kernel=kernel).value == close(
        sc.theory.empirical_rademacher(counts(words), 1).value
    )
    with pytest.raises(sc.NotSeparableError):
        sc.hard_margin_dual(build(["ab", "ab", "a"]), [0, 1, 1], kernel=kernel).solve()


@pytest.mark.parametrize("name", ["list", "DataFrame", "integers"])
def test_the_estimator_takes_the_users_rows(name):
    (words, labels), (build, kernel) = random_words(45, classes=3), FORMS[name]
    own, plain = SVC(kernel=kernel, p=2), SVC(kernel="linear", p=2)
    restored = pickle.loads(pickle.dumps(own.fit(build(words), labels)))
    assert restored.decision_function(build(words)) == close(
        plain.fit(counts(words), labels).decision_function(counts(words))
    )
    assert np.array_equal(restored.support_vectors_, build([words[row] for row in own.support_]))
    assert cross_val_score(own, build(words), labels, cv=2) == close(
        cross_val_score(plain, counts(words), labels, cv=2)
    )


def test_a_table_for_a_function_matches_by_name():
    frame = column_of_words(WORDS)
    settings = {"C": 10, "kernel": lambda A, B: letters(A.iloc[:, 0], B.iloc[:, 0])}
    for model in (sc.soft_margin_dual(frame, SIDES, **settings).solve(), SVC(**settings).fit(frame, SIDES)):
        assert model.decision_function(frame[["length", "word"]]) == close([-3, -1, 1, 3])
        with pytest.raises(sc.InputError, match="DataFrame with named columns"):
            model.predict(WORDS)


@pytest.mark.parametrize("name", ["list", "DataFrame", "integers", "chi2"])
def test_audit_takes_a_kernel_function(name):
    (words, labels), (build, kernel) = random_words(30), (FORMS | {"chi2": (counts, chi2_kernel)})[name]
    rows = build(words)
    loose, tight = (sc.audit(svm.SVC(kernel=kernel, tol=tol).fit(rows, labels), rows, labels) for tol in (1.5, 1e-7))
    optimum = sc.soft_margin_dual(rows, labels, kernel=kernel).solve().objective
    assert loose.gap == close(1 - optimum / loose.primal_objective, 1e-6)
    assert tight.gap < 1e-5 < loose.gap


def scribbling(A, B):
    values = A @ B.T
    A[:], B[:] = 0, 0
    return values


def emptying(A, B):
    values = letters(A, B)
    for row in (*A, *B):
        row.clear()
    return values


@pytest.mark.parametrize(
    ("build", "kernel"),
    [
        (counts, scribbling),
        (lambda words: [list(word) for word in words], emptying),
        (lambda words: pd.Series([list(word) for word in words]), emptying),
        (lambda words: pd.DataFrame({"w": [list(word) for word in words]}), lambda A, B: emptying(A["w"], B["w"])),
    ],
)
def test_neither_the_function_nor_its_caller_can_change_our_rows(build, kernel):
    rows = build(WORDS)
    models = sc.soft_margin_dual(rows, SIDES, C=10, kernel=kernel).solve(), SVC(C=10, kernel=kernel).fit(rows, SIDES)
    assert np.array_equal(rows, build(WORDS))
    kernel(rows, rows)
    for model in models * 2:
        assert model.decision_function(build(WORDS)) == close([-3, -1, 1, 3])


def test_objects_known_by_identity_stay_themselves():
    places = {object(): x for x in (-3, -1, 1, 3)}
    form = sc.hard_margin_dual(list(places), SIDES, kernel=lambda A, B: [[places[a] * places[b] for b in B] for a in A])
    assert form.solve().decision_function(list(places)) == close([-3, -1, 1, 3])


@pytest.mark.parametrize(
    ("rows", "kernel", "message"),
    [
        (WORDS, rbf_kernel, "got its rows as list, and failed"),
        (set(WORDS), letters, "is a set"),
        (np.ma.masked_equal(WORDS, "aab"), letters, "masked"),
        ([[0], [1], [np.nan], [3]], rbf_kernel, "NaN at row 2"),
        (counts(WORDS), lambda A, B: 1j * A @ B.T, "result has type complex"),
        (WORDS, lambda A, B: letters(B, A), "returned shape"),
    ],
)
def test_rows_that_a_function_cannot_take_name_the_cause(rows, kernel, message):
    with pytest.raises(sc.InputError, match=message):
        sc.soft_margin_dual(rows, SIDES, kernel=kernel)


def test_functions_compare_by_their_values():
    kernels = letters, lambda A, B: letters(A, B), lambda A, B: np.add(letters(A, B), 1e-9)
    first, same, other = (reduction_of(sc.soft_margin_dual(WORDS, SIDES, kernel=kernel)).sample for kernel in kernels)
    assert first.has_kernel_matrix_of(same)
    assert not first.has_kernel_matrix_of(other)


@pytest.mark.parametrize("kernel", [sc.RBF(1), sc.Polynomial()])
def test_calling_a_named_kernel_checks_the_size_first(kernel):
    with pytest.raises(sc.InputError, match=r"100,000 × 100,000 rows would need about 80\.0 GB"):
        kernel(np.zeros((100_000, 1)), np.zeros((100_000, 1)))
    with pytest.raises(sc.InputError, match="2 features and those of B 1"):
        kernel(X, X[:, :1])
