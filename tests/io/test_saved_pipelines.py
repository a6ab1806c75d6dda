"""Saving what scikit-learn wraps round an estimator. Its own outputs are the reference."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler

import svm_cvx as sc
from svm_cvx import estimator
from svm_cvx.estimator import SVC, SVCCV, SVR, LinearSVC, NuSVC
from svm_cvx.io import load_model, read_libsvm_model, save_model, write_libsvm_model
from tests.helpers import ESTIMATORS, FIXTURES, close, data_for, patients

X, y = data_for("SVC", classes=3)
TABLE = patients().drop(columns="outcome")
OUTCOME = patients().outcome
NUMBERS, TEXTS = ["age", "dose"], ["city", "smoker"]


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(fitted):
        save_model(fitted, tmp_path / "model")
        return load_model(tmp_path / "model")

    return reloaded


def assert_same(loaded, fitted, rows):
    outputs = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(fitted, name))
    assert getattr(loaded, outputs)(rows) == close(getattr(fitted, outputs)(rows), 1e-10)
    assert outputs == "predict" or loaded.predict(rows).tolist() == fitted.predict(rows).tolist()
    assert {report.ok for report in loaded.reports} == {True}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_each_estimator_is_saved_by_us_and_by_skops(name, reloaded):
    rows, targets = data_for(name, classes=3)
    fitted, new = getattr(estimator, name)().fit(rows, targets), rows + 0.5
    assert_same(reloaded(fitted), fitted, new)
    other = make_pipeline(PCA(2), getattr(estimator, name)()).fit(rows, targets)
    restored = skops.io.loads(skops.io.dumps(other), trusted=[f"svm_cvx.estimator.{name}"])
    assert restored.predict(new).tolist() == other.predict(new).tolist()
    assert restored[-1].reports_ == other[-1].reports_


@pytest.mark.parametrize(
    "steps",
    [
        [MinMaxScaler((-1, 2))],
        [MaxAbsScaler()],
        [RobustScaler(unit_variance=True)],
        [MinMaxScaler(), "passthrough", StandardScaler(with_std=False)],
    ],
    ids=str,
)
def test_scalers(steps, reloaded):
    fitted = make_pipeline(*steps, SVC(kernel="poly")).fit(X, y)
    assert_same(reloaded(fitted), fitted, 2 * X)


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("order", [1, -1])
def test_an_imputer_before_or_behind_a_scaler_and_with_an_empty_column(order, reloaded):
    rows = np.column_stack([np.full(60, np.nan), np.where(np.eye(60, 3), np.nan, X)])
    with np.errstate(invalid="ignore"):
        fitted = make_pipeline(*[SimpleImputer(strategy="median"), StandardScaler()][::order], SVR()).fit(rows, y)
    assert_same(reloaded(fitted), fitted, rows)


def test_sparse_rows_behind_a_scaler(reloaded):
    fitted = make_pipeline(MaxAbsScaler(), LinearSVC()).fit(sparse.csr_array(X), y)
    assert_same(reloaded(fitted), fitted, sparse.csr_array(X))


@pytest.mark.parametrize(
    "front",
    [
        make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
            (make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder()), ["city"]),
        ),
        make_column_transformer(
            (OneHotEncoder(drop="if_binary"), TEXTS), ("drop", ["id", "age"]), remainder="passthrough"
        ),
        make_pipeline(
            make_column_transformer(
                (OneHotEncoder(drop=["Rome, GA"], sparse_output=False), [3]),
                (SimpleImputer(), make_column_selector(dtype_include=float)),
            ).set_output(transform="pandas"),
            MinMaxScaler(),
        ),
    ],
)
def test_a_table_with_text_and_gaps(front, reloaded):
    fitted = make_pipeline(front, SVC()).fit(TABLE, OUTCOME)
    assert_same(loaded := reloaded(fitted), fitted, TABLE)
    assert loaded.predict(TABLE.iloc[:, :0:-1]).tolist() == fitted.predict(TABLE).tolist()


def test_version_4_files_still_load():
    front = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS), (OneHotEncoder(), ["smoker"])
    )
    saved = CalibratedClassifierCV(make_pipeline(front, LinearSVC()), cv=2).fit(TABLE, OUTCOME)
    loaded = load_model(FIXTURES / "calibrated_v4.npz")
    assert loaded.predict_proba(TABLE) == close(saved.predict_proba(TABLE), 1e-4)
    assert [report.ok for report in loaded.reports] == [True] * 6


def test_a_category_that_training_never_saw_is_reported(reloaded):
    fitted = make_pipeline(OneHotEncoder(handle_unknown="ignore"), SVC()).fit(TABLE[TEXTS], OUTCOME)
    new = pd.DataFrame({"city": ["Lima", "Oslo"], "smoker": True})
    with pytest.warns(UserWarning, match="'city' has 'Lima'.* 1 of 2 rows"):
        assert_same(reloaded(fitted), fitted, new)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.01, 5]}, cv=2),
        make_pipeline(MinMaxScaler(), RandomizedSearchCV(NuSVC(), {"nu": [0.3, 0.6]}, n_iter=2, cv=2)),
        make_pipeline(RobustScaler(), SVCCV(2, 2, 2)),
    ],
)
def test_a_search_is_saved_as_its_best_estimator(search, reloaded):
    assert_same(reloaded(search.fit(X, y)), search, X + 0.5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=3),
        make_pipeline(StandardScaler(), CalibratedClassifierCV(LinearSVC(), method="isotonic", ensemble=False, cv=3)),
        GridSearchCV(CalibratedClassifierCV(SVC(), cv=2), {"estimator__C": [1, 2]}, cv=2),
    ],
)
def test_calibration(model, classes, reloaded):
    rows, labels = data_for("SVC", classes=classes)
    assert_same(reloaded(model.fit(rows, labels)), model, rows + 0.5)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_frozen_estimator_with_a_temperature(classes, reloaded):
    pytest.importorskip("sklearn", minversion="1.8")
    rows, labels = data_for("SVC", classes=classes)
    fitted = CalibratedClassifierCV(FrozenEstimator(SVC().fit(rows, labels)), method="temperature").fit(
        rows + 1, labels
    )
    assert_same(reloaded(fitted), fitted, rows + 0.5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(PCA(2), SVC()), "PCA cannot be saved.*skops"),
        (make_pipeline(MinMaxScaler(clip=True), SVC()), "clip=True.*skops"),
        (make_pipeline(SimpleImputer(add_indicator=True), SVC()), "add_indicator"),
        (make_pipeline(OneHotEncoder(max_categories=3), SVC()), "max_categories"),
        (GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False), "refit=False"),
    ],
)
def test_what_a_model_cannot_hold_is_named(model, message, reloaded):
    with pytest.raises(sc.InputError, match=message):
        reloaded(model.fit(X, y))


@pytest.mark.parametrize(
    "model", [LinearSVC(), CalibratedClassifierCV(SVC(), cv=2), make_pipeline(SimpleImputer(), SVC(kernel="linear"))]
)
def test_libsvms_format_refuses_what_it_would_lose(model, tmp_path):
    with pytest.raises(sc.UnsupportedError, match="save_model"):
        write_libsvm_model(model.fit(X, y), tmp_path / "model")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_libsvms_format_takes_each_estimator(name, tmp_path):
    rows, targets = data_for(name)
    write_libsvm_model(fitted := getattr(estimator, name)().fit(rows, targets), tmp_path / "model")
    assert read_libsvm_model(tmp_path / "model").predict(rows + 0.5) == close(fitted.predict(rows + 0.5))


@pytest.mark.parametrize("chosen", [[0, 0], [-1], slice(1, 3), [True, False, True]], ids=repr)
def test_columns_may_be_chosen_in_any_of_scikit_learns_ways(chosen, tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    preprocessing = make_column_transformer((StandardScaler(), chosen), (MinMaxScaler(), []))
    pipeline = make_pipeline(preprocessing, SVC()).fit(rows, rows.sum(axis=1) > 0)
    save_model(pipeline, tmp_path / "model")
    assert load_model(tmp_path / "model").decision_function(rows) == close(pipeline.decision_function(rows), 1e-12)
