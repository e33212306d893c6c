"""TreeNeighborsMatch by depth; prints the table of docs/results.md.

    python benchmarks/tree_match.py [DEPTH ...] [--runs DIR]

Finished runs are kept. "Coverage" is the share of trees whose answer lies on a stored walk.
"""

import argparse
import json
from pathlib import Path

import torch
from accuracy import CONFIGS, Row, train

from datamodules import Benchmark, Walks
from zoo import GIN, GPM

SEED = 0


@torch.no_grad()
def on_training_trees(model: GPM | GIN, name: str) -> tuple[float, float]:
    """Return the accuracy and, for GPM, the coverage."""
    data = Benchmark(name, directed=model.spec["directed"])
    data._data = lambda: data.precompute(model.precompute_steps())
    right, covered = [], []
    for batch in data.train_dataloader():
        right.append(model(batch).logits.argmax(1) == batch.y)
        if isinstance(model, GPM):
            keys = batch.x[:, : model.spec["node_categories"][0]].argmax(1)
            ends = Walks.decode(batch, batch.target_index)[0][..., -1]
            covered.append((keys[ends] == keys[batch.target_index, None]).any(1))
    return tuple(float(torch.cat(part).float().mean()) for part in (right, covered or right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depths", nargs="*", type=int, default=range(2, 8))
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    options = parser.parse_args()
    lines = ["| Depth | GPM, training | GPM, test | Coverage | GIN, training | GIN, test |"]
    lines.append("|--:" * 6 + "|")
    for depth in options.depths:
        name, cells = f"TreeNeighborsMatch{depth}", []
        for kind, flag in (
            (GPM, f"--model.scales=[{depth}]"),
            (GIN, f"--model.num_layers={depth + 1}"),
        ):
            model = kind.__name__.lower()
            flags = (f"--data.name={name}", flag, *["--trainer.max_epochs=500"] * (depth == 2))
            folder = options.runs / f"tree-match{depth}" / model / str(SEED)
            if not (folder / "result.json").exists():
                train(Row(name, CONFIGS / model / "tree-match.yaml", (SEED,), flags), SEED, folder)
            fitted, coverage = on_training_trees(
                kind.load_from_checkpoint(folder / "best.ckpt").eval(), name
            )
            cells += [fitted, json.loads((folder / "result.json").read_text())["test"]]
            cells += [coverage] * (kind is GPM)
        lines.append(f"| {depth} | {' | '.join(f'{100 * cell:.1f}' for cell in cells)} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
