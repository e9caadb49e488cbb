"""Users' text, made to stay text in a terminal, a spreadsheet, Markdown or LaTeX."""

import re

# Controls, bytes that are not UTF-8, line separators, and what XML cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\ufffe\uffff]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # At the start of a row, [ and * would be arguments of the line break.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def printable(text: object) -> str:
    """On one line, with escapes for what would act on a terminal or could not be drawn."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def spreadsheet_text(value: object) -> object:
    """A CSV file's cell. A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def markdown_text(value: object) -> str:
    """Escapes markup, the start of a link, and what would make a line a list's item."""
    markup = r"[\\`*\[\]<>|&~$#@!]|\b_|_\b|:(?=//)|(?<=www)\."
    escaped = re.sub(markup, r"\\\g<0>", printable(value).strip())
    return re.sub(r"^(\d*)([-+.)] )", r"\1\\\2", escaped)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))
