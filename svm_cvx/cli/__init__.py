"""The `svm-cvx` command."""

import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TextIO

from svm_cvx.base.errors import NotSeparableError, SVMError
from svm_cvx.cli.arguments import parser
from svm_cvx.cli.libsvm_flags import advice_on

CERTIFIED, NOT_CERTIFIED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    with _console():
        return _run(argv)


@contextmanager
def _console() -> Iterator[None]:
    """UTF-8 for files and pipes, escapes for what a terminal lacks, and one-line warnings. All is put back."""
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                undo.callback(stream.reconfigure, encoding=stream.encoding, errors=stream.errors)
                stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
        yield


def _run(argv: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if advice := advice_on(words):
        print(f"svm-cvx: {advice}", file=sys.stderr)
        return BAD_INPUT
    arguments = parser().parse_args(words)
    try:
        outcome = import_module(f"{__name__}.{arguments.command}").run(arguments)  # slow to load, so after --help
        model_is_output = str(getattr(arguments, "output", None)) in ("/dev/stdout", "/dev/fd/1")
        text = json.dumps(outcome.record) if arguments.json else outcome.text
        _print(text, sys.stderr if model_is_output else sys.stdout)
        return CERTIFIED if outcome.ok else NOT_CERTIFIED
    except SVMError as error:
        print(f"svm-cvx: {error}", file=sys.stderr)
        return NOT_CERTIFIED if isinstance(error, NotSeparableError) else BAD_INPUT
    except MemoryError as error:
        print(f"svm-cvx: out of memory ({error}). A large table can go in an .npy file.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _print(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # as with `| head`; the next flush of the dead pipe would fail again
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
