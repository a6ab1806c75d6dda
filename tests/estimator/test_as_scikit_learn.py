"""The estimators in place of scikit-learn's: under its own checks and tests, and beside its answers."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

import svm_cvx as sc
from svm_cvx import estimator
from svm_cvx.estimator import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, OneClassSVM
from tests.helpers import ESTIMATORS, KERNEL_ESTIMATORS, ROOT, blobs, close, data_for, documents

X, y = blobs(60, 3)

# Those of scikit-learn's tests that cannot pass. docs/scikit-learn.md tells users of each difference.
DIFFERENCES = {
    "it wants the warning that probabilities are deprecated": """
        test_probability_raises_futurewarning test_svc_nusvc_probA_probB_deprecated""",
    "Crammer–Singer is refused": "test_linearsvc_crammer_singer test_crammer_singer_binary",
    "the sigmoid kernel is refused": "test_sparse_oneclasssvm test_svc",
    "negative weights are refused": """
        test_negative_sample_weights_mask_all_samples test_negative_weights_svc_leave_just_one_label
        test_negative_weights_svc_leave_two_labels test_negative_weight_equal_coeffs""",
    "a bad kernel or huge values are refused sooner": "test_svr_errors test_svc_nonfinite_params",
    "it wants an error where only LIBSVM or LIBLINEAR is at a loss": """
        test_bad_input test_sparse_precomputed test_linearsvc_parameters""",
    "it wants LIBLINEAR named in a warning": "test_linear_svm_convergence_warnings",
    "it writes to LIBSVM's private arrays": "test_tweak_params test_svc_raises_error_internal_representation",
    "its kernel function is right only on all rows against all": "test_custom_kernel_not_array_input",
}


def both(name, **settings):
    """Ours, and scikit-learn's made accurate."""
    accurate = {"tol": 1e-10, "max_iter": 10**5, "random_state": 0} if "Linear" in name else {"tol": 1e-8}
    return getattr(estimator, name)(**settings), getattr(svm, name)(**settings | accurate)


def scores_of(fitted, rows):
    return getattr(fitted, "decision_function", fitted.predict)(rows)


def assert_alike(ours, theirs, rows):
    """In their scores, and in the type, shape and value of every fitted attribute."""
    assert scores_of(ours, rows) == close(scores_of(theirs, rows), 1e-4)
    for name in (name for name in dir(theirs) if re.fullmatch(r"(?!prob)[a-z]\w+_", name) and hasattr(theirs, name)):
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert (type(found), np.shape(found)) == (type(expected), np.shape(expected)), name
        found, expected = (each.toarray() if sparse.issparse(each) else np.asarray(each) for each in (found, expected))
        assert found.dtype == expected.dtype, name
        assert name == "n_iter_" or found == close(expected, 1e-3), name


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        *(getattr(estimator, name)() for name in ESTIMATORS),
        *(getattr(estimator, name)(kernel="precomputed") for name in KERNEL_ESTIMATORS if name != "OneClassSVM"),
        SVC(kernel="linear"),
        NuSVC(kernel="linear"),
        SVCCV([1, 10], ["scale"], 2),
        SVRCV([1, 10], ["scale"], 2),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
def test_a_precomputed_detector_fails_only_the_checks_that_contradict_another():
    # They give it rows for a kernel matrix, which check_nonsquare_error wants refused.
    results = check_estimator(OneClassSVM(kernel="precomputed"), on_fail=None)
    failed = {each["check_name"]: str(each["exception"]) for each in results if each["status"] == "failed"}
    assert failed.keys() <= {"check_outliers_train", "check_outliers_fit_predict"}
    assert all("square" in message for message in failed.values())


def test_scikit_learns_own_tests_pass():
    modules = [f"sklearn.svm.tests.test_{name}" for name in ("svm", "sparse")]
    options = ["-p", "tests.in_place_of_svm", "-p", "no:cacheprovider", "-q", "-rfEp", "--tb=no"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *modules]
    output = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    passed, failed = (set(re.findall(rf"^(?:{word}) .*?::(\w+)", output, re.M)) for word in ("PASSED", "FAILED|ERROR"))
    assert failed <= set(" ".join(DIFFERENCES.values()).split())
    assert "test_linearsvc_crammer_singer" in failed  # so ours were tested
    assert len(passed - failed) >= 45


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_defaults_are_scikit_learns_but_for_tol_and_the_cache(name):
    ours, theirs = (getattr(module, name)().get_params() for module in (estimator, svm))
    different = {key for key in theirs if ours[key] != theirs[key]} - {"probability"}
    assert different == {"tol"} | ({"cache_size"} if name == "SVC" else set())


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed"])
@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        ("SVC", 2, {"class_weight": {0: 1.7}}),
        ("SVC", 4, {"class_weight": {0: 1.7}}),
        ("SVC", 4, {"decision_function_shape": "ovo"}),
        ("NuSVC", 2, {}),
        ("NuSVC", 4, {"nu": 0.45}),
        ("SVR", 2, {"C": 3, "epsilon": 0.2}),
        ("NuSVR", 2, {"nu": 0.31}),
        ("OneClassSVM", 2, {"nu": 0.31}),
    ],
)
def test_attributes_are_as_in_scikit_learn(name, classes, settings, kernel):
    rows, targets = data_for(name, kernel, classes)
    ours, theirs = (each.fit(rows, targets) for each in both(name, kernel=kernel, coef0=1, **settings))
    assert_alike(ours, theirs, rows)
    assert [report.ok for report in ours.reports_] == [True] * (classes * (classes - 1) // 2)


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_after_a_sparse_fit_the_coefficients_are_sparse(name):
    rows, targets = data_for(name)
    ours, theirs = (each.fit(sparse.csr_matrix(rows), targets) for each in both(name, kernel="linear"))
    assert sparse.issparse(ours.coef_)
    assert sparse.issparse(ours.dual_coef_)
    assert sparse.csr_array(ours.coef_).toarray() == close(theirs.coef_.toarray(), 1e-3)


@pytest.mark.parametrize(
    ("name", "classes", "settings"),
    [
        ("LinearSVC", 2, {}),
        ("LinearSVC", 4, {"class_weight": {1: 3}, "intercept_scaling": 5}),
        ("LinearSVC", 3, {"loss": "hinge", "class_weight": "balanced"}),
        ("LinearSVC", 3, {"penalty": "l1", "C": 0.1}),
        ("LinearSVC", 3, {"fit_intercept": False}),
        ("LinearSVR", 2, {}),
        ("LinearSVR", 2, {"loss": "squared_epsilon_insensitive", "epsilon": 0.3, "fit_intercept": False}),
    ],
)
def test_the_linear_estimators_solve_liblinears_problems(name, classes, settings):
    rows, targets = (each[:58] for each in data_for(name, classes=classes))
    ours, theirs = (each.fit(rows, targets) for each in both(name, **settings))
    assert_alike(ours, theirs, rows)
    assert [report.ok for report in ours.reports_] == [True] * (classes if classes > 2 else 1)
    assert scores_of(pickle.loads(pickle.dumps(ours)), rows) == close(scores_of(ours, rows), 0)


def test_linear_svc_takes_text_one_against_the_rest():
    rows, labels = documents(600)[0], np.arange(600) % 5
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    ours, theirs = (each.fit(rows, labels) for each in both("LinearSVC"))
    assert np.abs(ours.coef_ - theirs.coef_).max() < 1e-3
    assert [report.ok for report in ours.reports_] == [True] * 5


def test_an_infinite_intercept_scaling_frees_the_offset():
    assert LinearSVC(intercept_scaling=np.inf).fit(X + 9, y).intercept_ == close(
        [sc.soft_margin_primal(X + 9, y, p=2).solve().b]
    )


def test_coef_is_read_only_and_to_assign_it_drops_the_certificate():
    for model in (SVC(kernel="linear").fit(X, y), LinearSVC().fit(X, y)):
        with pytest.raises(ValueError, match="read-only"):
            model.coef_[0, 0] = 0
    model.coef_, model.intercept_ = [[0, 0, 2]], 1
    assert (model.decision_function([[5, 5, 5]]).tolist(), model.reports_) == ([11], ())


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_go_as_in_scikit_learn(break_ties):
    rows, points = (
        [[0, 0], [4, 0], [1, 3], [5, 1], [-1, 2], [2, 5]],
        np.random.default_rng(0).uniform(-5, 10, (2000, 2)),
    )
    ours, theirs = (each.fit(rows, [0, 1, 2] * 2) for each in both("SVC", kernel="linear", break_ties=break_ties))
    assert ours.predict(points).tolist() == theirs.predict(points).tolist()
    assert (ours.predict(points) == ours.decision_function(points).argmax(axis=1)).all() == break_ties


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_max_iter_stops_a_fit_which_then_says_that_it_is_not_certified(name, kernel):
    model = getattr(estimator, name)(max_iter=2, **{} if "Linear" in name else {"kernel": kernel})
    with pytest.warns(ConvergenceWarning, match=r"max_iter=2.*not certified"):
        model.fit(*data_for(name))
    assert (np.max(model.n_iter_), getattr(model, "fit_status_", 1), model.reports_[0].ok) == (2, 1, False)


def test_verbose_tells_of_each_problem(capsys):
    SVC().fit(*data_for("SVC", classes=3))
    assert capsys.readouterr() == ("", "")
    SVC(verbose=True).fit(*data_for("SVC", classes=3))
    assert re.findall(r"(\d) against (\d) is certified", capsys.readouterr().out) == [
        ("0", "1"),
        ("0", "2"),
        ("1", "2"),
    ]


@pytest.mark.parametrize(
    ("model", "steering"),
    [(SVC(), {"shrinking": False, "random_state": 3}), (LinearSVC(loss="hinge"), {"dual": False, "random_state": 3})],
)
def test_what_only_steers_libsvm_changes_nothing(model, steering):
    assert clone(model).set_params(**steering).fit(X, y).reports_ == model.fit(X, y).reports_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel="sigmoid"), "not positive semidefinite.*'rbf'"),
        (NuSVC(probability="no"), "True or False"),
        (LinearSVC(multi_class="crammer_singer"), "does not cover.*'ovr'"),
        (LinearSVC(loss="log"), "'hinge' or 'squared_hinge'"),
        (LinearSVR(intercept_scaling=0), "intercept_scaling"),
        (SVC(decision_function_shape="all"), "'ovr' or 'ovo'"),
        (OneClassSVM(max_iter=-2), "max_iter"),
        (NuSVC(nu=0.9), "infeasible.*0.5 at most"),
    ],
)
def test_a_refusal_says_why_and_what_to_use(model, message):
    with pytest.raises(sc.InputError, match=message):
        model.fit(X, np.arange(60) % 4 == 0)


def test_the_default_nu_is_lowered_for_one_small_class_of_many():
    rows, labels = data_for("NuSVC", classes=3)
    labels[6:] %= 2
    with pytest.warns(UserWarning, match="nu is lowered.*class 2"):
        model = NuSVC().fit(rows, labels)
    assert all(model.reports_)
    assert sc.audit(model, rows, labels).ok


def test_an_infinite_C_keeps_every_row_in_the_tube():
    rows, targets = data_for("SVR")
    assert np.abs(SVR(C=np.inf).fit(rows, targets).predict(rows) - targets).max() == close(0.1)
    with pytest.raises(sc.InputError, match="finite C"):
        SVR(C=np.inf, kernel="linear").fit(rows, targets)


def test_a_constant_in_a_precomputed_kernel_changes_no_score():
    K = X @ X.T
    shifted = SVC(kernel="precomputed").fit(K - 2, y)
    assert shifted.decision_function(K - 2) == close(SVC(kernel="linear").fit(X, y).decision_function(X))
    assert "every entry" in str(shifted.reports_[0])
    with pytest.raises(sc.InputError, match="semidefinite"):
        SVC(kernel="precomputed").fit(-K, y)


@pytest.mark.parametrize("name", [*ESTIMATORS, "SVCCV"])
def test_one_number_is_the_weight_of_every_row(name):
    rows, labels = data_for(name)
    one, each = (getattr(estimator, name)().fit(rows, labels, sample_weight=s) for s in (3, np.full(60, 3)))
    assert scores_of(one, rows) == close(scores_of(each, rows))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "SVCCV"])
def test_assigning_classes_renames_them(name):
    rows, labels = data_for(name, classes=3)
    fitted, names = getattr(estimator, name)().fit(rows, labels), np.array(["z", "y", "x"])
    expected = names[fitted.predict(rows)].tolist()
    fitted.classes_ = names
    assert fitted.predict(rows).tolist() == pickle.loads(pickle.dumps(fitted)).predict(rows).tolist() == expected
    fitted.classes_ = ["z"]
    with pytest.raises(ValueError, match="needs 3 labels"):
        fitted.predict(rows)


def test_a_fit_overwrites_classes_that_were_assigned_before_it():
    model = SVC()
    model.classes_ = ["a", "b", "c"]
    assert model.fit(X, y).classes_.tolist() == [-1, 1]


def test_select_from_model_keeps_every_weight_that_l1_leaves():
    rows, labels = blobs(200, 8)
    selector = SelectFromModel(SVC(kernel="linear", l1=3, l2=0)).fit(rows, labels)
    weights = np.abs(selector.estimator_.coef_[0])
    assert selector.get_support().tolist() == (weights > 0).tolist() != (weights >= weights.mean()).tolist()
