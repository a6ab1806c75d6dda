"""Exported models are run in onnxruntime, and must predict as the estimators do."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import svm_cvx as sc
from svm_cvx.estimator import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from svm_cvx.io import to_onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it starts, so it precedes the import.
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.disable_telemetry_events()


def data(classes=3, rows=60, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return rng.normal(size=(rows, 4)) + np.eye(4)[y % 4], y


NEW_ROWS = data(rows=200, seed=1)[0]


def run(exported, X):
    """Return the outputs of onnxruntime by name."""
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options, providers=["CPUExecutionProvider"])
    if isinstance(X, pd.DataFrame):
        inputs = {}
        for each in session.get_inputs():
            column = X[[each.name]]
            inputs[each.name] = (column.fillna("") if each.type == "tensor(string)" else column).to_numpy()
    else:
        inputs = {"X": X.toarray() if sparse.issparse(X) else X}
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_same(model, X, tol=1e-10):
    """The exported model has just the outputs that the model has methods for, with the same values."""
    outputs = run(to_onnx(model, X[:1]), X)
    methods = {"scores": "decision_function", "probabilities": "predict_proba"}
    expected = {name: getattr(model, method)(X) for name, method in methods.items() if hasattr(model, method)}
    predicted = model.predict(X)
    if "prediction" in outputs:
        expected["prediction"] = predicted
    else:
        labels = outputs.pop("label").tolist()
        assert labels == predicted.tolist()
        assert type(labels[0]) is type(predicted.tolist()[0])
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        assert outputs[name].shape == values.shape
        np.testing.assert_allclose(outputs[name], values, rtol=tol, atol=tol)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="linear"),
        SVC(kernel="poly", coef0=1.0),
        SVC(break_ties=True),
        SVC(decision_function_shape="ovo"),
        SVC(kernel="linear", l1=2.0),
        SVC(probability=True),
        NuSVC(probability=True, decision_function_shape="ovo"),
        LinearSVC(intercept_scaling=3.0),
        LinearSVC(penalty="l1"),
        SVCCV(Cs=[1, 4], gammas=[0.1], cv=2, probability=True),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 4]}, cv=2),
    ],
    ids=str,
)
def test_classifiers(model, classes):
    assert_same(model.fit(*data(classes)), NEW_ROWS)


@pytest.mark.parametrize(
    "model",
    [
        SVR(),
        NuSVR(kernel="poly", degree=2),
        LinearSVR(),
        SVR(kernel="linear", constraints=lambda v: [v["w"] <= 0.1]),
        SVRCV(Cs=[1, 4], gammas=[0.1], cv=2),
        OneClassSVM(nu=0.3),
        make_pipeline(MinMaxScaler(), OneClassSVM(kernel="linear")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_regressions_and_one_class_models(model):
    X, y = data()
    # Some training rows lie exactly on a one-class model's boundary, and count as inside.
    assert_same(model.fit(X, y + X[:, 0]), np.vstack([X, NEW_ROWS]))


def test_a_regression_without_support_vectors():
    with pytest.warns(UserWarning, match="w = 0"):
        model = SVR(epsilon=100.0).fit(*data())
    assert_same(model, NEW_ROWS)


@pytest.mark.parametrize("labels", [[False, True], [-7, 2**40, 3], [1.0, 2.0], ["öl", "a b", ""]], ids=str)
def test_labels_keep_their_type(labels):
    X, y = data(len(labels))
    assert_same(SVC().fit(X, np.array(labels)[y]), NEW_ROWS)


@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), LinearSVC()], ids=str)
def test_sparse_rows(model):
    X, y = data()
    X = sparse.csr_matrix(X * (X > 0))
    assert_same(model.fit(X, y), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("model", [SVC(C=1e6), SVC(kernel="linear")], ids=str)
def test_rows_far_from_the_origin(model, dtype):
    X, y = data()
    model.fit((10 * X + 1e6).astype(dtype), y)
    assert_same(model, (10 * NEW_ROWS + 1e6).astype(dtype), tol=1e-8)


def test_one_scaled_feature_keeps_double_precision():
    X, y = data(2)
    assert_same(make_pipeline(StandardScaler(), SVC(kernel="linear")).fit(X[:, :1], y), NEW_ROWS[:, :1], tol=1e-13)


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), SVC(break_ties=True), SVC(kernel="linear", break_ties=True), LinearSVC()]
)
@pytest.mark.parametrize("classes", [2, 4])
def test_ties_break_alike(model, classes):
    """On a grid through a symmetric problem, many scores and votes tie up to round-off."""
    corners = 0.1 * np.array([[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0]])[:classes]
    grid = 0.1 * np.mgrid[-3:4, -3:4].reshape(2, -1).T
    assert_same(model.fit(corners, np.arange(classes)), grid)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_break_alike(break_ties):
    X, y = data(6)
    model = SVC(C=100, break_ties=break_ties).fit(X, y)
    votes = np.sort(model.decision_function(NEW_ROWS).round(), axis=1)
    assert (votes[:, -1] == votes[:, -2]).sum() >= 5
    assert_same(model, NEW_ROWS)


def test_a_far_row_keeps_the_sign_of_its_tiny_score():
    model = SVC(gamma=1.0, fit_intercept=False).fit([[-1.0], [1.0]], [0, 1])
    far = np.array([[-15.0], [0.0], [15.0]])
    assert run(to_onnx(model, far), far)["label"].tolist() == model.predict(far).tolist() == [0, 1, 1]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(SVC(), ensemble=False, cv=2),
        CalibratedClassifierCV(make_pipeline(StandardScaler(), PCA(2), SVC()), cv=2),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(LinearSVC(), method="isotonic", ensemble=False, cv=2)),
    ],
    ids=["sigmoid", "pipelines", "isotonic"],
)
def test_calibrations(model, classes):
    assert_same(model.fit(*data(classes)), NEW_ROWS)


@pytest.mark.skipif("temperature" not in CalibratedClassifierCV.__doc__, reason="scikit-learn 1.8 added the method")
@pytest.mark.parametrize("classes", [2, 3])
def test_temperature_scaling(classes):
    assert_same(CalibratedClassifierCV(SVC(), method="temperature", cv=2).fit(*data(classes)), NEW_ROWS)


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), StandardScaler(), PCA(3), MinMaxScaler()],
        [SelectKBest(k=3), PolynomialFeatures(3)],
        [Normalizer()],
    ],
    ids=str,
)
def test_transformers_of_skl2onnx(steps):
    model = make_pipeline(*steps, SVC()).fit(*data())
    assert_same(model, NEW_ROWS)
    assert_same(model, NEW_ROWS.astype(np.float32), tol=1e-5)


def table():
    X, y = data()
    columns = {
        "count": np.arange(60) % 7,
        "dose (mg)": np.where(X[:, 3] > 1, np.nan, X[:, 0]),
        "weight": X[:, 1],
        "smoker": X[:, 2] > 0,
        "town": np.array(["Oslo", "Rome", np.nan, "Bern", "Rome"], object)[np.arange(60) % 5],
        "ward": np.array(["a", "b"])[np.arange(60) % 2],
        "day": pd.date_range("2020-01-01", periods=60),
    }
    return pd.DataFrame(columns), y


NUMBERS = make_pipeline(SimpleImputer(), StandardScaler())
TEXT = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first"))


@pytest.mark.parametrize(
    "parts",
    [
        [(NUMBERS, ["count", "dose (mg)"]), (TEXT, ["town", "ward"]), ("passthrough", ["weight", "smoker"])],
        [(OneHotEncoder(), ["town", "count", "smoker"]), (NUMBERS, ["dose (mg)"])],
        [("passthrough", ["count"]), (make_pipeline(NUMBERS, PCA(1)), [1, 2]), (OrdinalEncoder(), ["ward"])],
        [(make_pipeline(SimpleImputer(strategy="most_frequent"), OrdinalEncoder()), ["town", "ward"]), (NUMBERS, [1])],
    ],
    ids=["imputed", "missing as a category", "converted by skl2onnx", "imputed for skl2onnx"],
)
def test_column_transformers(parts):
    X, y = table()
    model = make_pipeline(make_column_transformer(*parts), SVC()).fit(X, y)
    assert_same(model, X)
    assert_same(model, X[X.columns[::-1]])
    assert "day" not in [each.name for each in to_onnx(model, X).graph.input]


def test_an_unseen_category_counts_as_none():
    X = pd.DataFrame({"town": ["Oslo", "Rome", "Rome", "Bern"]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), SVC()).fit(X, [0, 1, 1, 0])
    assert_same(model, pd.DataFrame({"town": ["Paris", "Rome", "Oslo"]}))


def test_a_frame_gives_an_input_for_each_column():
    X, y = table()
    X = X[["count", "weight", "smoker"]].rename(columns={"weight": "weight (kg)"})
    model = SVC().fit(X, y)
    assert [each.name for each in to_onnx(model, X).graph.input] == ["count", "weight (kg)", "smoker"]
    assert_same(model, X)


def test_a_column_with_the_name_of_an_output():
    X = pd.DataFrame({"label": [0.0, 2.0], "features": [1.0, 0.0]})
    exported = to_onnx(SVC().fit(X, [3, 4]), X)
    assert run(exported, X.rename(columns={"label": "label_input"}))["label"].tolist() == [3, 4]


def test_the_model_is_not_changed():
    model = make_pipeline(StandardScaler(), PCA(2), SVC(probability=True)).fit(*data())
    before = pickle.dumps(model)
    to_onnx(model, NEW_ROWS)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (SVC(kernel=lambda A, B: A @ B.T), sc.UnsupportedError, "a kernel that is a function"),
        (svm.SVC(), sc.InputError, "Give a fitted estimator of svm_cvx.estimator"),
        (GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False), sc.InputError, "refit=True"),
        (make_pipeline(FunctionTransformer(np.tanh), SVC()), sc.UnsupportedError, "skl2onnx cannot convert"),
        (make_pipeline(SimpleImputer(add_indicator=True), SVC()), sc.UnsupportedError, "without add_indicator"),
    ],
)
def test_what_cannot_be_exported(model, error, message):
    X, y = data()
    with pytest.raises(error, match=message):
        to_onnx(model.fit(X, y), X)


def test_missing_text_is_refused_where_skl2onnx_would_misread_it():
    X, y = table()
    encoder = make_column_transformer((OrdinalEncoder(encoded_missing_value=9), ["town"]), ("passthrough", ["weight"]))
    with pytest.raises(sc.UnsupportedError, match="Put a SimpleImputer before it"):
        to_onnx(make_pipeline(encoder, SVC()).fit(X, y), X)


def test_a_precomputed_kernel_is_refused():
    X, y = data()
    with pytest.raises(sc.UnsupportedError, match="precomputed"):
        to_onnx(SVC(kernel="precomputed").fit(X @ X.T, y), X @ X.T)


@pytest.mark.parametrize("model", [SVC(), SVCCV(), make_pipeline(PCA(), SVR()), CalibratedClassifierCV(SVC())])
def test_an_unfitted_model_is_refused(model):
    with pytest.raises(sc.InputError, match="is not fitted"):
        to_onnx(model, NEW_ROWS)


def test_rows_must_match_the_model():
    X, y = table()
    model = SVC().fit(X[["count", "weight"]], y)
    for rows, message in [
        (NEW_ROWS, r"must be \(rows, 2\)"),
        ([1.0, 2.0], r"must be \(rows, 2\)"),
        (X[["count"]], r"lacks the columns \['weight'\]"),
        (X.assign(weight="heavy"), "reads column 'weight' as numbers"),
    ]:
        with pytest.raises(sc.InputError, match=message):
            to_onnx(model, rows)


def test_the_extra_is_named_if_it_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(sc.UnsupportedError, match="the extra 'onnx'"):
        to_onnx(SVC(), NEW_ROWS)


def test_importing_io_loads_no_onnx():
    code = "import sys, svm_cvx.io; assert not {'onnx', 'skl2onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
