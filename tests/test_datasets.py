import gzip

import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.io import read_dataset

CLEAN = "a,b,kind\n1.5,2,no\n-3,0.25,yes\n4,5,no\n6,7,yes\n"
ROWS, LABELS = [[1.5, 2], [-3, 0.25], [4, 5], [6, 7]], ["no", "yes", "no", "yes"]


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_dataset(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ",,"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.partition("\n")[2],
        "Trial results\n\n" + CLEAN,
        "Trial results,,\n" + CLEAN,
        CLEAN.replace("a,b", "2024,2025"),
    ],
)
def test_tables_as_people_save_them(read, text):
    X, y = read(text)
    assert (np.asarray(X).tolist(), y.tolist()) == (ROWS, LABELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", ""), r"line 3, column 2 \('b'\): the value is missing"),
        (CLEAN.replace("0.25", "NA"), "line 3, column 2.*missing"),
        (CLEAN.replace("5,no", "5,"), "line 4, column 3.*label is missing"),
        (CLEAN.replace("0.25", "3 kg"), "line 3, column 2.*'3 kg' is not a plain number"),
        (CLEAN.replace("4,5", "4,5,9"), "line 4 has 4 cells"),
        (CLEAN.replace("4,5", '"4,000",5'), "line 4, column 1.*decimal mark"),
        ("a;kind\n1,250;no\n2;yes\n", "thousands"),
        ("?,2,no\n" + CLEAN.partition("\n")[2], "line 1, column 1.*missing"),
        ("1.5x,2,no\n" + CLEAN.partition("\n")[2], "line 1, column 1"),
        (CLEAN.replace("a,b", ",b"), "--drop 1"),
        (CLEAN.replace("a,b", "b,b"), "no name of its own"),
        (CLEAN.replace("no", "né").encode("cp1252"), "--encoding"),
        ("", "no rows"),
    ],
)
def test_faulty_tables_name_the_cause_and_place(read, text, message):
    with pytest.raises(sc.InputError, match=message):
        read(text)


def test_options_settle_what_is_unclear(read):
    X, y = read(
        "id;kind;a\nx1;007;1,250\nx2;008;2\n".encode("utf-16"),
        label="kind",
        drop=[1],
        decimal=",",
        encoding="utf-16",
    )
    assert (X.to_dict("list"), y.tolist()) == ({"a": [1.25, 2]}, ["007", "008"])


def test_arff(read):
    X, y = read("% note\n@relation r\n@attribute a real\n@attribute c {u,v}\n@data\n0.1,u\n2,v\n", "d.arff")
    assert (X["a"].tolist(), y.tolist()) == ([0.1, 2], ["u", "v"])


@pytest.mark.parametrize(("name", "pack"), [("data", bytes), ("data.svm.gz", gzip.compress)])
def test_libsvm_text_with_comments_qid_crlf_and_empty_rows(read, name, pack):
    X, y = read(pack("\ufeff# made by hand\r\n+1 qid:3 1:5 3:7 # why\r\n-1\r\n\r\n".encode()), name)
    assert (X.toarray().tolist(), y.tolist()) == ([[5, 0, 7], [0, 0, 0]], [1, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1:2\n-1 2:x\n1 1:3\n", "line 2"),
        ("1 1:1\n1 2:1 1:1\n", "line 2"),
        ("1 3000000000:1\n", "GB.*limit"),
        (CLEAN, "--format csv"),
    ],
)
def test_faulty_libsvm_text(read, text, message):
    with pytest.raises(sc.InputError, match=message):
        read(text, "data.svm")


def test_arrays(tmp_path):
    np.savez(tmp_path / "d.npz", X=ROWS, y=LABELS)
    assert read_dataset(tmp_path / "d.npz")[1].tolist() == LABELS
    np.save(tmp_path / "d.npy", np.column_stack([ROWS, [0, 1, 0, 1]]))
    X, y = read_dataset(tmp_path / "d.npy")
    assert isinstance(X, np.memmap)
    assert (X.tolist(), y.tolist()) == (ROWS, [0, 1, 0, 1])
