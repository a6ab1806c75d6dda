"""A label depends on its row and on the model: not on round-off, on the batch, or on saving and loading."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import svm_cvx as sc
from svm_cvx.estimator import SVC, SVCCV, LinearSVC, NuSVC, OneClassSVM
from svm_cvx.io import load_model, read_libsvm_model, save_model, write_libsvm_model
from tests.helpers import FIXTURES, blobs

X, y = blobs(60, 5)
TWO_POINTS = np.repeat([[0.0, 0.0], [1.0, 2.0]], 8, axis=0)


@pytest.fixture
def labels_of(tmp_path):
    """A model's labels, once they have proved the same in every way of asking."""

    def labels_of(model, rows, may_be_sparse=True, may_be_saved=True):
        labels = model.predict(rows).tolist()
        assert [model.predict(rows[k : k + 1])[0] for k in range(len(rows))] == labels
        assert model.predict(np.tile(rows[::-1], (9, 1)))[::-1][: len(rows)].tolist() == labels
        assert pickle.loads(pickle.dumps(model)).predict(rows).tolist() == labels
        if may_be_sparse:
            assert model.predict(sparse.csr_array(rows)).tolist() == labels
        if may_be_saved:
            save_model(model, tmp_path / "model")
            assert load_model(tmp_path / "model").predict(rows).tolist() == labels
        return labels

    return labels_of


@pytest.fixture
def libsvm_labels_of(tmp_path, svmutil):
    def libsvm_labels_of(model, rows):
        write_libsvm_model(model, path := tmp_path / "libsvm")
        # Not `svmutil.svm_predict`, which overruns a buffer for a ν-SVC of several classes.
        loaded = svmutil.svm_load_model(str(path))
        labels = [svmutil.libsvm.svm_predict(loaded, svmutil.gen_svm_nodearray(list(row))[0]) for row in rows]
        assert read_libsvm_model(path).predict(rows).tolist() == labels
        return labels

    return libsvm_labels_of


# One class.

DETECTORS = {
    "estimator": lambda rows, nu: OneClassSVM(nu=nu, gamma=0.1).fit(rows),
    "linear": lambda rows, nu: OneClassSVM(nu=nu, kernel="linear").fit(rows + 0.1),
    "builder": lambda rows, nu: sc.one_class(rows, nu=nu, kernel=sc.RBF(0.1)).solve(),
    "raw": lambda rows, nu: sc.one_class(rows, nu=nu, kernel=sc.RBF(0.1)).solve("clarabel", raw=True),
    "ball": lambda rows, nu: sc.svdd(rows, nu=nu).solve(),
    "rbf ball": lambda rows, nu: sc.svdd(rows, nu=nu, kernel=sc.RBF(0.1)).solve(),
    "polynomial ball": lambda rows, nu: sc.svdd(rows, nu=nu, kernel=sc.Polynomial(2, 0.3, 1)).solve(),
}


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("rows", [TWO_POINTS, np.eye(4)[np.arange(23) % 4] * 1.7], ids=["two points", "categories"])
def test_rows_on_the_boundary_are_inside(name, rows, labels_of):
    model = DETECTORS[name](rows, 0.1)
    rows = rows + 0.1 * (name == "linear")
    assert labels_of(model, rows) == [1] * len(rows)
    assert 0 <= model.decision_function(rows).min() <= (1e-7 if name == "raw" else 0)


@pytest.mark.parametrize("name", ["estimator", "builder", "raw", "rbf ball"])
def test_libsvm_has_the_boundary_inside_too(name, libsvm_labels_of):
    assert libsvm_labels_of(DETECTORS[name](TWO_POINTS, 0.1), TWO_POINTS) == [1] * 16
    model = DETECTORS[name](X, 0.2)
    assert libsvm_labels_of(model, X) == model.predict(X).tolist()


@pytest.mark.parametrize("name", ["builder", "ball", "rbf ball", "polynomial ball"])
def test_the_rows_outside_are_those_with_slack(name, labels_of):
    solution = DETECTORS[name](X, 0.2)
    assert labels_of(solution, X) == np.where(solution.xi > 1e-8, -1, 1).tolist()


@pytest.mark.parametrize(
    ("front", "rows"),
    [
        (OneHotEncoder(), np.arange(23)[:, None] % 4),
        (StandardScaler(), (X + 3).astype(np.float32)),
        (MinMaxScaler(), X + 1e5),
    ],
    ids=["encoder", "float32", "far from the origin"],
)
def test_a_saved_pipeline_keeps_the_boundary_inside(front, rows, labels_of):
    assert labels_of(make_pipeline(front, OneClassSVM(nu=0.1)).fit(rows), rows, may_be_sparse=False).count(-1) <= 6


@pytest.mark.parametrize("spread", [0, 1])
def test_a_huge_float32_column_does_not_blind_a_saved_pipeline(spread, tmp_path):
    rows = np.column_stack([X, 1e7 + spread * y]).astype(np.float32)
    save_model(make_pipeline(StandardScaler(), OneClassSVM(nu=0.3)).fit(rows), tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert (model.predict(rows + np.float32([9, 9, 9, 9, 9, 0])) == -1).all()
    assert (model.predict(rows) == -1).sum() > 5


@pytest.mark.parametrize("kernel", ["precomputed", lambda A, B: rbf_kernel(np.float32(A), np.float32(B), gamma=0.05)])
def test_the_boundary_is_inside_where_float32_has_rounded_the_kernel(kernel):
    rows = blobs(300, 4)[0]
    exact = OneClassSVM(nu=0.1, gamma=0.05).fit(rows).predict(rows)
    rows = rbf_kernel(rows.astype(np.float32), gamma=0.05) if kernel == "precomputed" else rows
    model = OneClassSVM(nu=0.1, kernel=kernel).fit(rows)
    assert "indefinite within round-off" in " ".join(model.reports_[0].notes)
    assert model.predict(rows).tolist() == exact.tolist()


def test_where_w_is_zero_every_row_has_the_same_score(labels_of):
    rows = blobs(300, 4, distance=0)[0]
    with pytest.warns(UserWarning, match="w = 0"):
        model = OneClassSVM(kernel="poly").fit(rows)
    assert labels_of(model, rows) == [1] * 300
    assert not model.decision_function(10 * rows).any()
    assert sc.audit(model, rows)
    with pytest.warns(UserWarning, match="w = 0"):
        assert not NuSVC(kernel="poly", nu=0.1).fit(rows, np.arange(300) % 2).decision_function(rows).any()


@pytest.mark.parametrize("spread", [30, 1], ids=["scattered", "clustered"])
def test_far_rows_on_the_boundary_get_a_warning(spread):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(990, 10)), rng.normal(30, spread, size=(10, 10))])
    with pytest.warns(UserWarning, match=r"far from nearly all.*outliers: 99\d, .*on the boundary.*own α"):
        OneClassSVM(nu=0.01).fit(rows, sample_weight=np.arange(1000) > 50)
    with pytest.warns(UserWarning, match="outliers: 99"):
        sc.svdd(rows, nu=0.01, kernel=sc.RBF(0.01)).solve()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("far", "nu", "gamma"), [(0, 0.01, "scale"), (0, 0.01, 100), (30, 0.2, "scale")])
def test_no_such_warning_comes_without_cause(far, nu, gamma):
    rows = np.random.default_rng(0).normal(size=(500, 4))
    rows[:5] += far
    assert (OneClassSVM(nu=nu, gamma=gamma).fit(rows).predict(rows[:5]) == -1).all() or far == 0


# Ties between classes.


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_score_of_zero_goes_to_the_second_class(kind, kernel, classes, labels_of, libsvm_labels_of):
    model = kind(kernel=kernel).fit([[-1], [1], [3]][:classes], range(classes))
    assert labels_of(model, np.zeros((1, 1))) == libsvm_labels_of(model, [[0.0]]) == [1]


@pytest.mark.parametrize("break_ties", [False, True])
def test_with_several_classes_it_goes_where_scikit_learn_puts_it(break_ties):
    rows, tied = [[-1], [1], [5]], [[0], [3]]
    ours, theirs = (kind(kernel="linear", break_ties=break_ties).fit(rows, range(3)) for kind in (SVC, svm.SVC))
    assert ours.predict(tied).tolist() == theirs.predict(tied).tolist()
    assert ours.decision_function(tied) == pytest.approx(theirs.decision_function(tied), abs=1e-6)


def test_linear_svc_and_solutions_give_it_to_the_first(labels_of, libsvm_labels_of):
    rows, labels, zero = [[-1], [1]], [0, 1], np.zeros((1, 1))
    assert svm.SVC(kernel="linear").fit(rows, labels).predict(zero) == 1
    assert svm.LinearSVC(fit_intercept=False).fit(rows, labels).predict(zero) == 0
    for model in (LinearSVC().fit(rows, labels), sc.hard_margin_primal(rows, labels).solve()):
        assert labels_of(model, zero) == libsvm_labels_of(model, zero) == [0]


def test_a_stored_model_keeps_its_rule(labels_of):
    assert labels_of(load_model(FIXTURES / "tie_v4.npz"), np.zeros((1, 1))) == [0]


def test_a_search_scores_ties_as_its_estimator_does():
    rows, labels = [[-1], [1], [0], [0]], [0, 1, 1, 1]
    assert SVCCV([1], cv=[([0, 1], [2, 3])], kernel="linear").fit(rows, labels).best_score_ == 1


MIRROR = np.array([-1, 1, 1, 1, 1])
ON_MIRROR = blobs(20, 5, seed=1)[0] * (MIRROR > 0)


@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC(), SVC(kernel="poly"), NuSVC(nu=0.7)], ids=repr)
def test_rows_midway_between_mirrored_classes_score_exactly_zero(model, labels_of):
    half = X + np.eye(5)[0]
    model.fit(np.vstack([half * MIRROR, half]), np.repeat([0, 1], len(X)))
    assert labels_of(model, ON_MIRROR) == [1] * 20
    assert not model.decision_function(ON_MIRROR).any()


def test_of_two_classes_with_equal_scores_the_first_wins(labels_of):
    half, far = X + 2 * np.eye(5)[0], X + 20 * np.eye(5)[1]
    rows = np.vstack([half * MIRROR, half, far, far * MIRROR])
    model = LinearSVC().fit(rows, np.repeat([0, 1, 2, 2], len(X)))
    assert labels_of(model, ON_MIRROR) == [0] * 20


CLOSE_CALLS = {
    "linear": lambda: SVC(kernel="linear").fit(X, y),
    "rbf": lambda: SVC().fit(X, y),
    "sparse rbf": lambda: SVC().fit(sparse.csr_array(X), y),
    "polynomial": lambda: SVC(kernel="poly", coef0=1).fit(X, y),
    "function": lambda: SVC(kernel=rbf_kernel).fit(X, y),
    "pairs": lambda: SVC().fit(X, np.arange(60) % 5),
    "pairs, breaking ties": lambda: SVC(break_ties=True).fit(X, np.arange(60) % 5),
    "against the rest": lambda: LinearSVC().fit(X, np.arange(60) % 3),
    "one class": lambda: OneClassSVM().fit(X),
    "ball": lambda: sc.svdd(X).solve(),
}


@pytest.mark.parametrize("name", CLOSE_CALLS)
def test_rows_a_last_bit_from_another_label_keep_theirs(name, labels_of):
    model = CLOSE_CALLS[name]()
    low, high = X, X[::-1]
    differ = model.predict(low) != model.predict(high)
    low, high = low[differ][:16], high[differ][:16]
    labels = model.predict(low)
    for _ in range(60):
        middle = (low + high) / 2
        is_same = (model.predict(middle) == labels)[:, None]
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle)
    is_own = name == "function"
    found = labels_of(model, np.vstack([low, high]), may_be_sparse=not is_own, may_be_saved=not is_own)
    assert (np.equal(found, np.tile(labels, 2)) == np.repeat([True, False], len(low))).all()


def test_tiny_scores_with_a_true_sign_keep_it():
    narrow = SVC(gamma=1, fit_intercept=False).fit([[-1], [1]], [0, 1])
    assert narrow.predict([[-8], [8]]).tolist() == [0, 1]
    small = LinearSVC(fit_intercept=False).fit(1e-9 * X, y)
    assert small.predict(1e-9 * X).tolist() == np.sign(X @ small.coef_[0]).tolist()
