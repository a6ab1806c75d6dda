import bz2
import gzip
import io
import lzma
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx.io import read_dataset

CLEAN = "a,b,kind\n1.5,2,no\n-3,0.25,yes\n4,5,no\n6,7,yes\n"
ROWS, LABELS = [[1.5, 2], [-3, 0.25], [4, 5], [6, 7]], ["no", "yes", "no", "yes"]
ARFF = "@relation r\n@attribute a real\n@attribute 'b 2' numeric\n@attribute c {no,'very ill',sí}\n@data\n"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, CLEAN)
    return file.getvalue()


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
        "Trial results,,\n" + CLEAN.partition("\n")[2],
        CLEAN.replace("-", "−"),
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
        ("sex,kind\nFemale,no\nMale,yes\n", "line 2, column 1.*'Female' is text.*Encode each category"),
        (CLEAN.replace("kind\n", "kind\nmm,kg,\n"), "line 2, column 1.*holds units"),
        (CLEAN.replace("1.5", "2024-03-01"), "is a date"),
        (CLEAN.replace("1.5", "-inf"), "is infinite"),
        (CLEAN.replace("1.5", "#DIV/0!"), "spreadsheet's error"),
        (CLEAN.replace("5,no", '5,"no'), "line 4 opens a quote"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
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
        ("1 0.5 2\n", "--format csv"),
        ("1 1:1\n1,3 1:2\n", "line 2.*several labels"),
        ("yes 1:2\n", "label is not a number"),
        ("1:2 3:4\n", "no label"),
        ("1 cost:2 1:2\n", "row weight"),
        ("1 1:0,5\n", "decimal points"),
        (ARFF, "--format arff"),
        ("svm_type c_svc\n", "a LIBSVM model"),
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


@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("label", ["b; c", "b\tc"])
def test_another_separator_inside_a_cell(read, label, quote):
    X, y = read(CLEAN.replace("yes", quote + label + quote))
    assert (X.to_numpy().tolist(), y.tolist()) == (ROWS, ["no", label] * 2)


@pytest.mark.parametrize("top", ["0,1,2", "1,2,3", "2023,2024,2025", "400.5,402,404.5", "0,1,kind", "7,7.0,kind"])
def test_a_header_of_numbers_is_a_question_that_header_settles(read, top):
    text = top + "\n1.5,2,0\n-3,0.25,1\n4,5,2\n6,7,1\n"
    with pytest.raises(sc.InputError, match=r"line 1.*--header or --no-header"):
        read(text)
    X, y = read(text, header=True)
    assert (X.to_numpy().tolist(), y.tolist()) == (ROWS, [0, 1, 2, 1])
    assert len(read(text, header=False)[1]) == 5


def test_a_first_row_that_is_like_the_rest_is_data(read):
    assert len(read("0,1,no\n2,3,yes\n4,5,no\n")[1]) == 3
    with pytest.warns(UserWarning, match="read as data"):
        assert len(read("1,2\n3,4\n5,2\n")[1]) == 3


def test_header_takes_no_row_number(read):
    with pytest.raises(sc.InputError, match="True, False or None"):
        read(CLEAN, header=0)


@pytest.mark.parametrize(("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)])
def test_compressed_text_is_read_and_its_damage_found(read, suffix, pack):
    packed = pack(CLEAN.encode())
    assert read(packed, f"d.csv.{suffix}")[1].tolist() == read(CLEAN, f"d.csv.{suffix}")[1].tolist() == LABELS
    for broken in (packed[:-9], packed[:30] + bytes([packed[30] ^ 0x55]) + packed[31:]):
        with pytest.raises(sc.InputError, match="damaged"):
            read(broken, f"d.csv.{suffix}")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (zipped("xl/workbook.xml"), "d.xlsx", "Excel"),
        (zipped("d.csv"), "d.npz", "ZIP archive of other files"),
        (pickle.dumps(ROWS), "d.npy", "pickle"),
        (CLEAN, "d.npy", "not an .npy file"),
        ("", "d.npz", "empty"),
        (npz(X=ROWS, y=LABELS), "d.npy", ".npz files"),
        (npz(X=sparse.csr_array(ROWS), y=LABELS), "d.npz", "sparse"),
        (npz(X=ROWS, y=LABELS, sample_weight=[1, 2, 3, 4]), "d.npz", "weights are not read"),
        (ARFF + "1,2,no\n3,4,sí,{0.1}\n", "d.arff", "line 7 has the row weight 0.1"),
        (ARFF + "{0 1},{2}\n", "d.arff", "row weight 2"),
        (ARFF.replace("real", "real {3}") + "1,2,no\n", "d.arff", "line 2 gives 'a' the weight 3"),
        (ARFF + "1,2,no,4\n", "d.arff", "line 6 has 4 cells"),
        (ARFF + "1,2,yes\n", "d.arff", "line 6.*'yes', but is declared as one of"),
        (ARFF + "1,?,no\n", "d.arff", "line 6, column 2.*missing"),
        (ARFF + "1,2,'very ill\n", "d.arff", "quote"),
        (ARFF + "{0 1,3 1}\n", "d.arff", "indices below 3"),
        (ARFF.replace("real", "relational"), "d.arff", "relational"),
        (CLEAN, "d.arff", "line 1.*not ARFF"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_sound_file_is_refused_with_its_true_cause(read, content, name, message):
    with pytest.raises(sc.InputError, match=message) as refusal:
        read(content, name)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    "rows",
    [
        "0,2,no\n1.5,0,'very ill'\n3,4,sí\n",
        '0 2 no % why\n\n1.5, 0, "very\\ ill", {1}\n% note\n3\t4\tsí',
        "{1 2}\n{0 1.5,2 'very ill'}\n{0 3, 1 4, 2 sí},{1.0}\n",
    ],
)
def test_arff_as_weka_writes_it(read, rows):
    X, y = read(ARFF + rows, "d.arff")
    assert (X.to_dict("list"), y.tolist()) == ({"a": [0, 1.5, 3], "b 2": [2, 0, 4]}, ["no", "very ill", "sí"])


def test_arff_strings_and_dates_can_be_dropped(read):
    head = ARFF.replace("@data", "@ATTRIBUTE s STRING\n@attribute d date 'yyyy-MM-dd HH'\n@DATA")
    X, y = read(head + r"1,2,no,'it\'s {50%}, ok','2024-01-02 03'", "d.arff", drop=["s", "d"])
    assert (X.to_numpy().tolist(), y.tolist()) == ([[1, 2]], ["no"])


@pytest.mark.parametrize(
    "labels",
    [pd.Series(LABELS).to_numpy(), np.array(list(np.array(LABELS)), object), np.array(LABELS, "S")],
    ids=["pandas", "scalars", "bytes"],
)
def test_arrays_of_text_labels(read, tmp_path, labels):
    X, y = read(npz(X=np.asfortranarray(ROWS).astype(object), y=labels), "d.npz")
    assert (X.tolist(), y.tolist()) == (ROWS, LABELS)
    np.save(tmp_path / "X.npy", ROWS)
    np.save(tmp_path / "y.npy", labels)
    assert read_dataset(tmp_path / "X.npy", labels=tmp_path / "y.npy")[1].tolist() == LABELS


def test_an_array_of_objects_runs_no_code(read, tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(sc.InputError, match="Python objects"):
        read(npz(X=[[1]], y=np.array([Maker()])), "d.npz")
    assert not (tmp_path / "made").exists()


def test_arrays_that_are_cut_short_are_damaged(read):
    np.save(file := io.BytesIO(), ROWS)
    for name, whole in (("d.npy", file.getvalue()), ("d.npz", npz(X=ROWS, y=LABELS))):
        with pytest.raises(sc.InputError, match="damaged"):
            read(whole[:-30], name)


@pytest.mark.parametrize(
    ("content", "name", "options", "ignored"),
    [
        (CLEAN, "d.csv", {"index_base": 0}, "index_base"),
        (CLEAN, "d.csv", {"label": "kind", "drop": "kind"}, "--drop kind"),
        ("1 1:2\n", "d.svm", {"decimal": ","}, "--decimal"),
        (ARFF + "1,2,no", "d.arff", {"header": False}, "--no-header"),
        (npz(X=ROWS, y=LABELS), "d.npz", {"encoding": "utf-8"}, "--encoding"),
        (npz(X=ROWS, y=LABELS, X_test=ROWS), "d.npz", {}, "X_test"),
    ],
    ids=range(6),
)
def test_what_is_ignored_is_named(read, content, name, options, ignored):
    with pytest.warns(UserWarning, match=f"{ignored}.* is ignored"):
        read(content, name, **options)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("d.csv", "a,b,c\n", "0.25,12,no\n"),
        ("d.csv", "", "0.123456789012345," * 50 + "1\n"),
        ("d.svm", "", "1 " + " ".join(f"{k}:1" for k in range(1, 30)) + "\n"),
        ("d.arff", ARFF, "0.25,12,no\n"),
    ],
    ids=["narrow", "wide", "libsvm", "arff"],
)
def test_text_is_refused_if_it_would_take_more_than_the_limit(read, monkeypatch, name, head, line):
    # With long lines, so many that the buffers of unpacking, which differ between Pythons, do not count.
    packed = gzip.compress((head + line * max(200_000 // len(line), 2300)).encode())
    tracemalloc.start()
    try:
        read(packed, name)
        peak = tracemalloc.get_traced_memory()[1] - 2**20  # without the buffer for one block
    finally:
        tracemalloc.stop()
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", str(peak / 1e9))
    with pytest.raises(sc.InputError, match=r"memory.*\.npy"):
        read(packed, name)
