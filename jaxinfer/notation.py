"""Numbers with their errors, and equations made of them: as text, LaTeX and HTML."""

import html
import math
import re
from collections.abc import Iterable, Sequence

_WIDTH = 100  # characters in a line of text
_TERMS_PER_LINE = 3  # of LaTeX
_GREEK = re.compile(
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi"
    "|omega"
)
_ESCAPES = {c: "\\" + c for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
}


def with_error(value: float, error: float) -> str:
    """Such as 1.234 ± 0.056: two digits of the error, and at most seven of the value."""
    if not (error > 0 and math.isfinite(value)):
        return f"{value:.6g}"
    if error == math.inf:
        return f"{value:.6g} ± inf"
    if value == 0 and error < 1e-5:
        return f"0 ± {error:.1e}"
    size = math.floor(math.log10(max(abs(value), error)))
    power = 0 if -6 < size < 6 else size
    places = max(min(1 - math.floor(math.log10(error)), 6 - size) + power, 0)
    shown = max(error / 10.0**power, 10.0**-places)
    suffix = f"e{power}" if power else ""
    return f"{value / 10.0**power:z.{places}f}{suffix} ± {shown:.{places}f}{suffix}"


def combination(multiples: Iterable[int], names: Iterable[str]) -> str:
    """Whole multiples of variables, such as 2*x - y."""
    parts = [
        f"{'+' if n > 0 else '-'} {'' if abs(n) == 1 else f'{abs(n)}*'}{name}"
        for n, name in zip(multiples, names, strict=True)
        if n
    ]
    return re.sub("^- ", "-", " ".join(parts).removeprefix("+ "))


def _summands(
    terms: Iterable[str], values: Iterable[float], errors: Iterable[float]
) -> list[tuple[str, str, str]]:
    """The sign, the size and the name of each term that is not fixed at zero."""
    rows = zip(terms, values, errors, strict=True)
    return [("-" if c < 0 else "+", with_error(abs(c), e), term) for term, c, e in rows if c or e]


def equation(
    left: str, terms: Iterable[str], values: Iterable[float], errors: Iterable[float], known: bool
) -> str:
    """A weighted sum of terms as text, after a `known` part if there is one."""
    parts = ["+ known"] * known + [
        f"{sign} ({size}){'' if term == '1' else ' ' + term}"
        for sign, size, term in _summands(terms, values, errors)
    ]
    text = f"{left} = " + (parts[0].removeprefix("+ ").replace("- (", "-(", 1) if parts else "0")
    for part in parts[1:]:
        text += ("\n    " if len(text.rpartition("\n")[2]) + len(part) >= _WIDTH else " ") + part
    return text


def latex_equation(
    left: str,
    terms: Iterable[str],
    values: Iterable[float],
    errors: Iterable[float],
    known: bool,
    names: Sequence[str],
) -> str:
    """`equation` as a row of `aligned`. `left` is LaTeX, and the terms are in these variables."""
    parts = [r"+ \text{known}"] * known
    for sign, size, term in _summands(terms, values, errors):
        power = re.search(r"e(-?\d+) ", size)
        size = size.replace(f"e{power[1]}", "") if power else size
        size = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", size).replace("±", r"\pm")
        scale = rf" \times 10^{{{power[1]}}}" if power else ""
        factor = "" if term == "1" else r"\, " + _latex_term(term, names)
        parts.append(f"{sign} ({size}){scale}{factor}")
    lines = [parts[i : i + _TERMS_PER_LINE] for i in range(0, len(parts), _TERMS_PER_LINE)]
    right = " \\\\\n  &\\quad ".join(map(" ".join, lines))
    return f"{left} &= {right.removeprefix('+ ') or 0}"


def aligned(rows: Iterable[str]) -> str:
    """The `aligned` environment of amsmath."""
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def symbol(name: str, dots: int = 0) -> str:
    """A variable, or its first or second derivative. What is no plain symbol is set as text."""
    if name.endswith("'") and dots < 2:
        return symbol(name[:-1], dots + 1)
    if shifted := re.fullmatch(r"(.+)\[([+-]\d+)\]", name):  # a map's earlier or later value
        return f"{{{symbol(shifted[1])}}}_{{n{shifted[2]}}}"
    if plain := re.fullmatch(rf"([A-Za-z]|{_GREEK.pattern})_?(\d*)", name):
        letter = plain[1] if len(plain[1]) == 1 else "\\" + plain[1]
        index = f"_{{{plain[2]}}}" if plain[2] else ""
    else:
        letter, index = _text(name), ""
    return (f"\\{'d' * dots}ot{{{letter}}}" if dots else letter) + index


def _text(words: str) -> str:
    return r"\text{" + "".join(_ESCAPES.get(c, c) for c in words) + "}"


def _latex_term(term: str, names: Sequence[str]) -> str:
    variables = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    tokens = rf"({variables})(?!\w)|\^(-?\d+)|(sin|cos|exp|log|tanh)(?=\()|([-+/(),. \d*])|(\w+|.)"

    def translate(token: re.Match[str]) -> str:
        name, power, function, plain, other = token.groups()
        if name:
            return symbol(name)
        if power or function:
            return f"^{{{power}}}" if power else "\\" + function
        return plain.replace("*", " ") if plain else symbol(other)

    return re.sub(tokens, translate, term, flags=re.S)


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> str:
    """A table whose first column holds labels, with plain text below it."""

    def row(cells: Sequence[str], tag: str) -> str:
        label, *rest = (html.escape(str(cell)) for cell in cells)
        return f"<tr><th>{label}</th>" + "".join(f"<{tag}>{c}</{tag}>" for c in rest) + "</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    table = f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>"
    below = f"<pre>{html.escape(note)}</pre>" if note else ""
    return without_mathematics(table + below)


def without_mathematics(page: str) -> str:
    """A notebook would otherwise typeset a name that has dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>'
