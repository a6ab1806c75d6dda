"""The `svm-cvx` command."""

import json
import os
import sys
import warnings
from collections.abc import Sequence

from svm_cvx.base.errors import NotSeparableError, SVMError
from svm_cvx.cli.arguments import parser

CERTIFIED, NOT_CERTIFIED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a console may lack the Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            from svm_cvx.cli.commands import COMMANDS  # slow to load, so after --help

            outcome = COMMANDS[arguments.command](arguments)
        print(json.dumps(outcome.record) if arguments.json else outcome.text, flush=True)
        return CERTIFIED if outcome.ok else NOT_CERTIFIED
    except SVMError as error:
        print(f"svm-cvx: {error}", file=sys.stderr)
        return NOT_CERTIFIED if isinstance(error, NotSeparableError) else BAD_INPUT
    except MemoryError as error:
        print(f"svm-cvx: out of memory ({error}). A large table can go in an .npy file.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CERTIFIED
