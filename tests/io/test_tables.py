"""Tables as Excel, R, pandas and Weka save them, and one answer for each of their rows."""

import csv
import io
import os
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import svm_cvx as sc
from svm_cvx.estimator import SVC
from svm_cvx.io import load_model, read_dataset, save_model
from tests.helpers import close, patients

TABLE = patients(30).drop(columns="id").replace("Rome, GA", "Rome").replace("low", "very low")
OPTIONS = "--one-hot --impute median --standardise"
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 2)), columns=["a", "b"])
NUMBERS["kind"] = np.where(NUMBERS.a > 0, "yes", "no")
WORDS = "red,small,yes\nblue,big,no\nred,big,yes\nblue,small,no\ngreen,small,no\nred,small,yes\n"

pytestmark = pytest.mark.usefixtures("run")  # for its empty folder


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def as_r(table, separator, corner=None):
    """Text is quoted and NA is bare. write.table has no `corner` above the row names."""

    def cell(value):
        return "NA" if pd.isna(value) else f'"{value}"' if isinstance(value, str) else str(value).upper()

    header = ([] if corner is None else [corner]) + list(table.columns)
    rows = [header, *([str(k + 5), *row] for k, row in enumerate(table.itertuples(index=False)))]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def as_weka_csv(table):
    cells = table.astype(object).fillna("?").map(lambda cell: f"'{cell}'" if " " in str(cell) else cell)
    return cells.to_csv(index=False)


def as_report(name):
    """A workbook with a title, an empty row and an empty column before the table, and a wrapped name."""
    table = TABLE.rename(columns={"age": "age\n(years)"})
    with pd.ExcelWriter(name) as writer:
        table.to_excel(writer, index=False, startrow=2, startcol=1)
        writer.sheets["Sheet1"]["B1"] = "Patients of 2024"


def zipped(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("t.csv", TABLE.to_csv(index=False))


FORMS = {
    "t.parquet": TABLE.to_parquet,
    "typed.parquet": TABLE.convert_dtypes().astype({"city": "category"}).to_parquet,
    "indexed.parquet": TABLE.set_axis(pd.Index(range(100, 130), name="id")).to_parquet,
    "t.xlsx": lambda name: TABLE.to_excel(name, index=False),
    "report.xlsx": as_report,
    "t.csv.zip": zipped,
    "excel.csv": lambda name: TABLE.to_csv(name, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "excel.txt": lambda name: TABLE.to_csv(name, index=False, sep="\t", lineterminator="\r\n"),
    "mac.csv": lambda name: write(name, "Patients\r\r" + TABLE.to_csv(index=False, lineterminator="\r")),
    "double_spaced.csv": lambda name: TABLE.to_csv(name, index=False, lineterminator="\r\r\n", quoting=csv.QUOTE_ALL),
    "quoted.csv": lambda name: TABLE.to_csv(name, index=False, quoting=csv.QUOTE_ALL),
    "r.txt": lambda name: write(name, as_r(TABLE, " ")),
    "r.tsv": lambda name: write(name, as_r(TABLE, "\t")),
    "weka.csv": lambda name: write(name, as_weka_csv(TABLE)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_files_model(run, name):
    TABLE.to_csv("clean.csv", index=False)
    FORMS[name](name)
    expected = run(f"train clean.csv {OPTIONS} -o clean --json")
    found = run(f"train {name} {OPTIONS} -o model --json")
    assert not run.messages
    assert (found["objective"], found["classes"]) == (close(expected["objective"]), expected["classes"])
    assert run(f"predict model {name}") == run("predict clean clean.csv")
    assert run(f"check model {name} --json")["status"] == "optimal"


@pytest.mark.parametrize(
    "text",
    [
        " 1.5  2   no\n-3    0.25 yes  \n\n4\t5 no\n",
        'a b kind\n1,5 2 no\n-3 0,25 "yes"\n4 5 no\n',
        "# a b kind\n1.5 2 no\n-3 0.25 yes\n4 5 no\n",
        "a b kind\n1 1.5 2 no\n2 -3 0.25 yes\n3 4 5 no\n",
        '1.5 2\t"no"\n-3 0.25\t"yes"\n4 5\t"no"\n',
    ],
)
def test_columns_separated_by_spaces(text):
    X, y = read_dataset(write("t.data", text))
    assert (np.asarray(X).tolist(), y.tolist()) == ([[1.5, 2], [-3, 0.25], [4, 5]], ["no", "yes", "no"])


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_list_of_numbers_in_one_cell(quote):
    rows = "".join(f"{k},{quote}3;4;5;6;7{quote},{k % 2}\n" for k in range(4))
    X, y = read_dataset(write("t.csv", "a,list,kind\n" + rows), drop="list")
    assert (X.a.tolist(), y.tolist()) == ([0, 1, 2, 3], [0, 1, 0, 1])


def test_a_txt_file_may_be_libsvm_text():
    assert read_dataset(write("t.txt", "+1 1:0.5 3:2\n-1 2:1\n"))[0].toarray().tolist() == [[0.5, 0, 2], [0, 1, 0]]


def test_a_header_that_only_lacks_a_name_is_not_taken_for_rs():
    with pytest.raises(sc.InputError, match="line 1 has 2 cells, but most rows have 3"):
        read_dataset(write("t.csv", "a,b\n7,2,no\n3,4,yes\n5,1,no\n"))


def test_an_index_that_has_lost_its_empty_name_is_noticed():
    NUMBERS.to_csv("bare.csv", header=False)
    NUMBERS.to_csv("t.csv", index_label="Unnamed: 0")
    for name in ("bare.csv", "t.csv"):
        with pytest.warns(UserWarning, match="only numbers the rows"):
            read_dataset(name)


def test_a_file_of_another_kind_is_named_before_any_option_is_blamed():
    NUMBERS.to_feather("t.feather")
    with pytest.raises(sc.InputError, match="it is a Feather file"):
        read_dataset("t.feather", label="kind")


def test_every_digit_is_read():
    X = np.random.default_rng(0).normal(size=(300, 3)) * 10.0 ** np.arange(-150, 150)[:, None]
    pd.DataFrame(X, columns=list("abc")).assign(kind=np.arange(300) % 2).to_csv("t.csv", index=False)
    assert np.array_equal(read_dataset("t.csv")[0], X)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_read_once():
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", "a,kind\n1,007\n,008\n"), daemon=True).start()
    with pytest.raises(sc.InputError, match="line 3, column 1"):
        read_dataset("pipe", format="csv")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("no,1", "line 504 has 2 cells"),
        ("no,1,2,3", "line 504 has 4 cells"),
        ("no,1,x", "line 504, column 3.*'x'"),
        ("no,NA,2", r"line 504, column 2 \('a'\): the value is missing \('NA'\)"),
        ("no,1e999,2", "line 504, column 2.*infinite"),
        ('no,"1,5",2.5', "line 504, column 2.*decimal mark"),
        ("NA,1,2", "line 504, column 1.*label is missing"),
        ('"no,1,2', "line 504 opens a quote"),
    ],
)
def test_a_fault_far_down_is_named_by_its_line(row, message):
    head = 'kind,a,"b\n(mm)"\n\n' + "yes,1.5,2\n" * 498 + '"two\nlines",3,4\n'
    with pytest.raises(sc.InputError, match=message):
        read_dataset(write("t.csv", f"{head}{row}\nyes,5,6\n"), label="kind")


def test_a_short_row_is_not_imputed(run):
    write("t.csv", "kind,a,b\n" + "yes,1,2\nno,3,\n" * 100 + "no,1\n")
    assert "line 202 has 2 cells" in run("train t.csv --label kind --impute median", 2)


@pytest.mark.parametrize("name", ["a,", "a\nb", 'a "b"'])
def test_no_row_is_lost_under_a_name_that_needs_quotes(name):
    NUMBERS.rename(columns={"a": name}).to_csv("t.csv", quoting=csv.QUOTE_MINIMAL)
    X, _ = read_dataset("t.csv", drop=1)
    assert X[name].tolist() == NUMBERS.a.tolist()


@pytest.mark.parametrize(("name", "engine"), [("t.parquet", "pyarrow.parquet"), ("t.xlsx", "openpyxl")])
def test_a_missing_engine_names_the_extra(monkeypatch, name, engine):
    FORMS[name](name)
    monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(sc.UnsupportedError, match=f"needs {engine.partition('.')[0]}.*extra 'tables'"):
        read_dataset(name)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_a_binary_table_that_is_cut_short_or_too_large_is_refused(monkeypatch, name):
    FORMS[name](name)
    Path(f"cut_{name}").write_bytes(Path(name).read_bytes()[:-40])
    with pytest.raises(sc.InputError, match="damaged"):
        read_dataset(f"cut_{name}")
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "1e-6")
    with pytest.raises(sc.InputError, match="memory"):
        read_dataset(name)


def test_a_workbooks_error_is_named_by_its_row_and_other_sheets_are_mentioned(run):
    as_report("t.xlsx")
    book = openpyxl.load_workbook("t.xlsx")
    book.active["C9"] = "#DIV/0!"
    book.create_sheet("more")["A5"] = 1
    book.save("t.xlsx")
    message = run(f"train t.xlsx {OPTIONS}", 2)
    assert "row 9, column 3 ('dose'): '#ERROR!' is a spreadsheet's error" in message
    assert "Only the first sheet" in message


def test_parquets_bytes_are_text_and_its_lists_are_named():
    NUMBERS.assign(kind=NUMBERS.kind.str.encode("utf-8"), b=[[1, 2]] * 24).to_parquet("t.parquet")
    assert read_dataset("t.parquet", drop="b")[1].tolist() == NUMBERS.kind.tolist()
    with pytest.raises(sc.InputError, match=r"column 2 \('b'\) holds lists"):
        read_dataset("t.parquet")


def test_a_note_beside_the_table_is_not_taken_for_the_labels():
    with pytest.raises(sc.InputError, match="column 4 is the last, but has missing values and no name"):
        read_dataset(write("t.csv", "a,kind,,\n1,no,,check this\n2,yes,,\n"))


def test_a_parquet_files_index_can_be_kept(run):
    FORMS["indexed.parquet"]("t.parquet")
    run(f"train t.parquet {OPTIONS} -o model")
    assert run("predict model t.parquet --csv --keep id").splitlines()[1].startswith("100,")


# Values that look like others


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("3.1 3.10", ["3.1", "3.10"]),
        ("3.1 3.10 3.9", ["3.1", "3.10", "3.9"]),
        ("1 1.0 +1 -1", [1, 1, 1, -1]),
        ("0.50 1.50", [0.5, 1.5]),
        ('"NA" EU', ["NA", "EU"]),
        ("Na K", ["Na", "K"]),
        ("+ -", ["+", "-"]),
    ],
)
def test_labels_stay_distinct(labels, expected):
    rows = "".join(f"{k}.5,{label}\n" for k, label in enumerate(labels.split()))
    assert read_dataset(write("t.csv", "a,kind\n" + rows))[1].tolist() == expected


def test_in_rs_files_quotes_tell_the_text_na_from_a_gap(run):
    table = NUMBERS.assign(region=["NA", "EU", "NA", None] * 6)[["region", "a", "kind"]]
    write("t.csv", as_r(table, ",", corner=""))
    assert "--drop 1" in run(f"train t.csv {OPTIONS}", 2)
    record = run(f"train t.csv {OPTIONS} --drop 1 --json")
    assert (record["categories"], record["gaps_filled"]) == ({"region": 2}, {"region": 6})
    assert "line 5, column 2 ('region'): the label is missing" in run("train t.csv --label region --drop 1 --drop 4", 2)


@pytest.mark.parametrize("values", [["NA", "EU", "AS"], ["1.1", "1.10", "2"], ["'?'", "none", "null"]])
def test_an_arff_files_values_are_as_declared(run, values):
    kind = "{" + ",".join(values) + "}"
    head = f"@relation r\n@attribute a {kind}\n@attribute b {kind}\n@data\n"
    write("t.arff", head + "".join(f"{value},{value}\n" for value in values * 3) + f"?,{values[0]}\n")
    record = run("train t.arff --one-hot --impute median -C 10 -o model --json")
    texts = [value.strip("'") for value in values]
    assert (record["classes"], record["categories"], record["gaps_filled"]) == (sorted(texts), {"a": 3}, {"a": 1})
    assert run(f"predict model {write('new.csv', chr(10).join(['a', *texts]))}").split() == texts
    assert "--one-hot" in run("train t.arff --impute median", 2)


@pytest.mark.parametrize(("codes", "count"), [(["4", "6"] * 11 + ["8", "rotary"], 4), ([*range(23), "A/5 3"], 24)])
def test_one_hot_takes_codes_for_categories(run, codes, count):
    NUMBERS.assign(b=codes).to_csv("t.csv", index=False)
    assert f"{count} in b" in run("train t.csv --one-hot -o model")
    NUMBERS.assign(b=codes)[:4].to_csv("digits.csv", index=False)
    assert run("predict model digits.csv").split() == run("predict model t.csv").split()[:4]
    assert not run.messages


@pytest.mark.parametrize("column", [[*NUMBERS.b[1:], "abc"], [*range(23), "#DIV/0!"], [*range(23), "1,234.5"]])
def test_one_hot_takes_no_faulty_number_for_a_category(run, column):
    NUMBERS.assign(b=column).to_csv("t.csv", index=False)
    assert "line 25, column 2" in run("train t.csv --one-hot", 2)


def test_a_repeated_header_is_no_row_of_categories(run):
    part = NUMBERS.assign(a=np.arange(24) % 3, b=np.arange(24) % 5).to_csv(index=False)
    assert "line 26, column 1" in run(f"train {write('t.csv', part + part)} --one-hot", 2)


def test_a_point_that_may_separate_thousands_is_a_question():
    write("t.csv", "a;kind\n1.250;no\n980;yes\n3.100;no\n")
    with pytest.raises(sc.InputError, match=r"column 1 has '1\.250'.*--decimal"):
        read_dataset("t.csv")
    assert read_dataset("t.csv", decimal=".")[0].a.tolist() == [1.25, 980, 3.1]


def test_codes_keep_their_zeros_however_many_they_are():
    codes = [f"{k:05}" for k in range(1100)]
    assert read_dataset(write("t.csv", "a,code\n" + "".join(f"0.5,{c}\n" for c in codes)), label=2)[1].tolist() == codes


def test_unseen_categories_of_many_columns_are_one_warning(run):
    pd.DataFrame([["u"] * 9 + ["no"], ["v"] * 9 + ["yes"]] * 3).add_prefix("c").to_csv("t.csv", index=False)
    run("train t.csv --one-hot -o model")
    run(f"predict model {write('new.csv', Path('t.csv').read_text().replace('u', 'w'))}")
    assert len(run.messages.splitlines()) == 1
    assert "4 more columns" in run.messages


# Rows that are no data, and rows that are


@pytest.mark.parametrize("digits", [None, 2])
@pytest.mark.parametrize("shift", [0, 5])
def test_a_row_of_totals_is_refused(run, shift, digits):
    table = pd.DataFrame(np.random.default_rng(1).normal(shift, size=(40, 4)), columns=list("abcy"))
    table.to_csv("clean.csv", index=False)
    run("train clean.csv --type svr -o model")
    table.loc[40] = table.sum()
    (table if digits is None else table.round(digits)).to_csv("t.csv", index=False)
    assert "line 42 holds the sums" in run("train t.csv --type svr", 2)
    assert "line 42 holds the sums" in run("predict model t.csv", 2)
    pd.concat([table[:40], table[:40].agg(["mean", "sum", "count"])]).to_csv("t.csv", index=False)
    assert "line 43 holds the sums" in run("train t.csv --type svr", 2)
    table[::-1].assign(y=["Total", *"ab" * 20]).to_csv("t.csv", index=False)
    assert "line 2 holds the sums" in run("train t.csv", 2)


def test_a_largest_cell_that_is_near_its_columns_sum_by_chance_is_data():
    rows = np.column_stack([np.arange(10.0), [0.3, -0.4, 0.5, -0.6, 0.7, -0.2, 0.9, -0.8, 0.6, 1.002]])
    pd.DataFrame(rows, columns=["a", "b"]).assign(y=np.arange(10) % 2).to_csv("t.csv", index=False)
    assert len(read_dataset("t.csv")[1]) == 10


def test_no_row_of_data_passes_for_totals():
    rng = np.random.default_rng(0)
    tables = [
        np.eye(12),
        np.zeros((9, 3)),
        2.0 ** np.arange(14)[:, None] * [1, 3],
        np.r_[np.zeros(40), 1, 1, 2][:, None],
    ]
    tables += [rng.normal(size=(rng.integers(3, 40), rng.integers(1, 5))).round(1) for _ in range(60)]
    tables += [rng.integers(2, size=(rng.integers(3, 12), 4)) for _ in range(60)]
    for X in tables:
        pd.DataFrame(X).add_prefix("x").assign(y=np.arange(len(X)) % 2).to_csv("t.csv", index=False)
        assert len(read_dataset("t.csv")[1]) == len(X)


@pytest.mark.parametrize("header", ["", "colour,size,kind\n"])
def test_a_table_of_words_keeps_its_first_row(run, header):
    assert run(f"train {write('t.csv', header + WORDS)} --one-hot -C 10 -o model --json")["rows"] == 6
    labels = [line.split(",")[2] for line in WORDS.splitlines()]
    assert run("predict model t.csv").split() == run(f"predict model {write('bare.csv', WORDS)}").split() == labels
    assert run(f"predict model {write('one.csv', 'red,small')}").split() == ["yes"]
    assert "header" in run(f"predict model {write('unseen.csv', 'pink,tiny' + chr(10) + 'red,big')}", 2)


def test_a_first_row_of_a_class_of_its_own_is_a_question():
    with pytest.raises(sc.InputError, match="--header or --no-header"):
        read_dataset(write("t.csv", "0.5,0.7,rare\n" + NUMBERS.to_csv(index=False, header=False)))


@pytest.mark.parametrize("header", ["a,b\n", ""])
@pytest.mark.parametrize("rows", [",\n1,2\n,\n3,4\n,\n", ",\n", "NA,NA\n1,\n\n"])
def test_a_model_that_imputes_answers_every_row(run, header, rows):
    NUMBERS.to_csv("t.csv", index=False)
    run("train t.csv --impute median -o model")
    expected = pd.read_csv(io.StringIO("a,b\n" + rows))
    found = pd.read_csv(io.StringIO(run(f"predict model {write('new.csv', header + rows)} --csv")))
    assert found.score.tolist() == close(load_model("model").decision_function(expected))


def test_another_model_skips_only_rows_that_are_no_data(run):
    NUMBERS.to_csv("t.csv", index=False)
    run("train t.csv -o model")
    for text in ("a,b\n1,2\n-3,4\n,\n,\n", "a,b,kind\n1,2,yes\n,,\n-3,4,no\n"):
        assert run(f"predict model {write('new.csv', text)}").split() == ["yes", "no"]
    for text in ("a,b\n1,2\n,\n-3,4\n", "a,b\n1,2\nNA,NA\n"):
        assert "line 3, column 1" in run(f"predict model {write('new.csv', text)}", 2)


@pytest.mark.parametrize(("text", "options"), [("a\n1,5\n2,25\n3\n", ""), ("1,5\n2,25\n3\n", "--decimal ,")])
def test_a_single_column_with_decimal_commas(run, text, options):
    NUMBERS[["a", "b"]].to_csv("t.csv", index=False)
    run("train t.csv --type svr -o model")
    found = run(f"predict model {write('new.csv', text)} {options} --json")["labels"]
    assert found == close(load_model("model").predict([[1.5], [2.25], [3]]))


@pytest.mark.parametrize("row", ["#DIV/0!,#DIV/0!", "missing,missing", "4kg,3cm"])
def test_a_first_row_of_faults_is_no_header(run, row):
    NUMBERS.to_csv("t.csv", index=False, header=False)
    run("train t.csv -o model")
    assert "line 1" in run(f"predict model {write('new.csv', row + chr(10) + '4,3' + chr(10) + '5,3')}", 2)


def test_a_blank_line_in_a_single_column_is_not_skipped(run):
    NUMBERS[["a", "kind"]].to_csv("t.csv", index=False)
    run("train t.csv --impute median -o model")
    texts = {"blank.csv": "a\n1\n\n-2\n", "pandas.csv": 'a\n1\n""\n-2\n\n', "r.txt": '"a"\n"1" 1\n"2" NA\n"3" -2\n'}
    blank, *others = (write(name, text) for name, text in texts.items())
    assert "line 3 is blank" in run(f"predict model {blank}", 2)
    assert [len(run(f"predict model {name}").split()) for name in others] == [3, 3]


@pytest.mark.parametrize("suffix", ["csv", "npy"])
@pytest.mark.parametrize("kind", [0, 3], ids=["classes", "regression"])
def test_features_that_libsvms_model_lacks_are_not_taken_for_labels(run, svmutil, kind, suffix):
    X = NUMBERS[["a", "b"]].to_numpy()
    y = X[:, 0] if kind else np.sign(X[:, 0])
    theirs = svmutil.svm_train(y.tolist(), X.tolist(), f"-q -s {kind} -g 1")
    svmutil.svm_save_model("model", theirs)
    more = np.column_stack([X, np.linspace(0, 2, 24)])

    def predicted(table, options=""):
        np.save("t.npy", table) if suffix == "npy" else np.savetxt("t.csv", table, delimiter=",")
        return run(f"predict model t.{suffix} {options} --json")["labels"]

    usual, wider = (svmutil.svm_predict(y.tolist(), rows.tolist(), theirs, "-q")[0] for rows in (X, more))
    assert usual != wider
    assert predicted(np.column_stack([X, y])) == close(usual, 1e-6)
    assert not run.messages
    for table, options in ((more, ""), (np.column_stack([more, y]), ""), (np.column_stack([y, more]), "--label 1")):
        assert predicted(table, options) == close(wider, 1e-6)


def test_a_last_column_of_0_and_1_that_may_be_a_feature(run):
    head = "kernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 1\n"
    write("values", f"svm_type epsilon_svr\n{head}rho 0\nSV\n1 1:1 \n")
    assert run(f"predict values {write('t.csv', '1,1' + chr(10) + '3,0')} --json")["labels"] == close(np.exp([-1, -4]))
    write("classes", f"svm_type c_svc\n{head}rho 0.5\nlabel 0 1\nnr_sv 1 0\nSV\n1 1:1 \n")
    run("predict classes t.csv")
    assert "taken as the label" in run.messages


# Output


def test_only_a_model_is_replaced(run):
    NUMBERS.to_csv("t.csv", index=False)
    NUMBERS.assign(kind=NUMBERS.a > 0).astype(int, errors="ignore").to_csv("test.csv", index=False)
    np.savez("rows.npz", X=[[1]], y=[1], header=[1])
    for name in ("test.csv", "rows.npz"):
        before = Path(name).read_bytes()
        assert "not a model" in run(f"train t.csv -o {name}", 2)
        assert Path(name).read_bytes() == before
    Path("model").touch()
    for options in ("", "--probability", "--libsvm", ""):
        run(f"train test.csv {options} -o model")


def test_labels_stay_text_and_one_to_a_row(run):
    labels = ["+", "-", "a\r=1+1", "=1+1", "two\nlines"]
    save_model(SVC(C=100).fit(np.arange(5.0)[:, None], labels), "model")
    np.savez("rows.npz", X=np.arange(5.0)[:, None])
    rows = list(csv.reader(io.StringIO(run("predict model rows.npz --csv"), newline="")))
    assert [row[0] for row in rows] == ["label", "+", "-", "a\r=1+1", "'=1+1", "two\nlines"]
    assert run("predict model rows.npz").splitlines() == ["+", "-", r"a\r=1+1", "=1+1", r"two\nlines"]
