"""Opening text files, which may be compressed or come through a pipe, and refusing those too large to parse."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np

from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.files import BZIP2, GZIP, XZ, ZIP, not_text, refuse_other_kinds

_UNPACKERS: dict[bytes, Any] = {GZIP: gzip.open, BZIP2: bz2.open, XZ: lzma.open}
_BLOCK = 2**18  # bytes read at a time: few enough to stay in the processor's cache while they are scanned
_PER_BYTE = 2  # the number of copies of the text that parsing holds in memory


class Costs(NamedTuple):
    """The bytes of memory that parsing a format takes. Values are counted by their `separators`, or else by spaces."""

    separators: bytes
    per_value: int
    per_line: int


@dataclass(frozen=True)
class TextFile:
    """A text file that has been checked, and can be read as often as needed."""

    content: Path | bytes  # the bytes, if they had to be unpacked or could be read only once
    encoding: str = "utf-8"
    has_spaces: bool = True  # whether there are any below the first line; if not, the parser need not strip padding

    @classmethod
    def checked(cls, path: Path, encoding: str | None, costs: Costs, expected: bytes = b"") -> Self:
        """Scan the whole file, and raise if it is too large to parse or is not text.

        A file that starts with the signature of another kind is refused too, unless that signature is `expected`.
        """
        encoding = encoding or "utf-8"
        try:
            allows_zero_bytes = b"\0" in "text".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding} is not known. Give a name such as cp1252 or utf-16.") from None
        copy = io.BytesIO()
        size = 0
        memory = 0.0
        has_spaces = False
        with path.open("rb") as file:
            stream = _unpacked(file, path)
            needs_copy = stream is not file or not path.is_file()
            for block in _blocks(stream):
                below_first_line = block
                if size == 0:
                    refuse_other_kinds(block, expected)
                    below_first_line = block.partition(b"\n")[2] or block
                has_spaces = has_spaces or b" " in below_first_line
                size += len(block)
                memory += _memory_for(block, costs)
                advice = "Raise the limit, or put the numbers in an .npy file, which is read in chunks."
                require_memory(memory, f"Parsing its first {size / 1e6:,.0f} MB of text", advice)
                if b"\0" in block and not allows_zero_bytes:
                    raise InputError(not_text(encoding))
                if needs_copy:
                    copy.write(block)
        return cls(copy.getvalue() if needs_copy else path.absolute(), encoding, has_spaces)

    def source(self) -> Path | IO[bytes]:
        """Return the input for pandas: the path if possible, since pandas can then parse on several cores."""
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """Yield the lines with their line breaks, and without a byte-order mark. `newline` is as for `open`."""
        stream = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")
        with io.TextIOWrapper(stream, self.encoding, newline=newline) as text:
            if first := text.readline():
                yield first.removeprefix("\ufeff")
            yield from text


def start_of_text(path: Path) -> bytes:
    with path.open("rb") as file:
        return next(_blocks(_unpacked(file, path)), b"")


def _unpacked(file: Any, path: Path) -> IO[bytes]:
    """Return a stream of the file's uncompressed bytes.

    Compression is recognised by content, since a browser may unpack a download and keep its name. A ZIP archive must
    also have the suffix .zip, because workbooks are ZIP archives too.
    """
    start = file.peek()
    if start.startswith(ZIP) and path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"it is a ZIP archive of {len(names)} files. Unpack it, and give one.")
        return archive.open(names[0])
    return next((unpack(file) for signature, unpack in _UNPACKERS.items() if start.startswith(signature)), file)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    try:
        while block := stream.read(_BLOCK):
            yield block
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # The operating system failed, so the content is not to blame.
            raise
        raise InputError(f"it is damaged, and does not unpack ({error}). Get a new copy.") from None


def _memory_for(block: bytes, costs: Costs) -> float:
    """Estimate the bytes that parsing the block takes, by extrapolating from its start."""
    codes = np.frombuffer(block[: _BLOCK // 8], np.uint8)

    def count(marks: bytes) -> float:
        return sum(int(np.count_nonzero(codes == mark)) for mark in marks) * len(block) / len(codes)

    lines = count(b"\n") or count(b"\r")
    values = count(costs.separators) or count(b" ")
    return _PER_BYTE * len(block) + costs.per_line * lines + costs.per_value * values
