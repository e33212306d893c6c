"""TreeNeighborsMatch by depth; prints the table of docs/results.md.

    python benchmarks/tree_match.py [DEPTH ...] [--runs DIR] [--seeds N]

Finished runs are kept. "Coverage" is the share of trees whose answer lies on a stored walk.
"""

import argparse
import json
from pathlib import Path

import torch
from accuracy import CONFIGS, Row, summary, train

from datamodules import Benchmark, Walks
from zoo import GIN, GPM


@torch.no_grad()
def on_training_trees(model: GPM | GIN, name: str) -> dict[str, float]:
    """Return the accuracy and, for GPM, the coverage."""
    data = Benchmark(name, directed=model.spec["directed"])
    right, covered = [], []
    for batch in data.dataloader("train", model.precompute_steps()):
        right.append(model(batch).logits.argmax(1) == batch.y)
        if isinstance(model, GPM):
            keys = batch.x[:, : model.spec["node_categories"][0]].argmax(1)
            ends = Walks.decode(batch, batch.target_index)[0][..., -1]
            covered.append((keys[ends] == keys[batch.target_index, None]).any(1))
    parts = {"training": right, "coverage": covered}
    return {key: float(torch.cat(part).float().mean()) for key, part in parts.items() if part}


def run(kind: type[GPM | GIN], depth: int, seed: int, runs: Path) -> dict:
    """Return the run's result.json, with its training accuracy and coverage."""
    name, model = f"TreeNeighborsMatch{depth}", kind.__name__.lower()
    folder = runs / f"tree-match{depth}" / model / str(seed)
    if not (folder / "result.json").exists():
        reach = f"--model.scales=[{depth}]" if kind is GPM else f"--model.num_layers={depth + 1}"
        longer = ["--trainer.max_epochs=500"] * (depth == 2)  # an epoch is only three steps
        walks = [f"--model.{part}_patterns={2**depth}" for part in ("train", "eval") if kind is GPM]
        flags = (f"--data.name={name}", reach, *longer, *walks)
        train(Row(name, CONFIGS / model / "tree-match.yaml", (seed,), flags), seed, folder)
    best = kind.load_from_checkpoint(folder / "best.ckpt").eval()
    return json.loads((folder / "result.json").read_text()) | on_training_trees(best, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depths", nargs="*", type=int, default=range(2, 8))
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    lines = ["| Depth | Coverage | GPM, training | GPM, test | GIN, training | GIN, test |"]
    lines.append("|--:" * 6 + "|")
    for depth in options.depths:
        counts = {GPM: options.seeds, GIN: options.seeds if depth < 6 else 1}  # GIN is at chance
        gpm, gin = (
            [run(kind, depth, seed, options.runs) for seed in range(counts[kind])]
            for kind in counts
        )
        cells = [summary(gpm[:1], "coverage")]  # the seeds share their walks
        cells += [summary(results, key) for results in (gpm, gin) for key in ("training", "test")]
        lines.append(f"| {depth} | {' | '.join(cells)} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
