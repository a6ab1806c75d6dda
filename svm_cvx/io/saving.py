"""Atomic writing: a file is replaced only by a complete new one, which takes over its name and permissions."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from svm_cvx.base.errors import InputError

# A path in these folders, such as /dev/stdout, counts as a stream even if it is redirected to a regular file.
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None


def require_writable(path: Path) -> None:
    with _writing(path):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path} cannot be written: it is read-only.")
        folder = Path(os.path.realpath(path)).parent
        if not (is_stream(path) or os.access(folder, os.W_OK)):
            raise InputError(
                f"{path} cannot be written: its folder, {folder}, is read-only. A save goes to a new file that then "
                "takes the name, so that a failure loses nothing. Choose another folder."
            )


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe or a device, which must be written to and not replaced."""
    return path.parent in _STREAM_FOLDERS or (path.exists() and not path.is_file())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a buffer, and write its content to `path` only if the block ends without an error."""
    require_writable(path)
    with _writing(path):
        content = io.BytesIO()
        yield content
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(content.getbuffer())
        else:
            _replace_atomically(Path(os.path.realpath(path)), content)


def _replace_atomically(target: Path, content: io.BytesIO) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_permissions(target, draft)  # before writing, so that others never see private content
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """Give the new file the old one's permissions, and also its group and owner if this user is allowed to."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    shutil.copystat(old, new)
