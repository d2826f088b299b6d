"""Any text as LaTeX, and the preamble that it needs."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

# The characters whose macros in pylatexenc compile without further packages. Many of its others do not.
_DEFAULT_CHARACTERS = re.compile(
    r"[\xa0-\u0148\u014a-\u017f\u0386-\u038f\u0391-\u03ce\u2000-\u2010\u2012-\u2034\u2039-\u20ac"
    r"℃℉№™←↑→↓↔⇒⇔∂∆∑−√∝∞∩∈≈≠≡≤≥⋅]"
)
_T1_CHARACTERS = re.compile("[«»ÐÞðþĄąĐđĘęĮįŊŋŲų\u201a„\u2039\u203a]")
_T2A_CHARACTERS = re.compile(
    r"[\u0400-\u045f\u0490-\u0493\u0496-\u049d\u04a2\u04a3\u04ae-\u04b3\u04ba\u04bb\u04d0-\u04df\u04e2-\u04e9]"
)
# LaTeX's default font has other glyphs for these.
_ASCII_MACROS = {"|": r"{\textbar}", "`": r"{\textasciigrave}"}
# By combining mark, for the accented letters that pylatexenc lacks, as in Romanian and Vietnamese.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030c\u0323", "`'^~=u.\"vd", strict=True)
)
_ACCENTS["\u0326"] = "textcommabelow"
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=,)(?=,)|(?<=')(?=')")  # between two characters that would merge

type FontEncoding = Literal["default", "T1", "T2A", "unicode"]


@dataclass
class LatexEscaper:
    """Escapes text, and records the font encodings that it needs."""

    encoder: Any  # pylatexenc's
    encodings: set[FontEncoding] = field(default_factory=set)

    def escape_text(self, text: object) -> str:
        runs = groupby(unicodedata.normalize("NFC", str(text)), self.find_encoding)
        return "".join(self._escape_run("".join(run), encoding) for encoding, run in runs)

    def escape_number(self, text: object) -> str:
        return re.sub(r"(?<!\w)-", "$-$", self.escape_text(text))

    def format_header(self) -> str:
        """Return the comment that names the preamble for all the text escaped so far."""
        options = "T2A,T1" if "T2A" in self.encodings else "T1" * ("T1" in self.encodings)
        header = r"% Needs \usepackage{booktabs}" + rf" and \usepackage[{options}]{{fontenc}}" * bool(options)
        if "unicode" in self.encodings:
            header += (
                ".\n% Some characters need LuaLaTeX or XeLaTeX, with fontspec and a font that has them."
                "\n% pdfLaTeX prints their code points instead"
            )
        return f"{header}.\n"

    def find_encoding(self, character: str) -> FontEncoding:
        if character.isascii():
            return "default"
        if self.encoder.unicode_to_latex(character) == character:  # it has no macro
            return "default" if _compose_accents(character) else "unicode"
        if _T1_CHARACTERS.match(character):
            return "T1"
        if _T2A_CHARACTERS.match(character):
            return "T2A"
        return "default" if _DEFAULT_CHARACTERS.match(character) else "unicode"

    def _escape_run(self, run: str, encoding: FontEncoding) -> str:
        self.encodings.add(encoding)
        if encoding == "unicode":  # only the Unicode engines define \Umathchar
            code_points = " ".join(f"U+{ord(character):04X}" for character in run)
            return rf"{{\ifdefined\Umathchar {run}\else[{code_points}]\fi}}"
        source = r"{\kern0pt}".join(
            "".join(map(self._encode_character, part)) for part in _LIGATURE.split(run)
        )
        return rf"{{\fontencoding{{T2A}}\selectfont {source}}}" if encoding == "T2A" else source

    def _encode_character(self, character: str) -> str:
        source = _ASCII_MACROS.get(character) or self.encoder.unicode_to_latex(character)
        return source if source.isascii() else _compose_accents(character)


def _compose_accents(character: str) -> str:
    """Return the character as an ASCII letter with accents, or an empty string if it is not one."""
    source, *marks = list(unicodedata.normalize("NFD", character))
    if not (source.isascii() and source.isalpha() and _ACCENTS.keys() >= set(marks)):
        return ""
    for mark in sorted(marks, key=unicodedata.combining, reverse=True):  # those above the letter first
        source = rf"\{_ACCENTS[mark]}{{{source}}}"
    return source
