"""Text in a LaTeX table: how it is escaped, how wide it is, and where it may break."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

FONT_SIZE, LINE_HEIGHT = 8, 9.5  # points, whatever the document's own size is
LONGEST_PART = 75  # points, beyond which a word may be broken anywhere
BLANK_DIGIT = "\N{FIGURE SPACE}"

_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in '[]*"`'},  # after a row's end, [ and * would be options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "−": "$-$",
    "→": r"$\rightarrow$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "·": r"$\cdot$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "\N{SCRIPT SMALL L}": r"$\ell$",
    "²": "$^2$",
    "₂": "$_2$",
    BLANK_DIGIT: r"\phantom{0}",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
# Beyond ASCII, pdfLaTeX stops at all but a few characters.
_UNKNOWN = re.compile(
    f"[^ -~{_GREEK}{re.escape(''.join(_ESCAPES))}\u2013\u2014\u2018\u2019“”"
    "À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ģŁ-ňŌ-ťŨ-űŴ-ž]"
)

# The widths of Computer Modern's characters, rounded up. Times is narrower.
_POINTS = {
    "il.,:;!'`[]|": 2.4,
    " -fj": 2.9,
    "Irst()": 3.4,
    "cez": 3.85,
    f"0123456789ago/*?↑↓{BLANK_DIGIT}": 4.26,
    'bdhknpquvxyJS$"\\{}': 4.8,
    "EFLPZ": 5.8,
    "ABCDGHKNOQRTUVXYw+=−±×&<>_~^αβγδεζηθικλμνξπρστυφχψω": 6.68,
    "Mm#%@": 7.8,
}
_WIDTHS = {sign: points for signs, points in _POINTS.items() for sign in signs}
_WIDEST = 8.8
_BOLD = 1.16

_BETWEEN_WORDS = re.compile(r"(?<!=) (?![=↑↓])")
_WITHIN_A_WORD = re.compile(r"(?<=[ +/:=,_])(?=[^ +'↑↓])|(?<=\.)(?=\D)")


def printable(text: str) -> str:
    """The text on one line, with a character's code wherever pdfLaTeX has no sign for it."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return _UNKNOWN.sub(lambda found: f"[U+{ord(found[0]):04X}]", text)


def escaped(text: str) -> str:
    """Printable text as LaTeX."""

    def escape(sign: str) -> str:
        if sign in _GREEK:  # pdfLaTeX has these in mathematics only
            name = unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")
            return f"$\\{name.lower() if sign.islower() else name.title()}$"
        return _ESCAPES.get(sign, sign)

    return re.sub("-(?=-)", "-{}", "".join(map(escape, text)))  # or two would become a dash


@lru_cache(maxsize=10_000)
def points(text: str, is_bold: bool = False) -> float:
    """The most width that the text takes on one line."""
    return sum(_WIDTHS.get(sign, _WIDEST) for sign in text) * (_BOLD if is_bold else 1)


def widest_part(text: str) -> float:
    """The width of the longest stretch that has no good place to break."""
    words = _BETWEEN_WORDS.split(text)
    return max(points(part) for word in words for part in _WITHIN_A_WORD.split(word))


def breakable(text: str, width: float) -> str:
    """The text as LaTeX that can be wrapped to `width`, or to any greater width."""
    words = (map(escaped, _parts(word, width)) for word in _BETWEEN_WORDS.split(text))
    return " ".join(r"\allowbreak{}".join(parts).replace(" ", "~") for parts in words)


def wrapped(text: str, width: float, least: float | None = None) -> list[str]:
    """The text in lines of at most `width`. Only a word that is wider than `least` is broken."""
    if points(text) <= width:
        return [text]
    lines, used = [""], 0.0
    for word in _BETWEEN_WORDS.split(text):
        for place, part in enumerate(_parts(word, least or width)):
            added = part if place or not used else f" {part}"
            if used + points(added) > width and used:
                lines.append("")
                added, used = part, 0
            lines[-1] += added
            used += points(added)
    return lines


def _parts(word: str, width: float) -> Iterator[str]:
    """A word in parts of at most `width`: whole, or else broken at its signs, or else anywhere.

    Eight characters always fit, since no word is broken for a width below `LONGEST_PART`.
    """
    for part in [word] if points(word) <= width else _WITHIN_A_WORD.split(word):
        yield from [part] if points(part) <= width else re.findall(".{1,8}", part)
