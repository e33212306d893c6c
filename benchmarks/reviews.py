"""Score IDGL on MRD beside its BiLSTM alone and TF-IDF ridge, on one split and a short schedule.

    python benchmarks/reviews.py [--epochs N] [--seeds N] [--vectors FILE] [--runs DIR]

Runs resume, and a larger --epochs continues them, so the command can be repeated at will.
"""

import argparse
import json
import shutil
import statistics
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from datamodules import Benchmark
from datamodules.benchmarks.own_formats import read_reviews
from datamodules.benchmarks.raw_files import data_dir
from datamodules.files.graphs.documents import tokenise
from zoo.cli.main import main as zoo

CONFIGS = Path(__file__).parents[1] / "configs" / "idgl"
# The recipes' own rate and ten refinements take hours on a CPU.
SHORT = ("--model.lr", "0.004")
MODELS = {"mrd": (*SHORT, "--model.max_refinements", "2"), "mrd-bilstm": SHORT}
TITLES = {"mrd": "IDGL", "mrd-bilstm": "Its BiLSTM alone"}


def ridge() -> tuple[float, float]:
    """Return R² on validation and test, with the penalty that validation prefers."""
    texts, fields = read_reviews(data_dir() / "mrd" / "mrd.txt")
    split, y = Benchmark("MRD", seed=0).split, fields["y"][:, 0].numpy()
    train, val, test = (part.tolist() for part in (split.train, split.val, split.test))
    words = TfidfVectorizer(analyzer=tokenise, sublinear_tf=True, min_df=2)
    x = words.fit([texts[row] for row in train]).transform(texts)
    models = [Ridge(alpha).fit(x[train], y[train]) for alpha in (0.01, 0.03, 0.1, 0.3, 1, 3, 10)]
    best = max(models, key=lambda model: model.score(x[val], y[val]))
    return best.score(x[val], y[val]), best.score(x[test], y[test])


def train(recipe: str, seed: int, options: argparse.Namespace) -> dict:
    folder = options.runs / recipe / str(seed)
    file = folder / "result.json"
    if not file.exists() or json.loads(file.read_text())["epochs"] < options.epochs:
        if (folder / "last.ckpt").exists():
            flags = ["--ckpt_path", folder / "last.ckpt"]
        else:
            shutil.rmtree(folder, ignore_errors=True)  # stopped within its first epoch
            flags = ["--config", CONFIGS / f"{recipe}.yaml", "--seed_everything", seed]
            flags += [
                *MODELS[recipe],
                *(["--data.vectors", options.vectors] * bool(options.vectors)),
            ]
        flags += ["--trainer.max_epochs", options.epochs, "--run_dir", folder, "--diagnostics", 0]
        if status := zoo(["fit", *map(str, flags)]):
            raise SystemExit(status)
    return json.loads(file.read_text())


def summary(scores: list[float]) -> str:
    spread = f" ± {statistics.stdev(scores):.3f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.3f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--vectors", type=Path, help="word vectors in GloVe's format")
    parser.add_argument("--runs", type=Path, default=Path("runs/reviews"))
    options = parser.parse_args()
    lines = ["| Model | Epochs | Validation | Test |", "|---|--:|--:|--:|"]
    for recipe in MODELS:
        results = [train(recipe, seed, options) for seed in range(options.seeds)]
        scores = [summary([result[key] for result in results]) for key in ("val", "test")]
        lines.append(f"| {TITLES[recipe]} | {results[0]['epochs']} | {' | '.join(scores)} |")
    lines.append("| Ridge regression on TF-IDF | | {:.3f} | {:.3f} |".format(*ridge()))
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
