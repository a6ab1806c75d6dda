"""`probability=True`: what scikit-learn's users expect of it, and that it changes nothing else."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svm_cvx as sc
from svm_cvx.estimator import SVC, SVCCV, NuSVC
from svm_cvx.io import load_model, save_model, write_libsvm_model
from svm_cvx.prediction import model as model_module
from svm_cvx.prediction.calibration import PAIRWISE, Calibrated, Calibration
from svm_cvx.prediction.pairs import pairs
from tests.estimator.test_pickles import names_in
from tests.helpers import FIXTURES, close

LABELS = np.array(["ant", "bee", "cat", "dog"])


def rows_of(*sizes):
    """Return overlapping classes of these sizes, with text for labels."""
    X, y = make_blobs(list(sizes), centers=3 * np.eye(4)[: len(sizes)], cluster_std=1.3, random_state=0)
    return X, LABELS[y]


def assert_valid(probabilities, rows, classes):
    assert probabilities.shape == (rows, classes)
    assert (probabilities > 0).all()
    assert probabilities.sum(axis=1) == close(np.ones(rows), 1e-12)


X, y = rows_of(30, 25, 20)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVCCV])
def test_the_methods_exist_only_when_asked_for(kind):
    for name in ("predict_proba", "predict_log_proba"):
        assert not hasattr(kind(), name)
        assert not hasattr(kind(probability="deprecated"), name)
        with pytest.raises(NotFittedError):
            getattr(kind(probability=True), name)(X)
    with pytest.raises(NotFittedError, match="fitted with probability=False"):
        kind().fit(X, y).set_params(probability=True).predict_proba(X)


def test_a_new_fit_drops_the_old_probabilities():
    model = SVC(probability=True).fit(X, y).set_params(probability=False).fit(X, y)
    assert model.probA_.shape == (0,)
    with pytest.raises(NotFittedError):
        model.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("sizes", [(30, 25), (30, 25, 20, 15)])
@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(C=1e-4),
        SVC(C=np.inf, gamma=1),
        SVC(kernel="linear", l1=1, l2=0),
        SVC(kernel="poly", decision_function_shape="ovo"),
        SVC(break_ties=True, class_weight="balanced"),
        NuSVC(),
        NuSVC(kernel="linear", nu=0.6, class_weight={"ant": 1.1}),
    ],
    ids=repr,
)
def test_probabilities_change_no_label_score_or_report(model, sizes):
    X, y = rows_of(*sizes)
    bare = clone(model).fit(X, y)
    model = clone(model).set_params(probability=True).fit(X, y)
    assert np.array_equal(model.decision_function(X), bare.decision_function(X))
    assert np.array_equal(model.predict(X), bare.predict(X))
    assert model.reports_ == bare.reports_
    probabilities = model.predict_proba(X)
    assert_valid(probabilities, len(y), len(sizes))
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == y) > 0.7
    assert np.exp(model.predict_log_proba(X)) == close(probabilities, 1e-12)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("classes", [2, 10])
def test_the_log_loss_is_near_scikit_learns(classes):
    X, y = load_digits(return_X_y=True)
    y = y % classes
    ours, theirs = (kind(probability=True, random_state=0).fit(X[:500], y[:500]) for kind in (SVC, svm.SVC))
    assert log_loss(y[500:], ours.predict_proba(X[500:])) < 1.1 * log_loss(y[500:], theirs.predict_proba(X[500:]))


def test_the_sigmoid_has_libsvms_signs():
    X, y = rows_of(50, 15)
    model = SVC(probability=True).fit(X, y)
    of_first = expit(-(model.probA_ * -model.decision_function(X) + model.probB_))
    assert model.predict_proba(X)[:, 0] == close(of_first, 1e-6)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_coupling_recovers_the_probabilities_that_the_pairs_agree_on(classes):
    expected = np.random.default_rng(0).dirichlet(np.ones(classes), 20)
    firsts, seconds = pairs(classes)
    calibration = Calibration(PAIRWISE, [(-1.0, 0.0)] * len(firsts))
    assert calibration.probabilities(np.log(expected[:, seconds] / expected[:, firsts])) == close(expected, 1e-10)
    extreme = np.random.default_rng(0).choice([-1e9, 1e9], (50, len(firsts)))
    assert_valid(calibration.probabilities(extreme), 50, classes)


def test_every_kind_of_input_gives_the_same_probabilities(monkeypatch):
    expected = SVC(gamma=0.1, probability=True).fit(X, y).predict_proba(X)
    monkeypatch.setattr(model_module, "_SCORES_AT_ONCE", 30)
    for kernel, rows in [
        ("rbf", sparse.csr_matrix(X)),
        ("rbf", pd.DataFrame(X, columns=list("abcd"))),
        ("precomputed", rbf_kernel(X, gamma=0.1)),
        (lambda A, B: rbf_kernel(A, B, gamma=0.1), X),
    ]:
        found = SVC(kernel=kernel, gamma=0.1, probability=True).fit(rows, y).predict_proba(rows)
        assert found == close(expected, 1e-5)


def test_a_kernel_on_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A], float)

    words = ["ab", "abc", "ac", "bc", "abd", "xy", "xyz", "xz", "yz", "xyd"]
    model = SVC(kernel=shared_letters, probability=True).fit(words, [0] * 5 + [1] * 5)
    assert model.predict_proba(["cab", "zyx"]).argmax(axis=1).tolist() == [0, 1]


def test_a_row_of_weight_zero_is_absent():
    weights = np.where(y == "bee", 0, np.arange(len(y)) % 4)
    kept = weights > 0
    found = SVC(probability=True).fit(X, y, weights).predict_proba(X)
    assert found == close(SVC(probability=True).fit(X[kept], y[kept], weights[kept]).predict_proba(X), 1e-5)


def test_row_weights_count_by_their_ratios():
    weights = np.where(y == "cat", 5.0, 1.0)
    weighted = SVC(probability=True).fit(X, y, weights).predict_proba(X)
    assert SVC(C=1000, probability=True).fit(X, y, weights / 1000).predict_proba(X) == close(weighted, 1e-5)
    assert weighted[:, 2].mean() > SVC(probability=True).fit(X, y).predict_proba(X)[:, 2].mean() + 0.05


def test_class_weights_leave_the_probabilities_at_the_frequencies():
    X, y = rows_of(180, 20)
    assert SVC(probability=True, class_weight="balanced").fit(X, y).predict_proba(X)[:, 1].mean() < 0.13


@pytest.mark.filterwarnings("ignore:On held-out rows", "ignore:nu is lowered")
@pytest.mark.parametrize("sizes", [(1, 1), (2, 1), (2, 2), (20, 1), (20, 3), (1, 1, 1), (20, 2, 1), (4, 3, 2, 1)])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_tiny_classes(kernel, sizes):
    X, y = rows_of(*sizes)
    largest_nu = 2 * min(sizes) / (min(sizes) + max(sizes))  # which some folds do not allow
    for model in (SVC(), NuSVC(nu=largest_nu), NuSVC(class_weight="balanced")):
        model.set_params(kernel=kernel, probability=True).fit(X, y)
        assert_valid(model.predict_proba(X), len(y), len(sizes))


def test_scores_that_tell_nothing_give_the_frequencies():
    with pytest.warns(UserWarning) as caught:
        model = SVC(probability=True).fit(np.ones((20, 2)), [0] * 15 + [1] * 5)
    assert any("follow their frequencies" in str(warning.message) for warning in caught)
    assert model.predict_proba([[1, 1]]) == close(np.array([[0.75, 0.25]]))


def test_random_state_chooses_the_folds():
    def probabilities(seed):
        return SVC(probability=True, random_state=seed).fit(X, y).predict_proba(X)

    assert np.array_equal(probabilities(None), probabilities(None))
    assert np.array_equal(probabilities(3), probabilities(np.random.RandomState(3)))
    assert not np.allclose(probabilities(3), probabilities(4))


def test_soft_voting():
    voters = [("c", SVC(probability=True)), ("nu", NuSVC(probability=True))]
    assert VotingClassifier(voters, voting="soft").fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "f1_macro", None])
def test_a_search_scores_probabilities_as_scikit_learns_does(scoring):
    ours = SVCCV([0.5, 4], [0.1], 3, scoring, probability=True).fit(X, y)
    theirs = GridSearchCV(SVC(probability=True, gamma=0.1), {"C": [0.5, 4]}, cv=3, scoring=scoring).fit(X, y)
    assert ours.cv_results_["mean_test_score"] == close(theirs.cv_results_["mean_test_score"], 1e-5)
    assert ours.predict_log_proba(X) == close(theirs.predict_log_proba(X), 1e-5)


def test_a_pickle_keeps_the_probabilities_and_names_no_private_class():
    model = NuSVC(probability=True).fit(X, y)
    assert names_in(pickle.dumps(model)) == {"svm_cvx.estimator.NuSVC"}
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_released_pickle_can_be_fitted_again_with_probabilities():
    model = pickle.loads((FIXTURES / "rbf_0.1.0.pickle").read_bytes())["estimator"]
    assert not hasattr(model, "predict_proba")
    assert_valid(model.set_params(probability=True).fit(X, y).predict_proba(X), len(y), 3)


@pytest.mark.parametrize("sizes", [(30, 25), (30, 25, 20, 15)])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, decision_function_shape="ovo"),
        make_pipeline(StandardScaler(), NuSVC(probability=True)),
        SVCCV([1], [0.1], 2, probability=True),
    ],
)
def test_a_file_keeps_the_probabilities(model, sizes, tmp_path):
    X, y = rows_of(*sizes)
    save_model(model.fit(X, y), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.predict_proba(X) == close(model.predict_proba(X), 1e-10)
    assert loaded.decision_function(X) == close(model.decision_function(X), 1e-10)
    assert np.array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="a curve for each score"):
        Calibrated(loaded.members, (Calibration(PAIRWISE, [(-1.0, 0.0)] * 3),))


def test_libsvms_format_does_not_drop_the_probabilities_in_silence(tmp_path):
    model = SVC(probability=True).fit(X, LABELS.searchsorted(y))
    with pytest.raises(sc.UnsupportedError, match="save_model"):
        write_libsvm_model(model, tmp_path / "model")
    write_libsvm_model(model.set_params(probability=False), tmp_path / "model")


def test_the_folds_do_not_repeat_the_warning_about_a_rounded_kernel():
    with pytest.warns(UserWarning, match="integer type") as caught:
        SVC(kernel="precomputed", probability=True).fit((20 * X @ X.T).astype(int), y)
    assert [warning.filename for warning in caught] == [__file__]
