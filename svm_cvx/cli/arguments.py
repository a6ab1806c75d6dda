"""The command's subcommands and options, with their help texts."""

import warnings
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

_DATA = "LIBSVM text, a table (.csv, .tsv, .data, .arff, .parquet, .xlsx), .npz with X and y, or .npy"
_MODEL = "a model saved by train, or a LIBSVM model"


class _Store(Action):
    """Keeps an option's last value, as argparse does, but warns if it overrides another. Records it in `given`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("given", set())
        earlier = getattr(namespace, self.dest, None)
        if self.dest in given and earlier != value:
            warnings.warn(f"{flag} {earlier} is ignored: {flag} {value} follows it.", stacklevel=2)
        given.add(self.dest)
        setattr(namespace, self.dest, value)


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="svm-cvx",
        description="Support vector machines in which every answer comes with its proof.",
        epilog="Exit status: 0 certified; 1 not certified, or not separable; 2 bad input.",
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {version('svm-cvx')}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, example: str) -> ArgumentParser:
        epilog = f"Example: svm-cvx {name} {example}"
        sub = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=epilog, allow_abbrev=False
        )
        sub.register("action", None, _Store)
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        return sub

    command("demo", "solve a bundled data set with several solvers, and cross-check their answers", "")

    train = command("train", "fit and certify a model", "data.csv --label diagnosis --drop id --tune -o m.npz")
    _add_data(train)
    _add_problem(train)
    add = train.add_argument_group("cross-validation").add_argument
    add("--cv", type=int, metavar="K", help="also print the K-fold cross-validated score; each fold repeats --tune")
    add("--tune", action="store_true", help="choose C (or nu), gamma and epsilon, except those that are given")
    add("--probability", action="store_true", help="fit class probabilities, which predict --csv prints")
    train.add_argument(
        "--backend", default="auto", help="the solver: auto (the default), newton, smo, bcd, osqp, ecos, clarabel, …"
    )
    train.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="MODEL",
        help="save the model, if it is certified or only float64's precision prevents that",
    )
    train.add_argument("--libsvm", action="store_true", help="save the model in LIBSVM's format")
    train.add_argument(
        "--certificate", type=Path, metavar="FILE", help="save a proof for svm-cvx verify; it holds the training data"
    )

    predict = command("predict", "print the predicted label or value of each row", "m.npz new.csv --csv --keep id")
    predict.add_argument("model", type=Path, metavar="MODEL", help=_MODEL)
    _add_data(predict)
    predict.add_argument("--csv", action="store_true", help="print labels, scores and any probabilities as CSV")
    predict.add_argument(
        "--keep", metavar="COLUMN", action="append", default=[], help="copy a column into the CSV; may be repeated"
    )

    check = command("check", "test whether a model is optimal for its training data", "heart.model heart_scale -C 1")
    check.add_argument("model", type=Path, metavar="MODEL", help=_MODEL)
    _add_data(check)
    check.add_argument(
        "-C", type=float, help="the cost of slack (default: the model's C, or a LIBSVM model's largest α)"
    )
    _add_tol(check)

    verify = command("verify", "prove bounds on the optimal objective from a certificate file", "proof.npz")
    verify.add_argument("certificate", type=Path, metavar="FILE", help="a file written by train --certificate")
    _add_tol(verify)

    compare = command(
        "compare", "time each solver on the primal and the dual", "data.svm --backend osqp --backend newton"
    )
    _add_data(compare)
    _add_problem(compare)
    compare.add_argument("--backend", action="append", help="a solver to include (default: all); may be repeated")
    compare.add_argument(
        "--assisted",
        action="store_true",
        help="help each solver: rescale the problem, solve on a working set of rows, and refine the answer",
    )
    return top


def _add_data(command: ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    add = command.add_argument_group("reading DATA").add_argument
    add(
        "--label",
        metavar="COLUMN",
        help="the label's column, by name or by number from 1 (default: the last; for one-class, none)",
    )
    add("--drop", metavar="COLUMN", action="append", default=[], help="a column to leave out; may be repeated")
    add("--labels", type=Path, metavar="FILE", help="if DATA is an .npy file, a second one that holds its labels")
    add("--format", help="libsvm, csv, arff, parquet, xlsx, npz or npy (default: by the suffix, else libsvm)")
    add(
        "--index-base",
        type=int,
        choices=(0, 1),
        help="the index of the first feature in LIBSVM text (default: 1, unless 0 occurs)",
    )
    add("--header", action=BooleanOptionalAction, help="whether a table has a header, if that cannot be detected")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, if that cannot be detected")
    add("--encoding", help="the text's encoding (default: UTF-8)")


def _add_problem(command: ArgumentParser) -> None:
    add = command.add_argument_group("the problem").add_argument
    add(
        "--type",
        choices=("svc", "nu-svc", "svr", "nu-svr", "one-class"),
        default="svc",
        help="the kind of SVM (default: svc)",
    )
    add("-C", type=float, default=1.0, help="the cost of slack (default: 1)")
    add("-p", type=float, default=1.0, help="the exponent of each slack in the loss, at least 1 (default: 1)")
    add("--hard", action="store_true", help="use the hard margin, which allows no slack")
    add("--nu", type=float, default=0.5, help="the largest fraction of rows with slack (default: 0.5)")
    add("--epsilon", type=float, default=0.1, help="half the width of svr's tube, in the label's units (default: 0.1)")
    add("--l1", type=float, default=0.0, help="the coefficient of ‖w‖₁, which makes a linear w sparse (default: 0)")
    add("--l2", type=float, default=1.0, help="the coefficient of ½‖w‖² (default: 1)")
    add(
        "--class-weight",
        metavar="LABEL=WEIGHT",
        action="append",
        default=[],
        help="multiply C for one class; may be repeated. 'balanced' weights each class by its inverse frequency",
    )
    add("--kernel", choices=("linear", "rbf", "poly"), default="linear", help="the kernel (default: linear)")
    add(
        "--gamma",
        default="scale",
        help="γ of rbf and poly: a number, 'auto' or 'scale' (the default), as in scikit-learn",
    )
    add("--degree", type=int, default=3, help="the degree of poly (default: 3)")
    add("--coef0", type=float, default=0.0, help="the constant term of poly (default: 0)")
    add("--no-intercept", action="store_true", help="fix the intercept b at 0")
    add = command.add_argument_group("preprocessing, which is saved with the model").add_argument
    add("--one-hot", action="store_true", help="turn each category of a text column into a feature of 0 or 1")
    add(
        "--impute",
        choices=("median",),
        help="fill in missing values with the column's median, or its most frequent category",
    )
    add(
        "--standardise",
        "--standardize",
        action="store_true",
        help="scale numeric columns to mean 0 and variance 1; large sparse data are not centred",
    )
    _add_tol(command)
    command.add_argument("--time-limit", type=float, metavar="SECONDS", help="the time limit of each solve")


def _add_tol(command: ArgumentParser) -> None:
    command.add_argument("--tol", type=float, default=1e-8, help="the relative duality gap to certify (default: 1e-8)")
