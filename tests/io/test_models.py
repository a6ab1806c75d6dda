import io
import json
import os
import pickle
import re
import stat
import sys
import zipfile
from contextlib import suppress
from functools import reduce
from operator import getitem, setitem

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import svm_cvx as sc
from svm_cvx.estimator import SVC
from svm_cvx.io import load_model, read_dataset, read_libsvm_model, save_model, write_libsvm_model
from tests.helpers import FIXTURES, blobs, close

X, y = blobs(60, 3)
X[50:] = X[:10]
FOUR = np.array([7, 2, 5, -1])[np.arange(60) % 4]
TARGETS = X @ [3, 0, -1] + y
NEW = blobs(300, 3, seed=1)[0]
MODELS = {
    "linear": lambda: sc.soft_margin_primal(X, y).solve(),
    "sparse rbf": lambda: sc.soft_margin_dual(sparse.csr_array(X), y > 0, kernel=sc.RBF(0.5)).solve(),
    "scaled poly": lambda: make_pipeline(StandardScaler(), SVC(kernel="poly")).fit(X + 1, np.where(y > 0, "é", "=a")),
    "four classes": lambda: SVC().fit(X, FOUR),
    "nu-svc": lambda: sc.nu_svc(X, y, kernel=sc.RBF(0.5)).solve(),
    "l1": lambda: sc.soft_margin_primal(X, y, l1=5, l2=0).solve(),
    "svr": lambda: sc.svr(X, TARGETS).solve(),
    "nu-svr": lambda: sc.nu_svr(sparse.csr_array(X), TARGETS, kernel=sc.RBF(0.5)).solve(),
    "quantile": lambda: sc.quantile_regression(X, TARGETS, kernel=sc.Polynomial(2, 1, 1)).solve(),
    "one-class": lambda: sc.one_class(X + 2, nu=0.2).solve(),
    "rbf ball": lambda: sc.svdd(X, nu=0.2, kernel=sc.RBF(0.5)).solve(),
    "ball": lambda: sc.svdd(X, nu=0.2).solve(),
    "poly ball": lambda: sc.svdd(X, nu=0.2, kernel=sc.Polynomial(2, 1, 1)).solve(),
    "hard": lambda: SVC(C=np.inf, gamma=5).fit(X, y),
}

LIBSVM = (
    "svm_type c_svc\nkernel_type rbf\ngamma 0.5\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 2\nnr_sv 1 1\nSV\n"
    "1 1:1 2:1 \n-1 1:-1 2:1 \n"
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's permissions, links and pipes")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("name", MODELS)
def test_saved_models_predict_as_before(name, path):
    model = MODELS[name]()
    save_model(model, path)
    loaded = load_model(path)
    assert loaded.decision_function(NEW) == close(model.decision_function(NEW), 1e-12)
    assert loaded.predict(NEW).tolist() == model.predict(NEW).tolist()
    assert all(report.ok for report in loaded.reports)


def test_the_certificate_and_column_names_are_kept(path):
    frame = pd.DataFrame(X, columns=list("abc"))
    solution = sc.soft_margin_primal(frame, y).solve()
    save_model(solution, path)
    assert load_model(path).reports == (solution.report,)
    assert load_model(path).decision_function(frame[list("cab")]) == close(solution.decision_function(X))


def test_version_1_files_still_load():
    linear = load_model(FIXTURES / "linear_v1.npz")  # x = 0 against x = 2, standardised, hard margin
    assert linear.decision_function([[0], [5]]) == close([-1, 4])
    assert (linear.predict([[0]]).tolist(), linear.feature_names, linear.reports[0].ok) == (
        ["no"],
        ("dose",),
        True,
    )
    rbf = load_model(FIXTURES / "rbf_v1.npz")  # x = 0 against x = 1, sparse, gamma = 1, hard margin
    assert rbf.decision_function([[2]]) == close([(np.exp(-1) - np.exp(-4)) / (1 - np.exp(-1))])


@pytest.mark.parametrize("version", [2, 3])
def test_a_format_that_was_never_released_is_refused(version, path):
    path.write_bytes((FIXTURES / "linear_v1.npz").read_bytes())
    rewrite(path, lambda header, arrays: header.update(version=version))
    with pytest.raises(sc.InputError, match=f"version {version}, which no release wrote"):
        load_model(path)


def test_damage_is_refused_or_harmless(path):
    whole = (FIXTURES / "linear_v1.npz").read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 0x55]) + whole[k + 1 :] for k in range(0, len(whole), 3)]
    for content in [b"", b"text", whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            scores = load_model(path).decision_function([[5]])
        except sc.InputError:
            continue
        assert content in flipped
        assert scores == close([4])


@pytest.mark.parametrize("version", [4, 5])
def test_no_wrong_length_in_the_directory_hides_an_array(version, path):
    save_model(MODELS["scaled poly"](), path)
    rewrite(path, lambda header, arrays: header.update(version=version))
    whole = path.read_bytes()
    entries = [match.start() for match in re.finditer(b"PK\x01\x02", whole)]
    for place in (entry + offset for entry in entries[:-1] for offset in (28, 30, 32, 33)):
        for bit in (1, 64):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            with pytest.raises(sc.InputError, match="damaged"):
                load_model(path)


def rewrite(path, change):
    """Save the model again, after `change(header, arrays)`."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def test_the_header_lists_the_arrays(path):
    save_model(MODELS["scaled poly"](), path)
    rewrite(path, lambda header, arrays: [arrays.pop("mean"), arrays.pop("scale")])
    with pytest.raises(sc.InputError, match=r"damaged.*'mean', 'scale'"):
        load_model(path)


def places_in(entry, place=()):
    """The keys that lead to each part of a header; of a list, to its first item."""
    parts = entry.items() if isinstance(entry, dict) else enumerate(entry[:1]) if isinstance(entry, list) else ()
    for key, part in parts:
        yield (*place, key)
        yield from places_in(part, (*place, key))


@pytest.mark.filterwarnings("ignore:.*training never saw")
@pytest.mark.parametrize("wrong", [None, "text", -1, [], [[]], {}], ids=repr)
def test_a_wrong_entry_in_the_header_is_refused_or_harmless(wrong, path):
    rows = pd.DataFrame({"size": X[:, 0], "kind": np.resize(["a", "b"], 60)})
    front = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(handle_unknown="ignore"), ["kind"]))
    save_model(CalibratedClassifierCV(make_pipeline(front, SVC()), ensemble=False).fit(rows, y), path)
    whole, places = path.read_bytes(), []
    rewrite(path, lambda header, _: places.extend(places_in(header)))
    assert ("members", 0, "layout") in places
    for *keys, last in places:
        path.write_bytes(whole)
        rewrite(path, lambda header, _, keys=keys, last=last: setitem(reduce(getitem, keys, header), last, wrong))
        with suppress(sc.InputError):
            model = load_model(path)
            assert all(map(str, model.reports))
            assert len(model.predict(rows.set_axis(model.feature_names or rows.columns, axis=1))) == len(rows)


@pytest.mark.parametrize("name", ["rbf_v1.npz", "calibrated_v4.npz"])
@pytest.mark.parametrize("wrong", [None, "text", -1, [], [[]], {}], ids=repr)
def test_a_wrong_entry_in_an_old_header_gets_no_traceback(name, wrong, path):
    whole = (FIXTURES / name).read_bytes()
    places = []
    path.write_bytes(whole)
    rewrite(path, lambda header, _: places.extend(places_in(header)))
    for *keys, last in places:
        path.write_bytes(whole)
        rewrite(path, lambda header, _, keys=keys, last=last: setitem(reduce(getitem, keys, header), last, wrong))
        with suppress(sc.InputError):
            load_model(path)


def test_a_saved_model_keeps_its_shape_of_scores(path):
    model = SVC(decision_function_shape="ovo").fit(X, FOUR)
    save_model(model, path)
    assert load_model(path).decision_function(NEW).shape == (300, 6)
    assert np.array_equal(load_model(path).decision_function(NEW), model.decision_function(NEW))
    assert np.array_equal(load_model(path).predict(NEW), model.predict(NEW))


def test_a_saved_encoder_still_refuses_an_unseen_category(path):
    save_model(make_pipeline(OneHotEncoder(), SVC()).fit([["a"], ["b"]], [0, 1]), path)
    assert load_model(path).predict([["b"]]) == 1
    with pytest.raises(sc.InputError, match="'c', which training never saw"):
        load_model(path).predict([["c"]])


def test_a_newer_format_is_refused(path):
    with path.open("wb") as file:
        np.savez(
            file,
            header=np.frombuffer(json.dumps({"format": "svm-cvx model", "version": 6}).encode(), np.uint8),
        )
    with pytest.raises(sc.InputError, match=r"version 6.*upgrade"):
        load_model(path)


def test_a_claim_of_a_huge_array_is_refused(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights_0.npy", header.getvalue())
    with pytest.raises(sc.InputError, match=r"800\.0 GB.*limit"):
        load_model(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(sc.InputError, match="No space"):
        save_model(MODELS["linear"](), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def libsvm_predictions(svmutil, path):
    labels, _, scores = svmutil.svm_predict([], NEW.tolist(), svmutil.svm_load_model(str(path)), "-q")
    return np.array(labels), np.array(scores)


@pytest.mark.parametrize("labels", [y, FOUR], ids=["two", "four"])
@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="poly", coef0=1), make_pipeline(StandardScaler(), SVC(kernel="linear"))]
)
def test_libsvm_reads_our_models(model, labels, path, svmutil):
    write_libsvm_model(model.fit(X, labels), path)
    predicted, scores = libsvm_predictions(svmutil, path)
    ours = model.decision_function(NEW)
    if ours.ndim == 1:
        assert scores[:, 0] == close(ours, 1e-12)
    assert np.array_equal(predicted, model.predict(NEW))


@pytest.mark.parametrize(
    ("name", "svm_type"),
    {
        "nu-svc": "nu_svc",
        "l1": "c_svc",
        "svr": "epsilon_svr",
        "nu-svr": "nu_svr",
        "quantile": "epsilon_svr",
        "one-class": "one_class",
        "rbf ball": "one_class",
    }.items(),
)
def test_libsvm_reads_the_family(name, svm_type, path, svmutil):
    write_libsvm_model(solution := MODELS[name](), path)
    predicted, scores = libsvm_predictions(svmutil, path)
    assert path.read_text().startswith(f"svm_type {svm_type}\n")
    assert scores[:, 0] == close(solution.decision_function(NEW), 1e-12)
    assert predicted == close(solution.predict(NEW), 1e-12)


def test_libsvm_has_no_ball(path):
    with pytest.raises(sc.UnsupportedError, match="no ball"):
        write_libsvm_model(MODELS["ball"](), path)


@pytest.mark.parametrize("kernel", [0, 1, 2])
@pytest.mark.parametrize("options", ["-s 1", "-s 2", "-s 2 -b 1", "-s 3 -b 1", "-s 3 -p 100", "-s 4"])
def test_we_read_libsvms_other_types(options, kernel, path, svmutil):
    labels = y if options == "-s 1" else TARGETS
    svmutil.svm_save_model(str(path), svmutil.svm_train(labels.tolist(), (X + 1).tolist(), f"{options} -t {kernel} -q"))
    predicted, _ = libsvm_predictions(svmutil, path)
    save_model(read_libsvm_model(path), path)
    assert load_model(path).predict(NEW) == close(predicted, 1e-12)


def test_a_one_class_score_of_zero_is_outside_for_libsvm(path):
    path.write_text("svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 2\nSV\n1 1:1 \n")
    assert read_libsvm_model(path).predict([[1], [2], [3]]).tolist() == [-1, -1, 1]


@pytest.mark.parametrize("labels", [y, (y > 0) * 1, FOUR], ids=["signs", "zero first", "four"])
@pytest.mark.parametrize("options", ["-t 0", "-t 1 -r 1", "-t 2 -b 1"])
def test_we_read_libsvms_models(options, labels, path, svmutil):
    svmutil.svm_save_model(str(path), svmutil.svm_train(labels.tolist(), X[:, :2].tolist(), options + " -q"))
    predicted, _ = libsvm_predictions(svmutil, path)
    assert np.array_equal(read_libsvm_model(path).predict(NEW), predicted)  # with a feature that training lacked
    path.write_text(path.read_text()[:-40])
    with pytest.raises(sc.InputError, match="damaged"):
        read_libsvm_model(path)


@pytest.mark.parametrize(
    ("write", "model"),
    [
        (write_libsvm_model, lambda: SVC().fit(X, y.astype(str))),
        (write_libsvm_model, lambda: make_pipeline(StandardScaler(), SVC()).fit(X, y)),
        (save_model, lambda: SVC(kernel=lambda A, B: A @ B.T).fit(X, y)),
    ],
)
def test_what_a_format_cannot_hold_is_refused(write, model, path):
    with pytest.raises(sc.UnsupportedError):
        write(model(), path)
    assert not path.exists()


@posix_only
@pytest.mark.parametrize("write", [save_model, write_libsvm_model])
def test_saving_keeps_permissions_and_symbolic_links(write, path):
    path.write_text("old")
    path.chmod(0o600)
    (other := path.with_name("link")).symlink_to(path)
    write(MODELS["linear"](), other)
    assert other.samefile(path)
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix_only
def test_a_model_can_go_down_a_pipe(path):
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_libsvm_model(MODELS["linear"](), path)
        assert pipe.read().startswith(b"svm_type")
    assert path.is_fifo()


@posix_only
@pytest.mark.parametrize("write", [save_model, write_libsvm_model])
def test_a_full_disk_leaves_a_linked_file_whole(write, path):
    import resource

    model, limits = MODELS["four classes"](), resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_text("old")
    (other := path.with_name("link")).hardlink_to(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(sc.InputError, match="cannot be written"):
            write(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old", "old"]
    write(model, path)
    assert other.read_bytes() == b"old" != path.read_bytes()


def test_a_file_in_a_read_only_folder_stays(path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr(os, "access", lambda file, mode: file != path.parent)
    with pytest.raises(sc.InputError, match=r"its folder.*is read-only"):
        save_model(MODELS["linear"](), path)
    assert path.read_text() == "old"


def test_a_read_only_file_stays(path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr(os, "access", lambda file, mode: file != path)  # to root, no mode is read-only
    with pytest.raises(sc.InputError, match="read-only"):
        save_model(MODELS["linear"](), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: svm.SVC().fit(X, y), "scikit-learn's SVC"),
        (lambda: make_pipeline(StandardScaler(), svm.SVC()).fit(X, y), "scikit-learn's SVC"),
        (lambda: make_pipeline(StandardScaler(), SVC()), "not fitted"),
        (lambda: TunedThresholdClassifierCV(SVC(), cv=2).fit(*blobs(30, 3)), "holds no threshold"),
        (lambda: make_pipeline(Normalizer(), SVC()).fit(X, y), "Normalizer.*skops"),
        (lambda: sc.soft_margin_primal(X, y), "solve"),
    ],
)
def test_what_is_no_model_is_named(model, message, path):
    with pytest.raises(sc.InputError, match=message):
        save_model(model(), path)


@pytest.mark.parametrize("load", [load_model, read_libsvm_model])
@pytest.mark.parametrize(
    ("content", "message"), [(b"solver_type L2R_LR\nnr_class 2\n", "LIBLINEAR"), (pickle.dumps([]), "pickle")]
)
def test_other_programs_models_are_named(load, content, message, path):
    path.write_bytes(content)
    with pytest.raises(sc.InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rho", "scale 2\nrho", "line 6 has the unknown entry 'scale'"),
        ("rho", "gamma 2\nrho", "repeated"),
        ("gamma 0.5", "gamma 0.5 2", "line 3"),
        ("gamma 0.5", "gamma 0_5", "line 3"),
        ("gamma 0.5\n", "", "no entry 'gamma'"),
        ("nr_class 2", "nr_class 3", "line 6"),
        ("\n1 1:1 2:1", "\n1 1:1 # 2:1", "line 10"),
    ],
)
def test_what_libsvm_would_read_otherwise_is_refused(old, new, message, path):
    path.write_text(LIBSVM.replace(old, new))
    with pytest.raises(sc.InputError, match=message):
        read_libsvm_model(path)


def test_a_libsvm_model_that_is_cut_anywhere_is_refused(path):
    for length in range(len(LIBSVM)):
        path.write_text(LIBSVM[:length])
        with pytest.raises(sc.InputError):
            read_libsvm_model(path)


@pytest.mark.parametrize("labels", ["1 2", "2 1"])
def test_a_score_of_zero_goes_as_in_libsvm(labels, path, svmutil):
    path.write_text(LIBSVM.replace("label 1 2", f"label {labels}"))
    expected = svmutil.svm_predict([], [[0, 1]], svmutil.svm_load_model(str(path)), "-q")[0]
    assert read_libsvm_model(path).predict([[0, 1]]).tolist() == expected
    write_libsvm_model(read_libsvm_model(path), path)
    assert read_libsvm_model(path).predict([[0, 1]]).tolist() == expected


@pytest.mark.parametrize("kernel", [0, 1, 2])
@pytest.mark.parametrize("in_model", [0, 1])
@pytest.mark.parametrize("in_data", [0, 1])
def test_an_index_means_itself(kernel, in_model, in_data, path, svmutil):
    training, new = ([dict(enumerate(row, k)) for row in A.tolist()] for A, k in ((X, in_model), (NEW, in_data)))
    svmutil.svm_save_model(str(path), svmutil.svm_train(y.tolist(), training, f"-q -t {kernel}"))
    labels, _, scores = svmutil.svm_predict([], new, svmutil.svm_load_model(str(path)), "-q")
    data, model = path.with_name("data"), read_libsvm_model(path)
    data.write_text("".join(f"0 {' '.join(f'{k}:{v}' for k, v in row.items())}\n" for row in new))
    rows = read_dataset(data, model=model)[0]
    assert model.predict(rows).tolist() == labels
    assert model.decision_function(rows) == close(np.ravel(scores), 1e-12)


def test_libsvm_models_are_written_with_numpy_2_0_0s_inverse(path, monkeypatch):
    def with_a_column(values, **options):
        found = unique(values, **options)
        is_affected = options.get("axis") == 0 and options.get("return_inverse")
        return (*found[:-1], found[-1].reshape(-1, 1)) if is_affected else found

    model, unique = MODELS["four classes"](), np.unique
    write_libsvm_model(model, path)
    expected = path.read_text()
    monkeypatch.setattr(np, "unique", with_a_column)
    write_libsvm_model(model, path)
    assert path.read_text() == expected
