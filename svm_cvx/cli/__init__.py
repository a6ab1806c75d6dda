"""The `svm-cvx` command. Each subcommand is the `run` function of the module that has its name.

This module imports nothing slow, so that Ctrl-C is caught from the start.
"""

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

# Exit statuses.
CERTIFIED = 0
NOT_CERTIFIED = 1
BAD_INPUT = 2
INTERRUPTED = 130  # as shells report SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, by default those of the process, and return its exit status."""
    interrupts: list[int] = []
    try:
        with _recording_interrupts(interrupts), _console():
            status = _run(argv)
    except BaseException as error:
        if not (interrupts or isinstance(error, KeyboardInterrupt)):
            raise
        return INTERRUPTED
    return INTERRUPTED if interrupts else status


@contextmanager
def _recording_interrupts(interrupts: list[int]) -> Iterator[None]:
    """Record each Ctrl-C in `interrupts`.

    A library that is interrupted while it loads may swallow the `KeyboardInterrupt`, or raise another error instead.
    """

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as undo:
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            previous_handler = signal.signal(signal.SIGINT, interrupt)
            undo.callback(signal.signal, signal.SIGINT, previous_handler)
        yield


@contextmanager
def _console() -> Iterator[None]:
    """Temporarily write UTF-8 to files and pipes, escape what a terminal cannot show, and print one-line warnings."""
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
        # A subcommand is slow to import, so --help and usage errors come first.
        output = import_module(f"{__name__}.{arguments.command}").run(arguments)
        files = {str(getattr(arguments, name, None)) for name in ("output", "certificate")}
        saves_to_stdout = bool(files & {"/dev/stdout", "/dev/fd/1"})
        text = json.dumps(output.record) if arguments.json else output.text
        if not _printed(text, sys.stderr if saves_to_stdout else sys.stdout):
            return BAD_INPUT
        return CERTIFIED if output.ok else NOT_CERTIFIED
    except SVMError as error:
        print(f"svm-cvx: {error}", file=sys.stderr)
        return NOT_CERTIFIED if isinstance(error, NotSeparableError) else BAD_INPUT
    except MemoryError as error:
        print(f"svm-cvx: out of memory ({error}). A large table can go in an .npy file.", file=sys.stderr)
        return BAD_INPUT


def _printed(text: str, stream: TextIO) -> bool:
    """Print the text, and return False if that fails. A pipe that is closed early, as by `head`, is not a failure."""
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        with Path(os.devnull).open("w") as nowhere:  # Otherwise the flush at exit would fail again.
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"svm-cvx: the result cannot be written: {error.strerror}.", file=sys.stderr)
            return False
    return True
