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

_BYTES_PER_OBJECT = 100  # for a short string in a list, and for its entry in the array
_END_RECORD = struct.Struct("<4s6xH10x")  # the record that ends a ZIP archive: its signature and its count of entries
_END_SIGNATURE = b"PK\x05\x06"
_MAX_ENTRY_COUNT = 0xFFFF  # that count has 16 bits


def read_npz(path: Path, kind: str) -> dict[str, Vector]:
    """Return the arrays of an .npz file by name. `kind` describes the expected file, for messages.

    The sizes in the arrays' headers are checked against the memory limit before any array is allocated.
    """
    require_start(path, ZIP, kind)
    try:
        with zipfile.ZipFile(path) as archive:
            _require_all_listed(path, archive)
            claimed_bytes = 0
            for name in archive.namelist():
                with archive.open(name) as member:
                    if not name.endswith(".npy"):
                        raise InputError(f"it is not {kind}. It is a ZIP archive of other files, such as {name}.")
                    shape, dtype = _header(member)
                    cells = abs(math.prod(shape))
                    claimed_bytes += cells * dtype.itemsize
                    if dtype.hasobject:
                        claimed_bytes += archive.getinfo(name).file_size + _BYTES_PER_OBJECT * cells
            require_memory(claimed_bytes, "The arrays that it claims to hold", "Large data can go in an .npy file.")
            if failed := archive.testzip():
                raise InputError(f"it is damaged: {failed} fails its checksum. Get a new copy.")
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = _array(member, name)
            return arrays
    except (SVMError, MemoryError):
        raise
    except Exception as error:  # A damaged header can select any decompressor, and each raises its own errors.
        raise InputError("it is damaged: the archive is cut short, or does not unpack. Get a new copy.") from error


def _require_all_listed(path: Path, archive: zipfile.ZipFile) -> None:
    """Raise if the archive's directory lists fewer entries than its end record counts.

    No checksum covers the directory, and `zipfile` does not notice when a wrong length there hides the later entries.
    """
    with path.open("rb") as file:
        file.seek(-_END_RECORD.size - len(archive.comment), os.SEEK_END)
        signature, count = _END_RECORD.unpack(file.read(_END_RECORD.size))
    if signature == _END_SIGNATURE and count != min(len(archive.namelist()), _MAX_ENTRY_COUNT):
        raise InputError("it is damaged: its directory does not list all its arrays. Get a new copy.")


def names_in(path: Path) -> set[str]:
    """Return the names of a ZIP archive's members without their folders, or an empty set for any other file."""
    with reading(path, "an archive"):
        if not (start_of(path).startswith(ZIP) and zipfile.is_zipfile(path)):
            return set()
        with zipfile.ZipFile(path) as archive:
            return {Path(name).name for name in archive.namelist()}


def read_npy(path: Path) -> Vector:
    """Return the array of an .npy file, as a memory map unless it holds Python objects."""
    require_start(path, NPY, "an .npy file")
    with path.open("rb") as file:
        shape, dtype = _header(file)
        size = path.stat().st_size - file.tell()
        cells = abs(math.prod(shape))
        if dtype.hasobject:
            require_memory(size + _BYTES_PER_OBJECT * cells, "Its Python objects", "Save an array of numbers.")
            return _objects(file, shape, "it")
    if size < cells * dtype.itemsize:
        raise InputError(f"it is damaged: it ends before its array of shape {shape} does. Get a new copy.")
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _array(file: IO[bytes], name: str) -> Vector:
    shape, dtype = _header(file)
    if dtype.hasobject:
        return _objects(file, shape, name)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


class _PickledCall:
    """A substitute for every class and function that a pickle names. It only records its arguments and state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """An unpickler that imports and runs nothing."""

    def find_class(self, module: str, name: str) -> type:
        return _PickledCall


def _objects(file: IO[bytes], shape: tuple[int, ...], name: str) -> Vector:
    """Return an array of objects, such as a pandas column of text, which NumPy stores as a pickle.

    The last entry of the pickled array's state is the list of its items.
    """
    try:
        items = [_python_scalar(item) for item in _InertUnpickler(file).load().state[-1]]
    except (pickle.UnpicklingError, AttributeError, TypeError, ValueError, LookupError):
        raise InputError(
            f"{name} holds Python objects other than text and numbers, such as None or a sparse matrix. "
            "Save plain arrays, with no missing values; sparse rows can go in LIBSVM text."
        ) from None
    return np.array(items, dtype=object).reshape(shape)


def _python_scalar(item: Any) -> str | bytes | int | float:
    if isinstance(item, str | bytes | int | float):
        return item
    # Any other acceptable item is a NumPy scalar, which is pickled as its dtype and its bytes.
    dtype, content = item.arguments
    byte_order = dtype.state[1]
    type_code = dtype.arguments[0]
    return np.frombuffer(content, byte_order + type_code).item()
