"""Comparisons as the table of a paper: `table.tex` and `table.md`."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from datamodules.atomic import atomic_path
from zoo.records.ranking import LEVEL, Ranking, Spread, Standing, paired_p_value
from zoo.tasks.scores import LOWER_IS_BETTER

FILES = ("table.tex", "table.md")
_NOTE = (
    "{part} scores, as mean ± deviation over {runs}. The best mean of a column is in bold, and "
    "those within its noise are {marked} (paired t-test, {level:.0%} level)."
)
_TEX = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "ß": r"\ss{}",
    **{letter: f"{{{letter}}}" for letter in "[]*-'"},  # or they would join what stands before
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# It compiles alone, and can also be \input into a document that loads booktabs.
_ALONE = r"\expandafter\ifx\csname @nodocument\endcsname\relax\else"
_OPENING = (
    r"\let\endzootable\relax" + f"\n{_ALONE}\n"
    r"\documentclass{article}\usepackage{booktabs}\def\endzootable{\end{document}}\begin{document}"
    "\n" + r"\fi"
)


class _Cell(NamedTuple):
    score: Spread | None
    mark: Literal["best", "close", ""] = ""
    digits: int = 0
    failed: int = 0


def write_tables(folder: Path, rankings: Mapping[str, Ranking]) -> None:
    """Write a row for each model and setting, and a column for each of the named `rankings`."""
    every = [run for ranking in rankings.values() for run in ranking.runs]
    part = "test" if any(run.test is not None for run in every) else "val"
    settings = {k: v for ranking in rankings.values() for k, v in ranking.settings.items()}
    names = list(dict.fromkeys(run.model for run in every))
    keys = list(dict.fromkeys(["model", *(key for own in settings.values() for key in own)]))
    labels = [[{"model": n, **settings.get(n, {})}.get(key, "") for key in keys] for n in names]
    columns = [_column(ranking, part, names) for ranking in rankings.values()]
    rows = list(zip(labels, zip(*columns, strict=True), strict=True))
    counts = sorted({len(one.runs) for ranking in rankings.values() for one in ranking.standings})
    runs = f"{' or '.join(map(str, counts))} run{'s' * (counts != [1])}"
    note = _NOTE.format(
        part="Test" if part == "test" else "Validation", runs=runs, marked="{}", level=LEVEL
    )
    heads = [
        (f"{name} {own.metric}".strip(), own.metric in LOWER_IS_BETTER)
        for name, own in rankings.items()
    ]
    for file, render in zip(FILES, (_tex, _markdown), strict=True):
        with atomic_path(folder / file) as scratch:
            scratch.write_text(render(keys, heads, rows, note), encoding="utf-8", errors="replace")


def _column(ranking: Ranking, part: str, names: Sequence[str]) -> list[_Cell]:
    standings = {one.model: one for one in ranking.standings}
    scored = [one for one in ranking.standings if getattr(one, part)]
    if not scored:
        return [_Cell(None)] * len(names)
    sign = 1 if ranking.metric in LOWER_IS_BETTER else -1
    best = min(scored, key=lambda one: (one.failed > 0, sign * getattr(one, part).mean))
    top = getattr(best, part).mean
    digits = max(0, 2 - math.floor(math.log10(abs(top) or 1))) if top != 1 else 3

    def cell(one: Standing | None) -> _Cell:
        if one is None or (score := getattr(one, part)) is None:
            return _Cell(None)
        if score.mean == top and one.failed == best.failed:
            return _Cell(score, "best", digits, one.failed)
        p_value = paired_p_value(one.runs, best.runs, part)
        return _Cell(score, "close" if p_value and p_value >= LEVEL else "", digits, one.failed)

    return [cell(standings.get(name)) for name in names]


Rows = Sequence[tuple[Sequence[str], Sequence[_Cell]]]


def _numbers(cell: _Cell, minus: str, between: str) -> str:
    assert cell.score is not None
    shown = (f"{value:.{cell.digits}f}" for value in cell.score if value is not None)
    return between.join(shown).replace("-", minus) + f" ({cell.failed} failed)" * bool(cell.failed)


def _tex(keys: Sequence[str], heads: Sequence[tuple[str, bool]], rows: Rows, note: str) -> str:
    def shown(cell: _Cell) -> str:
        if cell.score is None:
            return "--"
        text = _numbers(cell, "$-$", r" $\pm$ ")
        return {"best": rf"\textbf{{{text}}}", "close": rf"\underline{{{text}}}"}.get(
            cell.mark, text
        )

    arrows = (f"{_in_tex(name)} $\\{'down' if lower else 'up'}arrow$" for name, lower in heads)
    lines = [[*map(_in_tex, keys), *arrows]]
    lines += [[*map(_in_tex, labels), *map(shown, cells)] for labels, cells in rows]
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    table = [r"\begin{table}", r"\centering", rf"\caption{{{_in_tex(note.format('underlined'))}}}"]
    table += [rf"\begin{{tabular}}{{{'l' * len(keys)}{'r' * len(heads)}}}", r"\toprule", head]
    table += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([_OPENING, *table, r"\endzootable", ""])


def _in_tex(text: str) -> str:
    """Return LaTeX that prints the text, under any engine. pdfTeX numbers the letters it lacks."""

    def one(letter: str) -> str:
        if letter in _TEX or letter.isascii() or not letter.isprintable():
            return _TEX.get(letter, letter if letter.isprintable() else " ")
        base, *marks = list(unicodedata.normalize("NFD", letter))
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
        return rf"\ifdefined\Umathcode{{{letter}}}\else{{[U+{ord(letter):04X}]}}\fi{{}}"

    return "".join(map(one, unicodedata.normalize("NFC", text)))


def _markdown(keys: Sequence[str], heads: Sequence[tuple[str, bool]], rows: Rows, note: str) -> str:
    def shown(cell: _Cell) -> str:
        stars = {"best": "**", "close": "*"}.get(cell.mark, "")
        return "–" if cell.score is None else f"{stars}{_numbers(cell, '-', ' ± ')}{stars}"

    arrows = (f"{_in_markdown(name)} {'↓' if lower else '↑'}" for name, lower in heads)
    lines = [[*map(_in_markdown, keys), *arrows], ["---"] * len(keys) + ["--:"] * len(heads)]
    lines += [[*map(_in_markdown, labels), *map(shown, cells)] for labels, cells in rows]
    return "\n".join([*(f"| {' | '.join(x)} |" for x in lines), "", note.format("in italics"), ""])


def _in_markdown(text: str) -> str:
    """An underscore within a word is plain already."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
