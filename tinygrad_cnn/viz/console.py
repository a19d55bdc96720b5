"""Text that can be printed whatever the encoding of `sys.stdout`, such as a Windows code page."""

import re
import sys
import unicodedata

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ᵃᵇᶜᵈᵉⁱʲᵏᵐⁿᵖʳᵗˣʸ"
_NON_ASCII_TOKEN = re.compile(f"[{_SUPERSCRIPTS}]+|[^\\x00-\\x7f]")
_TRANSLITERATIONS = {
    "·": "*",
    "×": "x",
    "…": "...",
    "→": "->",
    "←": "<-",
    "±": "+/-",
    "√": "sqrt ",
    "∂": "d",
    "Σ": "sum ",
}


class ConsoleText(str):
    """A string whose `str` and `repr` go through `make_encodable`, so that printing it cannot raise."""

    def __str__(self) -> str:
        return make_encodable(self)

    def __repr__(self) -> str:
        return make_encodable(super().__repr__())


def make_encodable(text: str) -> str:
    """Return `text` with an ASCII transliteration of each symbol that `sys.stdout` cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def replace_token(match: re.Match[str]) -> str:
        token = match[0]
        return token if token.encode(encoding, "ignore").decode(encoding) == token else _transliterate_token(token)

    return _NON_ASCII_TOKEN.sub(replace_token, text[:])  # the slice is a plain str


def _transliterate_token(token: str) -> str:
    if token in _TRANSLITERATIONS:
        return _TRANSLITERATIONS[token]
    if token[0] in _SUPERSCRIPTS:
        exponent = unicodedata.normalize("NFKC", token).replace("\N{MINUS SIGN}", "-")
        return f"^{exponent}" if len(exponent) == 1 else f"^({exponent})"
    if (name := unicodedata.name(token, "")).startswith("GREEK"):
        letter = name.split()[-1]
        return letter.title() if token.isupper() else letter.lower()
    return token.encode("ascii", "backslashreplace").decode()
