"""Train the runs behind the tables of docs/results.md, and print those tables.

    python benchmarks/results.py [TABLE ...] [--runs DIR] [--seeds N]

The tables are baselines, idgl, attacks, gssc, gpm, shift and fgl. Finished runs are kept and
interrupted ones resume. "Paper" columns are quoted, not measured; docs/results.md gives their
sources.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from accuracy import RATES, results_of, rows, summary
from matplotlib.figure import Figure

# Given a row of `accuracy.rows` and a number of seeds, the result.json of each run.
Results = Callable[[str, int], list[dict]]
Lines = Iterator[list[str]]
SCORES = ["Runs", "Epochs", "Validation", "Test"]
SECOND_HAND = "Paper, second-hand"
ATTACK_TITLES = {
    "deletion": "Each edge is deleted with probability p",
    "addition": "Each unlinked pair is linked with probability p",
}


def scores(results: list[dict], digits: int = 4) -> list[str]:
    epochs = statistics.mean(result["epochs"] for result in results)
    parts = (summary(results, part, digits) for part in ("val", "test"))
    return [str(len(results)), f"{epochs:.0f}", *parts]


def group(titles: list[str], lines: list[list[str]], paper: str | None = None) -> Lines:
    """One data set's lines. Only the first, the method's own, has the titles and paper's figure."""
    for index, line in enumerate(lines):
        before, after = ([""] * len(titles), "") if index else (titles, paper or "")
        yield [*before, *line, *([] if paper is None else [after])]


def baselines(results: Results) -> Lines:
    yield ["Data", "Split", "Model", *SCORES, SECOND_HAND]
    for data, split, seeds, models, paper in (
        ("Computers", "60/20/20", 3, ("GAT", "GCN", "SAGE"), "94.1"),
        ("Photo", "60/20/20", 3, ("SAGE",), "96.8"),
        ("Chameleon-filtered", "10 splits", 10, ("GCN",), "46.3"),
        ("Squirrel-filtered", "10 splits", 10, ("GCN",), "45.0"),
    ):
        lines = [[m, *scores(results(f"{data}/{m}".lower(), seeds))] for m in (*models, "Trees")]
        yield from group([data, split], lines, paper)


def idgl(results: Results) -> Lines:
    yield ["Data", "Model", *SCORES, "Seconds", "Peak MB"]
    sets = {"Wine": 5, "Cancer": 5, "Digits": 3, "Cora": 5, "CiteSeer": 3, "PubMed": 3}
    for data, seeds in sets.items():
        recipes = {"IDGL": f"{data}/idgl", "IDGL-ANCH": f"{data}-anchor/idgl"}
        if data == "PubMed":  # too large for all pairs
            recipes = {"IDGL-ANCH": f"{data}/idgl"}
        lines = []
        for title, name in (recipes | {m: f"{data}/{m}" for m in ("GCN", "Trees")}).items():
            found = results(name.lower(), 1 if name == "Digits/idgl" else seeds)  # which is slow
            costs = ([run[key] for run in found] for key in ("seconds", "peak_memory_mb"))
            lines.append([title, *scores(found), *(f"{statistics.median(c):.0f}" for c in costs)])
        yield from group([data], lines)


def attacks(results: Results) -> Lines:
    yield ["Attack", "Model", *(f"p = {p}" for p in RATES)]
    for attack, title in ATTACK_TITLES.items():
        lines = [
            [m, *(summary(results(f"{attack}-{p}/{m.lower()}", 3), "test") for p in RATES)]
            for m in ("IDGL", "GCN")
        ]
        yield from group([title], lines)


def draw_attacks(results: Results, file: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (attack, title) in zip(panels, ATTACK_TITLES.items(), strict=True):
        rates = [0, *map(float, RATES)]
        for model, clean in (("IDGL", "cora-anchor"), ("GCN", "cora")):
            names = (
                f"{data}/{model.lower()}" for data in (clean, *(f"{attack}-{p}" for p in RATES))
            )
            found = np.array([[100 * run["test"] for run in results(name, 3)] for name in names])
            axes.errorbar(rates, found.mean(1), found.std(1), marker="o", capsize=3, label=model)
        axes.set(title=title, xlabel="p", xticks=rates)
    panels[0].set_ylabel("Test accuracy, %")
    panels[0].legend()
    figure.savefig(file, dpi=100)


def gssc(results: Results) -> Lines:
    yield ["Data", "Score", "Model", *SCORES, SECOND_HAND]
    for name, data, score, paper in (
        ("zinc", "ZINC-12k", "MAE ↓", ""),
        ("cycles3", "3-cycles", "Normalised MAE ↓", "0.0002"),
        ("cycles4", "4-cycles", "Normalised MAE ↓", "0.0013"),
        ("cycles5", "5-cycles", "Normalised MAE ↓", "0.0113"),
        ("molhiv", "ogbg-molhiv", "ROC-AUC ↑", ""),
        ("peptides-func", "Peptides-func", "AP ↑", "0.7081"),
    ):
        runs = {"GSSC": ("gssc", 3 if "cycles" in name else 1)}
        if name == "zinc":
            runs |= {"GSSC, global branch off": ("gssc-local", 1), "GPS": ("gps", 1)}
        runs |= {"GIN": ("gin", 1), "Trees": ("trees", 1)}
        if name == "molhiv":
            runs |= {"Trees": ("trees", 3), "Trees, as a forest": ("forest", 3)}
        lines = []
        for title, (model, seeds) in runs.items():
            rough = model in ("gin", "trees") if name == "zinc" else name == "molhiv" and seeds > 1
            digits = 3 if rough else 4
            lines.append([title, *scores(results(f"{name}/{model}", seeds), digits)])
        yield from group([data, score], lines, paper)


def gpm(results: Results) -> Lines:
    yield ["Data", "Split", "Score", "Model", *SCORES, SECOND_HAND]
    for name, titles, baseline, seeds, paper in (
        ("cora", ["Cora", "public", "Accuracy"], "GCN", 5, ""),
        ("computers", ["Computers", "60/20/20", "Accuracy"], "GAT", 3, "92.3"),
        ("blogcatalog", ["BlogCatalog", "50/25/25", "Accuracy"], "SAGE", 3, ""),
        ("cora-link", ["Cora's links", "80/5/15", "ROC-AUC"], "GCN", 3, ""),
        ("imdb-binary", ["IMDB-BINARY", "10 folds", "Accuracy"], "GIN", 10, "82.7"),
        ("zinc", ["ZINC-12k", "standard", "MAE ↓"], "GIN", 1, ""),
    ):
        models = "GPM", baseline, "Trees"
        lines = [[m, *scores(results(f"{name}/{m.lower()}", seeds), 3)] for m in models]
        yield from group(titles, lines, paper)


def shift(results: Results) -> Lines:
    targets = ["→ DBLPv7, accuracy", "→ Twitch-EN, ROC-AUC"]
    yield ["Model", "ACMv9, validation", targets[0], "Twitch-DE, validation", targets[1]]
    for name, title in {
        "gcn": "GCN",
        "trees": "Trees",
        "gpm-plain": "GPM, not adapted",
        "gpm-dann": "GPM with DANN",
        "gpm-ssreg": "GPM with SSReg",
        "gpm": "GPM with DANN and consistency (the recipe)",
    }.items():
        pairs = [results(f"{data}/{name}", 3) for data in ("acm-dblp", "twitch-en")]
        yield [title, *(summary(pair, part, 3) for pair in pairs for part in ("val", "test"))]


def fgl(results: Results) -> Lines:
    yield ["Data", "Runs", "MLP", "GCN", "Trees", "FGL", "FGL, validation", "Paper"]
    for data, runs, seeds, paper in (
        ("Cora", "5 seeds (MLP 3), public split", 5, "85.5"),
        ("CiteSeer", "3 seeds, public split", 3, "74.4"),
        ("PubMed", "3 seeds, public split", 3, "81.0"),
        ("Cornell", "10 splits", 10, "83.2"),
        ("Texas", "10 splits", 10, "91.9"),
        ("Wisconsin", "10 splits", 10, "86.3"),
        ("Actor", "10 splits", 10, "39.9"),
        ("Flickr-small", "3 splits of 60/20/20", 3, ""),
    ):
        counts = {"mlp": 3 if data == "Cora" else seeds, "gcn": seeds}
        counts |= {"trees": seeds, "fgl": seeds}
        found = [results(f"{data.lower()}/{model}", count) for model, count in counts.items()]
        cells = [*(summary(each, "test") for each in found), summary(found[-1], "val")]
        yield [data, runs, *cells, paper]


TABLES = {table.__name__: table for table in (baselines, idgl, attacks, gssc, gpm, shift, fgl)}


def markdown(lines: Lines) -> str:
    head, *body = lines
    words = ("Data", "Split", "Score", "Model", "Attack")
    rule = "|" + "|".join("---" if title in words else "--:" for title in head) + "|"
    first, *rest = (f"| {' | '.join(line)} |".replace("  ", " ") for line in (head, *body))
    return "\n".join([first, rule, *rest, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seeds", type=int, default=10, help="use at most so many seeds")
    options = parser.parse_args()
    if unknown := set(options.tables) - TABLES.keys():
        parser.error(f"there is no table {min(unknown)}; choose from {', '.join(TABLES)}")
    known = {row.name: row for row in rows()}

    def results(name: str, seeds: int) -> list[dict]:
        return results_of(known[name], min(seeds, options.seeds), options.runs)

    # All at the end, since the runs print too.
    print(*[markdown(TABLES[name](results)) for name in options.tables], sep="\n")
    if "attacks" in options.tables:
        draw_attacks(results, options.runs / "edge_attacks.png")


if __name__ == "__main__":
    main()
