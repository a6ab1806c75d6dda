"""LIBSVM's options, in our spelling.

They are translated for the user, and not obeyed: the defaults differ, and -p means something else here.
"""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

_THEIRS = re.compile(r"-([bcdegmnqrstv]|w[-+]?\d+)")  # those that we do not have. -h and -p we have
_RENAMED = {
    "-c": "-C",
    "-g": "--gamma",
    "-d": "--degree",
    "-r": "--coef0",
    "-n": "--nu",
    "-p": "--epsilon",
    "-v": "--cv",
}
_NUMBERED = {
    "-s": ("--type", ("svc", "nu-svc", "one-class", "svr", "nu-svr")),
    "-t": ("--kernel", ("linear", "poly", "rbf")),
}
_LEFT_OUT = {
    "-e": "-e is left out: the gap that is certified is --tol, by default 1e-8.",
    "-h": "-h is left out: shrinking cannot change a certified answer.",
    "-m": "-m is left out: the cache's size cannot change a certified answer.",
    "-q": "-q is left out: for a short result, use --json.",
}
_UNKNOWN = {
    ("-t", "3"): "-t 3 has no counterpart: the sigmoid kernel is not positive semidefinite. Use --kernel rbf.",
    ("-t", "4"): "-t 4 has no counterpart: give a precomputed kernel in Python, as kernel='precomputed'.",
}


def advice_on(words: Sequence[str]) -> str | None:
    """What to type instead. None if the words hold no option of LIBSVM's."""
    if words[:1] not in (["train"], ["predict"], ["check"], ["compare"]) or not _is_libsvms(words):
        return None
    command, (theirs, others) = words[0], _parted(words[1:])
    if command == "predict":
        return _for_prediction(others, wants_probabilities=("-b", "1") in theirs)
    options = [word for flag, value in theirs for word in _ours(flag, value)]
    notes = [note for flag, value in theirs if (note := _LEFT_OUT.get(flag) or _UNKNOWN.get((flag, value)))]
    if command != "check":
        options += _their_defaults([*options, *others])
    if command == "train" and len(others) > 1 and not any(word.startswith("-") for word in others[-3:]):
        others.insert(-1, "-o")
        if "--probability" in options:
            notes.append("svm-predict cannot read this model: LIBSVM's format does not hold these probabilities.")
        else:
            others.append("--libsvm")
    line = shlex.join(["svm-cvx", command, *others, *options])
    return "\n".join([f"These are LIBSVM's options. Here, write: {line}", *notes])


def _for_prediction(files: list[str], wants_probabilities: bool) -> str:
    data, model, output = map(shlex.quote, files if len(files) == 3 else ("DATA", "MODEL", "OUTPUT"))
    start = f"That is how svm-predict is called. Here, write: svm-cvx predict {model} {data}"
    if not wants_probabilities:
        return f"{start} > {output}"
    return f"{start} --csv > {output}\n--csv prints the probabilities of a model that was trained with --probability."


def _is_libsvms(words: Sequence[str]) -> bool:
    """By an option that we lack, a value after -h, or svm-predict's three files."""
    sets_shrinking = any(flag == "-h" and value in ("0", "1") for flag, value in pairwise(words))
    has_three_files = words[0] == "predict" and len(words) == 4 and not any(word.startswith("-") for word in words)
    return sets_shrinking or has_three_files or any(map(_THEIRS.fullmatch, words))


def _parted(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Its options with their values, and the other words."""
    theirs, others, rest = [], [], iter(words)
    for word in rest:
        if _THEIRS.fullmatch(word) or word in ("-h", "-p"):
            theirs.append((word, "" if word == "-q" else next(rest, "VALUE")))
        else:
            others.append(word)
    return theirs, others


def _ours(flag: str, value: str) -> list[str]:
    if flag in _NUMBERED:
        name, values = _NUMBERED[flag]
        return [name, {str(k): each for k, each in enumerate(values)}.get(value, name[2:].upper())]
    if flag.startswith("-w"):
        return [f"--class-weight={flag[2:]}={value}"]  # in one word, since a label may start with a minus
    if flag == "-g" and re.fullmatch(r"0*\.?0*", value):
        return ["--gamma", "auto"]  # to LIBSVM, 0 means 1/features
    if flag == "-b":
        return [] if value == "0" else ["--probability"]
    return [_RENAMED[flag], value] if flag in _RENAMED else []


def _their_defaults(words: list[str]) -> list[str]:
    kernel = [] if "--kernel" in words else ["--kernel", "rbf"]
    return kernel + ([] if "--gamma" in words or "linear" in words else ["--gamma", "auto"])
