"""Text that the console can show, whatever its encoding."""

import re
import sys
import unicodedata
from itertools import groupby

_SYMBOLS = {
    "−": "-", "–": "-", "—": "-", "·": "*", "×": "x", "±": "+-", "½": "(1/2)", "′": "'", "…": "...",
    "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "→": "->", "‖": "||", "‘": "'", "’": "'", "“": '"', "”": '"',
    "Σ": "sum", "∑": "sum", "√": "sqrt", "∞": "inf", "∈": "in", "∇": "grad", "λ": "lambda", "Λ": "Lambda",
    "∓": "-+", "∂": "d", "∋": "contains",
}  # fmt: skip
_SCRIPT_MARKS = {"<sub>": "_", "<super>": "^"}


def legible(text: str) -> str:
    """The text, with what standard output cannot encode spelled out: Σαᵢ ≤ C becomes sum alpha_i <= C."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if _can_encode(text, encoding):
        return text
    result, after_word = "", False
    for mark, run in groupby(text, _script_mark):
        for piece in ["".join(run)] if mark else run:
            shown = piece if _can_encode(piece, encoding) else _spelled(piece, mark)
            is_word = shown != piece and not shown.startswith("\\")
            if (is_word or after_word) and re.fullmatch(r"[a-zA-Z0-9]{2}", result[-1:] + shown[0]):
                result += " "
            result, after_word = result + shown, is_word
    return result


def _can_encode(text: str, encoding: str) -> bool:
    return text.encode(encoding, "replace").decode(encoding) == text


def _script_mark(character: str) -> str:
    return _SCRIPT_MARKS.get(unicodedata.decomposition(character).partition(" ")[0], "")


def _spelled(piece: str, mark: str = "") -> str:
    """A character, or a run of subscripts or superscripts, in ASCII. What has no spelling keeps its code."""
    if mark:
        return mark + "".join(map(_spelled, unicodedata.normalize("NFKC", piece)))
    if piece in _SYMBOLS:
        return _SYMBOLS[piece]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(piece, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return piece.encode("ascii", "backslashreplace").decode()
