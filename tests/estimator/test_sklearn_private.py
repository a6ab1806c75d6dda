"""scikit-learn's private names still mean what the package takes them to mean."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from packaging.version import Version
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import get_scorer, make_scorer

from svm_cvx.estimator.sklearn_private import calibrated_members, fit_sigmoid, metric_takes_weights, take_rows
from tests.helpers import blobs, close

X, y = blobs(60, 3)


@pytest.mark.parametrize("kind", [np.array, list, pd.DataFrame, sparse.csr_array])
def test_rows_are_taken_in_their_own_container(kind):
    rows = kind(X)
    taken = take_rows(rows, np.array([4, 1]))
    assert type(taken) is type(rows)
    assert np.array_equal(taken.toarray() if sparse.issparse(taken) else taken, X[[4, 1]])


def test_a_scorer_tells_whether_its_metric_takes_weights():
    assert metric_takes_weights(get_scorer("accuracy")) is True
    assert metric_takes_weights(make_scorer(lambda truth, predicted: 0.0)) is False
    assert metric_takes_weights(lambda estimator, X, y: 0.0) is None


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_the_curves_of_a_calibration_give_its_probabilities(method):
    if method == "temperature" and Version(sklearn.__version__) < Version("1.8"):
        pytest.skip("temperature scaling came with scikit-learn 1.8")
    fitted = CalibratedClassifierCV(RidgeClassifier(), method=method, ensemble=False).fit(X, y)
    [(classifier, calibration)] = calibrated_members(fitted)
    assert calibration.probabilities(classifier.decision_function(X)) == close(fitted.predict_proba(X), 1e-12)


def test_a_sigmoid_is_the_one_that_a_calibration_fits():
    weights = 1.0 + np.arange(len(y)) % 3
    classifier = RidgeClassifier().fit(X, y)
    fitted = CalibratedClassifierCV(FrozenEstimator(classifier))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a frozen classifier takes no weights, and scikit-learn may say so
        fitted.fit(X, y, weights)
    scores = classifier.decision_function(X)
    A, B = fit_sigmoid(scores, y == y.max(), weights)
    assert expit(-(A * scores + B)) == close(fitted.predict_proba(X)[:, 1], 1e-6)
