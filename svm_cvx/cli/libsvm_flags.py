"""Recognising a command line that uses LIBSVM's options, and suggesting the equivalent one.

The options are only translated, never obeyed, because the defaults differ and -p has another meaning here.
"""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

# LIBSVM's options, except -h and -p, which this command also has.
_LIBSVM_OPTION = re.compile(r"-([bcdegmnqrstv]|w[-+]?\d+)")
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
_UNSUPPORTED = {
    ("-t", "3"): "-t 3 has no counterpart: the sigmoid kernel is not positive semidefinite. Use --kernel rbf.",
    ("-t", "4"): "-t 4 has no counterpart: give a precomputed kernel in Python, as kernel='precomputed'.",
}


def advice_on(words: Sequence[str]) -> str | None:
    """Return a message with the command to type instead, or None if the words are not a call in LIBSVM's style."""
    if words[:1] not in (["train"], ["predict"], ["check"], ["compare"]) or not _is_libsvm_call(words):
        return None
    command = words[0]
    libsvm_options, others = _split_options(words[1:])
    if command == "predict":
        return _for_prediction(others, wants_probabilities=("-b", "1") in libsvm_options)
    options = [word for flag, value in libsvm_options for word in _translated(flag, value)]
    notes = []
    for flag, value in libsvm_options:
        note = _LEFT_OUT.get(flag) or _UNSUPPORTED.get((flag, value))
        if note:
            notes.append(note)
    if command != "check":
        options += _libsvm_defaults([*options, *others])
    ends_in_model_file = len(others) > 1 and not any(word.startswith("-") for word in others[-3:])
    if command == "train" and ends_in_model_file:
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


def _is_libsvm_call(words: Sequence[str]) -> bool:
    """Return whether the words have an option that only LIBSVM has, a value after -h, or svm-predict's three files."""
    sets_shrinking = any(flag == "-h" and value in ("0", "1") for flag, value in pairwise(words))
    has_three_files = words[0] == "predict" and len(words) == 4 and not any(word.startswith("-") for word in words)
    return sets_shrinking or has_three_files or any(map(_LIBSVM_OPTION.fullmatch, words))


def _split_options(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return LIBSVM's options with their values, and the other words."""
    libsvm_options = []
    others = []
    rest = iter(words)
    for word in rest:
        if _LIBSVM_OPTION.fullmatch(word) or word in ("-h", "-p"):
            libsvm_options.append((word, "" if word == "-q" else next(rest, "VALUE")))
        else:
            others.append(word)
    return libsvm_options, others


def _translated(flag: str, value: str) -> list[str]:
    """Return this command's words for one of LIBSVM's options."""
    if flag in _NUMBERED:
        name, values = _NUMBERED[flag]
        by_number = {str(k): each for k, each in enumerate(values)}
        placeholder = name.removeprefix("--").upper()
        return [name, by_number.get(value, placeholder)]
    if flag.startswith("-w"):
        return [f"--class-weight={flag[2:]}={value}"]  # in one word, since a label may start with a minus
    if flag == "-g" and re.fullmatch(r"0*\.?0*", value):
        return ["--gamma", "auto"]  # to LIBSVM, 0 means 1/features
    if flag == "-b":
        return [] if value == "0" else ["--probability"]
    return [_RENAMED[flag], value] if flag in _RENAMED else []


def _libsvm_defaults(words: list[str]) -> list[str]:
    """Return the options that reproduce LIBSVM's default kernel and γ, unless the words set them."""
    defaults = []
    if "--kernel" not in words:
        defaults += ["--kernel", "rbf"]
    if "--gamma" not in words and "linear" not in words:
        defaults += ["--gamma", "auto"]
    return defaults
