"""Train the shipped recipes over seeds and print their scores.

    python benchmarks/accuracy.py [PATTERN ...] [--runs DIR] [--seeds N] [--table]

Finished runs are kept and interrupted ones resume, so the command can be repeated at will.
`results.py` lays the same runs out as the tables of docs/results.md.
"""

import argparse
import json
import shutil
import statistics
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import timing
import yaml

from zoo.cli.main import main as zoo

CITATION = (42, 448, 854, 29493, 88867)
# Neither we nor IDGL's authors chose any setting on these. On a table a seed also draws the split.
FRESH = (100, 101, 102, 103, 104)
SEEDS = {"wine": FRESH, "cancer": FRESH, "digits": FRESH[:3]}
SEEDS |= {"cora": CITATION, "citeseer": CITATION[:3], "pubmed": CITATION[:3]}
COLLECTIONS = ("zinc", "cycles3", "cycles4", "cycles5", "molhiv", "peptides-func")
SEEDS |= dict.fromkeys(COLLECTIONS, (0, 1, 2))
TRANSFERS = ("acm-dblp", "twitch-en")
SEEDS |= dict.fromkeys(("cora-link", "computers", "photo", "blogcatalog", *TRANSFERS), (0, 1, 2))
TEN_SPLITS = ("imdb-binary", "cornell", "texas", "wisconsin", "actor")
TEN_SPLITS += ("chameleon-filtered", "squirrel-filtered")
SEEDS |= dict.fromkeys(TEN_SPLITS, tuple(range(10)))  # each seed is also the split
SEEDS["flickr-small"] = (0, 1, 2)
# The recipes adapt by DANN and consistency. All weights were chosen on ACMv9 → Citationv1.
_NO_DANN, _NO_CONSISTENCY = ("--model.dann", "0"), ("--model.consistency", "0")
ADAPTATIONS = {"plain": (*_NO_DANN, *_NO_CONSISTENCY), "dann": _NO_CONSISTENCY}
ADAPTATIONS["ssreg"] = (*ADAPTATIONS["plain"], "--model.ssreg", "0.001")
CONFIGS = Path(__file__).parents[1] / "configs"
ATTACKS = {"deletion": "delete_edges", "addition": "add_edges"}
RATES = ("0.25", "0.5", "0.75")


@dataclass(frozen=True)
class Row:
    """Runs of a recipe or, with `trees`, of untuned Trees on that recipe's data."""

    name: str
    recipe: Path
    seeds: tuple[int, ...]
    flags: tuple[str, ...] = ()
    trees: bool = False


def rows() -> list[Row]:
    found = [
        Row(f"{stem}/{model}", recipe, FRESH[: len(seeds)] if model == "idgl" else seeds)
        for data, seeds in SEEDS.items()
        for stem in (data, f"{data}-anchor")
        for recipe in sorted(CONFIGS.glob(f"*/{stem}.yaml"))
        for model in [recipe.parent.name]
        if (model, stem) != ("gpm", "flickr-small")  # the authors' size, for a GPU
    ]
    local = ("--model.global_branch", "false")
    found.append(Row("zinc/gssc-local", CONFIGS / "gssc" / "zinc.yaml", SEEDS["zinc"], local))
    forest = CONFIGS / "trees" / "molhiv-forest.yaml"
    found.append(Row("molhiv/forest", forest, SEEDS["molhiv"]))
    for data in TRANSFERS:
        recipe = CONFIGS / "gpm" / f"{data}.yaml"
        found += [Row(f"{data}/gpm-{n}", recipe, SEEDS[data], f) for n, f in ADAPTATIONS.items()]
    for model in ("gpm", "gcn"):
        recipe, flags = CONFIGS / model / "cora-link.yaml", ("--model.link_paths", "false")
        found.append(Row(f"cora-link/{model}-no-paths", recipe, SEEDS["cora-link"], flags))
    for attack, option in ATTACKS.items():
        for p in RATES:
            for model, recipe in (("gcn", "cora"), ("idgl", f"cora-edge-{attack}")):
                path, flags = CONFIGS / model / f"{recipe}.yaml", (f"--data.{option}", p)
                found.append(Row(f"{attack}-{p}/{model}", path, FRESH[:3], flags))
    names = {row.name for row in found}
    for row in list(found):
        data, _, model = row.name.partition("/")
        name, attacked = f"{data}/trees", data.startswith(tuple(ATTACKS))
        if model in ("gcn", "sage", "gin") and name not in names and not attacked:
            names.add(name)
            found.append(replace(row, name=name, trees=True))
    return found


def train(row: Row, seed: int, folder: Path) -> None:
    if (folder / "last.ckpt").exists():
        arguments = ["--ckpt_path", str(folder / "last.ckpt")]
    else:
        shutil.rmtree(folder, ignore_errors=True)  # stopped within its first epoch
        arguments = ["--config", str(row.recipe)]
        if row.trees:
            data = yaml.safe_load(row.recipe.read_text())["data"]
            data["init_args"].pop("batch_size", None)
            arguments = ["--model", "Trees", "--data", json.dumps(data)]
        arguments += ["--seed_everything", str(seed), *row.flags]
        arguments += ["--data.split", str(seed)] if row.name.startswith(TEN_SPLITS) else []
    if status := zoo(["fit", *arguments, "--run_dir", str(folder), "--diagnostics", "0"]):
        raise SystemExit(status)


def train_each(row: Row, folders: dict[int, Path]) -> None:
    for seed, folder in folders.items():
        train(row, seed, folder)


def results_of(row: Row, seeds: int | None, runs: Path, training: bool = True) -> list[dict]:
    """Return the results of a row's first seeds. Missing runs are trained, or else left out."""
    files = {seed: runs / row.name / str(seed) / "result.json" for seed in row.seeds[:seeds]}
    missing = {seed: file.parent for seed, file in files.items() if not file.exists()}
    if training and missing:
        timing.alone(train_each, row, missing)  # so that the peak memory is this row's own
    return [json.loads(file.read_text()) for file in files.values() if file.exists()]


def summary(results: list[dict], key: str, digits: int = 4) -> str:
    scale, digits = (100, 1) if results[0]["metric"] == "accuracy" else (1, digits)
    scores = [scale * result[key] for result in results]
    spread = f" ± {statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.{digits}f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="rows, such as 'cora/*'")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seeds", type=int, help="use only the first so many seeds")
    parser.add_argument("--table", action="store_true", help="summarise finished runs only")
    options = parser.parse_args()
    lines = ["| Data/model | Seeds | Validation | Test | Epochs |", "|---|--:|--:|--:|--:|"]
    for row in rows():
        if not any(fnmatch(row.name, pattern) for pattern in options.patterns):
            continue
        if results := results_of(row, options.seeds, options.runs, not options.table):
            scores = " | ".join(summary(results, key) for key in ("val", "test"))
            epochs = statistics.mean(result["epochs"] for result in results)
            lines.append(f"| {row.name} | {len(results)} | {scores} | {epochs:.0f} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
