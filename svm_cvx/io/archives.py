"""NumPy's .npy and .npz files, read without running any code that they hold."""

import math
import os
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError, SVMError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.files import NPY, ZIP, reading, require_start, start_of

_PER_OBJECT = 100  # bytes for a short string in a list, and for its place in the array
_END_RECORD, _END_SIGNATURE = struct.Struct("<4s6xH10x"), b"PK\x05\x06"  # its signature, and its count of entries
_MOST_COUNTED = 0xFFFF


def read_npz(path: Path, kind: str) -> dict[str, Vector]:
    """What the arrays claim to need is checked before any memory is taken."""
    require_start(path, ZIP, kind)
    try:
        with zipfile.ZipFile(path) as archive:
            _require_all_listed(path, archive)
            claimed, arrays = 0, {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    if not name.endswith(".npy"):
                        raise InputError(f"it is not {kind}. It is a ZIP archive of other files, such as {name}.")
                    shape, dtype = _header(member)
                    claimed += abs(math.prod(shape)) * dtype.itemsize
                    claimed += dtype.hasobject * (archive.getinfo(name).file_size + _PER_OBJECT * abs(math.prod(shape)))
            require_memory(claimed, "The arrays that it claims to hold", "Large data can go in an .npy file.")
            if failed := archive.testzip():
                raise InputError(f"it is damaged: {failed} fails its checksum. Get a new copy.")
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = _array(member, name)
            return arrays
    except (SVMError, MemoryError):
        raise
    except Exception as error:  # one wrong bit can name any method of compression, and each has errors of its own
        raise InputError("it is damaged: the archive is cut short, or does not unpack. Get a new copy.") from error


def _require_all_listed(path: Path, archive: zipfile.ZipFile) -> None:
    """No checksum covers a ZIP's directory, and one wrong length there hides the entries after it.

    `zipfile` does not notice, but the record that ends the archive counts the entries.
    """
    with path.open("rb") as file:
        file.seek(-_END_RECORD.size - len(archive.comment), os.SEEK_END)
        signature, count = _END_RECORD.unpack(file.read(_END_RECORD.size))
    if signature == _END_SIGNATURE and count != min(len(archive.namelist()), _MOST_COUNTED):
        raise InputError("it is damaged: its directory does not list all its arrays. Get a new copy.")


def names_in(path: Path) -> set[str]:
    """The names of an archive's members, without their folders. Any other kind of file has none."""
    with reading(path, "an archive"):
        if not (start_of(path).startswith(ZIP) and zipfile.is_zipfile(path)):
            return set()
        with zipfile.ZipFile(path) as archive:
            return {Path(name).name for name in archive.namelist()}


def read_npy(path: Path) -> Vector:
    """A memory map, unless the file holds Python objects."""
    require_start(path, NPY, "an .npy file")
    with path.open("rb") as file:
        shape, dtype = _header(file)
        size, cells = path.stat().st_size - file.tell(), abs(math.prod(shape))
        if dtype.hasobject:
            require_memory(size + _PER_OBJECT * cells, "Its Python objects", "Save an array of numbers.")
            return _objects(file, shape, "it")
    if size < cells * dtype.itemsize:
        raise InputError(f"it is damaged: it ends before its array of shape {shape} does. Get a new copy.")
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _array(file: IO[bytes], name: str) -> Vector:
    shape, dtype = _header(file)
    if dtype.hasobject:
        return _objects(file, shape, name)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


class _PickledCall:
    """Stands in for every class and function that a pickle names, and only notes what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _PickledCall


def _objects(file: IO[bytes], shape: tuple[int, ...], name: str) -> Vector:
    """NumPy pickles an array of objects, such as a pandas column of text. The last of its state is the items."""
    try:
        items = [_plain(item) for item in _InertUnpickler(file).load().state[-1]]
    except (pickle.UnpicklingError, AttributeError, TypeError, ValueError, LookupError):
        raise InputError(
            f"{name} holds Python objects other than text and numbers, such as None or a sparse matrix. "
            "Save plain arrays, with no missing values; sparse rows can go in LIBSVM text."
        ) from None
    return np.array(items, dtype=object).reshape(shape)


def _plain(item: Any) -> str | bytes | int | float:
    if isinstance(item, str | bytes | int | float):
        return item
    dtype, content = item.arguments  # a NumPy scalar; the state of its type has the byte order
    return np.frombuffer(content, dtype.state[1] + dtype.arguments[0]).item()
