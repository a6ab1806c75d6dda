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
    """Return the text, spelling out what standard output cannot encode: Σαᵢ ≤ C becomes sum alpha_i <= C."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if _can_encode(text, encoding):
        return text
    result = ""
    follows_spelled = False
    for mark, characters in groupby(text, _script_mark):
        run = "".join(characters)
        pieces = [run] if mark else list(run)  # a run of subscripts or superscripts shares one mark
        for piece in pieces:
            shown = piece if _can_encode(piece, encoding) else _spelled(piece, mark)
            is_spelled = shown != piece and not shown.startswith("\\")
            # A space keeps a spelled-out symbol from running into a neighbouring letter or digit.
            if (is_spelled or follows_spelled) and re.fullmatch(r"[a-zA-Z0-9]{2}", result[-1:] + shown[0]):
                result += " "
            result += shown
            follows_spelled = is_spelled
    return result


def _can_encode(text: str, encoding: str) -> bool:
    return text.encode(encoding, "replace").decode(encoding) == text


def _script_mark(character: str) -> str:
    """Return "_" for a subscript, "^" for a superscript, and "" for any other character."""
    return _SCRIPT_MARKS.get(unicodedata.decomposition(character).partition(" ")[0], "")


def _spelled(piece: str, mark: str = "") -> str:
    """Return a character, or a run of subscripts or superscripts, in ASCII. An unknown character is escaped."""
    if mark:
        return mark + "".join(map(_spelled, unicodedata.normalize("NFKC", piece)))
    if piece in _SYMBOLS:
        return _SYMBOLS[piece]
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(piece, ""))
    if greek:
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return piece.encode("ascii", "backslashreplace").decode()
