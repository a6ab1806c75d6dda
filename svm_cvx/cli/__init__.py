"""The `svm-cvx` command."""

import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TextIO

CERTIFIED, NOT_CERTIFIED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. This module imports nothing slow, so Ctrl-C is caught at once."""
    interrupts: list[int] = []
    try:
        with _noting_interrupts(interrupts), _console():
            status = _run(argv)
    except BaseException as error:
        if not (interrupts or isinstance(error, KeyboardInterrupt)):
            raise
        return INTERRUPTED
    return INTERRUPTED if interrupts else status


@contextmanager
def _noting_interrupts(interrupts: list[int]) -> Iterator[None]:
    """A library that is interrupted while it loads may raise another error in place of `KeyboardInterrupt`, or none."""

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as undo:
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        yield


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
    from svm_cvx.base.errors import NotSeparableError, SVMError
    from svm_cvx.cli.arguments import parser
    from svm_cvx.cli.libsvm_flags import advice_on

    words = list(sys.argv[1:] if argv is None else argv)
    if advice := advice_on(words):
        print(f"svm-cvx: {advice}", file=sys.stderr)
        return BAD_INPUT
    arguments = parser().parse_args(words)
    try:
        output = import_module(f"{__name__}.{arguments.command}").run(arguments)  # slow to load, so after --help
        files = {str(getattr(arguments, name, None)) for name in ("output", "certificate")}
        file_is_output = bool(files & {"/dev/stdout", "/dev/fd/1"})
        text = json.dumps(output.record) if arguments.json else output.text
        if not _printed(text, sys.stderr if file_is_output else sys.stdout):
            return BAD_INPUT
        return CERTIFIED if output.ok else NOT_CERTIFIED
    except SVMError as error:
        print(f"svm-cvx: {error}", file=sys.stderr)
        return NOT_CERTIFIED if isinstance(error, NotSeparableError) else BAD_INPUT
    except MemoryError as error:
        print(f"svm-cvx: out of memory ({error}). A large table can go in an .npy file.", file=sys.stderr)
        return BAD_INPUT


def _printed(text: str, stream: TextIO) -> bool:
    """False if the text could not be written. A reader that has had enough, as `| head` has, is no failure."""
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        with Path(os.devnull).open("w") as nowhere:  # the next flush would fail again
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"svm-cvx: the result cannot be written: {error.strerror}.", file=sys.stderr)
            return False
    return True
