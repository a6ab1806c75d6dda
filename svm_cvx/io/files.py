"""Reading that ends in a message rather than a traceback, and writing that is all or nothing."""

import csv
import gzip
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError, SVMError
from svm_cvx.base.limits import require_memory

PathLike: TypeAlias = str | os.PathLike[str]

_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except SVMError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not {kind} ({type(error).__name__}: {error}).") from None


def opened(path: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, **options)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def read_arrays(path: Path) -> dict[str, Vector]:
    """The arrays of an .npz file. What they claim to need is checked before any memory is taken."""
    with zipfile.ZipFile(path) as archive:
        claimed = 0
        for name in archive.namelist():
            with archive.open(name) as member:
                is_first = np.lib.format.read_magic(member) == (1, 0)
                read_header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
                shape, _, dtype = read_header(member)
            claimed += abs(math.prod(shape)) * dtype.itemsize
        require_memory(claimed, "The arrays that it claims to hold", "Large data can go in an .npy file.")
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
