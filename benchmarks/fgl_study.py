"""What FGL's stages and its forest add; prints the two tables of docs/fgl.md.

    python benchmarks/fgl_study.py stages|forest [DATA ...] [--runs DIR]

Finished fits are kept, so the command can be repeated at will.
"""

import argparse
import json
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accuracy import CONFIGS, SEEDS, summary
from defaults import counties

import zoo
from datamodules.cache import fingerprint

Options = dict[str, Any]

# The paper's test accuracy of stage 1, of stage 2 and of the whole, and what its forest adds.
PAPER = {
    "Cora": ("78.4", "81.4", "85.5", "5.5"),
    "CiteSeer": ("69.6", "70.3", "74.4", "2.8"),
    "PubMed": ("76.6", "78.7", "81.0", "4.9"),
    "Texas": ("73.0", "83.8", "91.9", "9.0"),
}
TRIALS = 12
SPACE = {
    "hops": [1, 2, 4],
    "dropout": [0.2, 0.5, 0.7],
    "input_dropout": [0.0, 0.5, 0.7, 0.85],
    "weight_decay": [5e-4, 2e-3, 4e-3, 8e-3],
    "local_share": [0.1, 0.4, 0.7],
}


def fit(name: str, seed: int, options: Options, runs: Path) -> dict:
    """Fit the recipe, or the defaults on the counties, with some options changed."""
    file = runs / f"{name}-{seed}-{fingerprint(repr(sorted(options.items())))[:12]}.json"
    if not file.exists():
        given: Options = {"model": "FGL", "data": counties(seed)} if name == "Counties" else {}
        given = given or {"config": CONFIGS / "fgl" / f"{name.lower()}.yaml"}
        given |= {"data_options": {"split": seed % 10}} if name == "Texas" else {}
        runs.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as folder:
            run = zoo.fit(**given, seed=seed, model_options=options, run_dir=folder, diagnostics=0)
            file.write_text(json.dumps(run.result))
    return json.loads(file.read_text())


def scored(name: str, options: Options, runs: Path) -> list[dict]:
    return [fit(name, seed, options, runs) for seed in SEEDS.get(name.lower(), range(5))]


def stages(names: Sequence[str], runs: Path) -> Iterator[Sequence[str]]:
    yield "Data", "Stage 1", "Paper", "Stage 2", "Paper", "Whole", "Paper"
    for name in names or PAPER:
        variants = [{"variant": "pseudo_labels_only"}, {"variant": "attention_only"}, {}]
        ours = (summary(scored(name, variant, runs), "test") for variant in variants)
        yield name, *(cell for pair in zip(ours, PAPER[name], strict=False) for cell in pair)


def tuned(name: str, fixed: Options, runs: Path) -> Options:
    """Return the best on validation of the recipe and some random changes to it."""

    def draw(trial: int) -> Options:
        chooser = random.Random(trial)
        changed = chooser.sample(list(SPACE), 2) if trial else ()
        return {option: chooser.choice(SPACE[option]) for option in changed} | fixed

    def score(options: Options) -> float:
        seeds = range(10, 15 if name == "Texas" else 11)
        return statistics.mean(fit(name, seed, options, runs)["val"] for seed in seeds)

    return max(map(draw, range(TRIALS)), key=score)


def forest(names: Sequence[str], runs: Path) -> Iterator[Sequence[str]]:
    yield "Data", "With the forest", "Without", "Gain", "The paper's gain"
    for name in names or [*PAPER, "Counties"]:
        arms = [scored(name, tuned(name, fixed, runs), runs) for fixed in ({}, {"local_share": 1})]
        gains = [a | {"test": a["test"] - b["test"]} for a, b in zip(*arms, strict=True)]
        yield (
            name,
            *(summary(each, "test", 3) for each in (*arms, gains)),
            PAPER.get(name, [""])[-1],
        )


def main() -> None:
    parts = {part.__name__: part for part in (stages, forest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--runs", type=Path, default=Path("runs/fgl-study"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    head, *body = parts[options.part](options.data, options.runs)
    first, *rest = (f"| {' | '.join(line)} |" for line in (head, *body))
    print(first, "|---|" + "--:|" * (len(head) - 1), *rest, sep="\n")


if __name__ == "__main__":
    main()
