"""The command line's grammar."""

import warnings
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

_DATA = "LIBSVM text, a table (.csv, .tsv, .data, .arff, .parquet, .xlsx), .npz with X and y, or .npy"
_MODEL = "a model saved by train, or one of LIBSVM's"


class _Store(Action):
    """Keeps an option's last value, as usual, but says so."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("given", set())
        if self.dest in given and (earlier := getattr(namespace, self.dest)) != value:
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
            name, help=purpose, description=purpose.capitalize() + ".", epilog=epilog, allow_abbrev=False
        )
        sub.register("action", None, _Store)
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        return sub

    command("demo", "solve a bundled data set with several back ends, and cross-check them", "")

    train = command("train", "fit and certify a model", "data.csv --label diagnosis --drop id --tune -o m.npz")
    _add_data(train)
    _add_problem(train)
    add = train.add_argument_group("by cross-validation").add_argument
    add("--cv", type=int, metavar="K", help="also print the score on held-out rows, in K folds; each repeats --tune")
    add("--tune", action="store_true", help="choose C (for nu-svc, nu), gamma and epsilon, unless given")
    add("--probability", action="store_true", help="add a classifier's probabilities, for predict --csv")
    train.add_argument(
        "--backend", default="auto", help="auto (the default), newton, smo, bcd, osqp, ecos, clarabel, …"
    )
    train.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="MODEL",
        help="save the model, if it is certified or ends at precision_limit",
    )
    train.add_argument("--libsvm", action="store_true", help="save it in LIBSVM's format")
    train.add_argument(
        "--certificate", type=Path, metavar="FILE", help="save a proof for svm-cvx verify; it holds the training data"
    )

    predict = command("predict", "print one label for each row", "m.npz new.csv --csv --keep id")
    predict.add_argument("model", type=Path, metavar="MODEL", help=_MODEL)
    _add_data(predict)
    predict.add_argument("--csv", action="store_true", help="print labels, scores and any probabilities as CSV")
    predict.add_argument(
        "--keep", metavar="COLUMN", action="append", default=[], help="copy a column into the CSV; may be repeated"
    )

    check = command("check", "judge a model against its training data", "heart.model heart_scale -C 1")
    check.add_argument("model", type=Path, metavar="MODEL", help=_MODEL)
    _add_data(check)
    check.add_argument("-C", type=float, help="the cost of slack (default: the model's; for LIBSVM's, its largest α)")
    _add_tol(check)

    verify = command("verify", "prove that a certificate's optimum lies between two numbers", "proof.npz")
    verify.add_argument("certificate", type=Path, metavar="FILE", help="from train --certificate")
    _add_tol(verify)

    compare = command("compare", "tabulate primal and dual by back end", "data.svm --backend osqp --backend newton")
    _add_data(compare)
    _add_problem(compare)
    compare.add_argument("--backend", action="append", help="a back end to include (default: all); may be repeated")
    compare.add_argument("--assisted", action="store_true", help="with conditioning, working set and polish")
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
    add("--labels", type=Path, metavar="FILE", help="for an .npy file, an .npy file of its labels")
    add("--format", help="libsvm, csv, arff, parquet, xlsx, npz or npy (default: by the suffix, else libsvm)")
    add(
        "--index-base",
        type=int,
        choices=(0, 1),
        help="LIBSVM text's first index (default: 1, unless 0 occurs)",
    )
    add("--header", action=BooleanOptionalAction, help="whether a table has a header, where that is unclear")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, where that is unclear")
    add("--encoding", help="the text's encoding (default: UTF-8)")


def _add_problem(command: ArgumentParser) -> None:
    add = command.add_argument_group("the problem").add_argument
    add("--type", choices=("svc", "nu-svc", "svr", "nu-svr", "one-class"), default="svc", help="(default: svc)")
    add("-C", type=float, default=1.0, help="the cost of slack (default: 1)")
    add("-p", type=float, default=1.0, help="the exponent of slack, 1 or more (default: 1)")
    add("--hard", action="store_true", help="allow no slack")
    add("--nu", type=float, default=0.5, help="the largest fraction of rows with slack (default: 0.5)")
    add("--epsilon", type=float, default=0.1, help="half the width of svr's tube, in the label's units (default: 0.1)")
    add("--l1", type=float, default=0.0, help="the factor of ‖w‖₁, which makes a linear w sparse (default: 0)")
    add("--l2", type=float, default=1.0, help="the factor of ½‖w‖² (default: 1)")
    add(
        "--class-weight",
        metavar="LABEL=WEIGHT",
        action="append",
        default=[],
        help="multiply a class's cost of slack; may be repeated. Or 'balanced'",
    )
    add("--kernel", choices=("linear", "rbf", "poly"), default="linear", help="(default: linear)")
    add("--gamma", default="scale", help="a number, 'auto' or 'scale' (the default), as in scikit-learn")
    add("--degree", type=int, default=3, help="of poly (default: 3)")
    add("--coef0", type=float, default=0.0, help="of poly (default: 0)")
    add("--no-intercept", action="store_true", help="hold the offset at 0")
    add = command.add_argument_group("preparing the rows, which the model remembers").add_argument
    add("--one-hot", action="store_true", help="give each category of a text column a feature of 0 or 1")
    add("--impute", choices=("median",), help="fill gaps with the column's median, or its commonest category")
    add("--standardise", "--standardize", action="store_true", help="scale the columns of numbers to variance 1")
    _add_tol(command)
    command.add_argument("--time-limit", type=float, metavar="SECONDS", help="for each solve")


def _add_tol(command: ArgumentParser) -> None:
    command.add_argument("--tol", type=float, default=1e-8, help="the relative duality gap to certify (default: 1e-8)")
