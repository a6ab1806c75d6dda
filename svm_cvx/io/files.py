"""Recognising kinds of file, and turning any failure to read one into a message that names the cause."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from svm_cvx.base.errors import InputError, SVMError, UnsupportedError

PathLike: TypeAlias = str | os.PathLike[str]

# The bytes that files of each kind start with.
ZIP = b"PK\x03\x04"
NPY = b"\x93NUMPY"
PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
BZIP2 = b"BZh"
XZ = b"\xfd7zXZ"
# Kinds of file that users may give by mistake, with their descriptions for messages.
_SIGNATURES: dict[bytes | tuple[bytes, ...], str] = {
    ZIP: "a ZIP archive, as Excel workbooks, .npz files and svm-cvx's own models are",
    NPY: "an .npy file",
    (GZIP, BZIP2, XZ, b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): "compressed, and needs unpacking",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a Python pickle, which could run code if it were opened",
    b"\xd0\xcf\x11\xe0": "an Office document, such as an .xls workbook or one with a password",
    PARQUET + b"\x15": "a Parquet file",
    b"ARROW1": "a Feather file",
    (b"X\n\0\0\0", b"RDX"): "a file of R objects",
    b"\x89HDF": "an HDF5 file",
    b"MATLAB 5.0 MAT": "a MATLAB file",
    b"svm_type ": "a LIBSVM model",
    b"solver_type ": "a LIBLINEAR model",
}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Convert the errors of reading a file to the package's own, with the path in front.

    `kind` describes the expected file, as in "an .npy file". A message follows the path, so it calls the file "it".
    """
    try:
        yield
    except SVMError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeError as error:
        raise InputError(f"{path}: {not_text(getattr(error, 'encoding', 'that was given'))}") from None
    except KeyError as error:
        raise InputError(f"{path} cannot be read as {kind}: it has no entry {error}.") from None
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: it is damaged, and does not unpack ({error}). Get a new copy.") from None
    except (ValueError, TypeError, LookupError, EOFError, RuntimeError, OverflowError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read as {kind}: {str(error).rstrip('.')}.") from None


def not_text(encoding: str) -> str:
    """Return the message for a file that cannot be decoded."""
    return (
        f"it is not text in the encoding {encoding}. If it is text, save it as UTF-8, "
        "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
    )


def warn_ignored(what: str, why: str) -> None:
    warnings.warn(f"{what} is ignored: {why}.", stacklevel=2)


def optional_module(module: str, purpose: str, extra: str) -> Any:
    """Import an optional dependency, or raise an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise UnsupportedError(
            f"{purpose} needs {package}, which is in the extra '{extra}': pip install '.[{extra}]' in a clone of "
            f"svm-cvx, or pip install {package}."
        ) from None


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def require_start(path: Path, signature: bytes, kind: str) -> None:
    """Raise unless the file starts with `signature`. The message names the file's real kind, if that is known."""
    start = start_of(path)
    if start.startswith(signature):
        return
    found = _recognised(start) if start else "empty"
    detail = f" It is {found}." if found else ""
    raise InputError(f"it is not {kind}.{detail}")


def refuse_other_kinds(start: bytes, expected: bytes = b"") -> None:
    """Raise if a file that should be text starts with a known signature other than `expected`."""
    found = _recognised(start)
    if found is None or (expected and start.startswith(expected)):
        return
    advice = "" if expected else " Save it as CSV, or if that applies, set --format."
    raise InputError(f"it is {found}.{advice}")


def _recognised(start: bytes) -> str | None:
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
