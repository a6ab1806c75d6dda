"""The `verify` command, which runs the independent verifier on a certificate file."""

import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from svm_cvx import verifier
from svm_cvx.base.errors import InputError
from svm_cvx.cli.output import CommandOutput, without_infinities
from svm_cvx.solving.options import checked_tol


def run(arguments: Namespace) -> CommandOutput:
    try:
        results = verifier.verify_file(arguments.certificate, checked_tol(arguments.tol), sys.stderr.isatty())
    except verifier.CertificateError as error:
        raise InputError(f"{arguments.certificate}: {error}.") from None
    # The record's top-level fields describe the problem with the largest gap.
    worst = max(results, key=lambda result: result.gap)
    record = record_of_verification(worst) | {"problems": list(map(record_of_verification, results))}
    return CommandOutput("\n\n".join(map(str, results)), record, all(results))


def record_of_verification(result: verifier.Verification) -> dict[str, Any]:
    return without_infinities(asdict(result))
