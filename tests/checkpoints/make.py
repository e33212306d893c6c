"""Store a tiny checkpoint of every method, with its inputs and predictions, for later releases.

    python tests/checkpoints/make.py

Run it once when the format of stored runs rises. A folder that exists is the record of what
users hold, and so is never written again.
"""

import csv
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from zoo.cli.main import main
from zoo.core.migrations import FORMAT
from zoo.records.folder import RunFolder

NODES = "--data GraphFiles --data.nodes nodes.csv --data.edges edges.csv --data.target label"
TEXTS = "--data Documents --data.path texts.csv --data.target topic"
MOLECULES = "--data Molecules --data.path molecules.csv --data.target carbons"
RATINGS = "--data GraphFiles --data.edges ratings.csv --data.bipartite true --data.split time"
NARROW = "--model.hidden_channels 8"
SHALLOW = f"{NARROW} --model.num_layers 1"
GPM = f"{SHALLOW} --model.heads 2 --model.train_patterns 4 --model.eval_patterns 8"
FITS = {
    "mlp": f"MLP {NODES} {NARROW}",
    "gcn": f"GCN {NODES} {NARROW}",
    "sage": f"SAGE {NODES} {NARROW}",
    "gat": f"GAT {NODES} {NARROW}",
    "gin": f"GIN {NODES} {SHALLOW}",
    "gps": f"GPS {NODES} {SHALLOW} --model.heads 2 --model.head linear",
    "idgl": f"IDGL {NODES} {NARROW} --model.warmup_epochs 1",
    "idgl-anchors": f"IDGL {NODES} {NARROW} --model.warmup_epochs 1 --model.anchors 10",
    "idgl-texts": f"IDGL {TEXTS} --model.hidden_channels 4 --data.vectors vectors.txt",
    "gssc": f"GSSC {NODES} {SHALLOW} --model.eigenpairs 4 --model.phi_channels 4",
    "gssc-molecules": f"GSSC {MOLECULES} {SHALLOW} --model.phi_channels 4 --model.walk_steps 4",
    "gpm": f"GPM {NODES} {GPM}",
    "fgl": f"FGL {NODES} {NARROW} --model.trees 2 --model.neighbours 3 --model.stage_epochs 10",
    "agentgfm": f"AgentGFM {NODES} --model.hidden_channels 4 --model.key_channels 2 "
    "--model.svd_channels 4 --model.rounds 1",
    "trees": f"Trees {NODES} --model.rounds_per_epoch 2 --model.num_leaves 4",
    "popularity": f"Popularity {RATINGS}",
    "ease": f"EASE {RATINGS} --model.half_life 2",
    "lightgcn": f"LightGCN {RATINGS} --model.hidden_channels 4",
    "gcn-ratings": f"GCN {RATINGS} {NARROW}",
}
AUTO = f"auto --models GCN SAGE --trials 2 {NODES} {NARROW} --trainer.max_epochs 4 --diagnostics 0"
RESUMABLE = f"GCN {NODES} {NARROW} --model.schedule plateau"
WINE = "--data Benchmark --data.name Wine --trainer.max_epochs 4 --diagnostics 0"
COMPARE = f"compare --models MLP GCN --seeds 2 {WINE} {NARROW}"
TUNE = f"tune --model GCN {WINE} {NARROW} --model.num_layers 2"


def write_inputs():
    random = np.random.RandomState(0)
    x = 2 * np.eye(3, 4)[np.arange(36) % 3] + random.randn(36, 4)
    nodes = [[f"n{i}", *x[i].round(3), "xyz"[i % 3]] for i in range(36)]
    # A ring, and chords within each class: connected, with no repeated eigenvalue.
    chords = [(i, (i + 3 * random.randint(1, 6)) % 36) for i in range(36)]
    edges = [[f"n{s}", f"n{t}"] for s, t in (*((i, (i + 1) % 36) for i in range(36)), *chords)]
    words = {"sea": ["wave", "salt", "boat", "the", "a"], "sky": ["star", "wind", "bird", "the"]}
    texts = [[" ".join(random.choice(words[topic], 6)), topic] for topic in [*words] * 12]
    molecules = [["C" * n + end, n] for n in range(2, 8) for end in ("", "O", "N", "(=O)Cl")]
    films = [(n, film) for n in range(8) for film in np.random.RandomState(n).permutation(20)[:9]]
    ratings = [[user, film, 9 * (place % 9) + user] for place, (user, film) in enumerate(films)]
    for name, header, rows in (
        ("ratings", ["user", "film", "time"], ratings),
        ("nodes", ["id", "a", "b", "c", "d", "label"], nodes),
        ("edges", ["source", "target"], edges),
        ("texts", ["text", "topic"], texts),
        ("molecules", ["smiles", "carbons"], molecules),
    ):
        with Path(f"{name}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])
    known = sorted({*words["sea"], *words["sky"]})
    lines = (" ".join([word, *map(str, random.randn(4).round(3))]) for word in known)
    Path("vectors.txt").write_text("\n".join(lines) + "\n")


def run(line):
    if main(line.split()):
        sys.exit(f"This failed: {line}")


def fit(options, folder):
    run(f"fit --model {options} --trainer.max_epochs 4 --diagnostics 0 --run_dir {folder}")
    make_portable(folder)


def make_portable(folder):
    """A run stores absolute paths, which would name this machine's folders."""
    for path in Path(folder).glob("*.ckpt"):
        checkpoint = torch.load(path, weights_only=True)
        config = checkpoint["zoo"]["config"]
        given = config["data"]["init_args"]
        given |= {k: Path(v).name for k, v in given.items() if str(v).startswith(str(Path.cwd()))}
        torch.save(checkpoint, path)
        RunFolder(Path(folder)).write_config(config)


def stop_studies():
    """Leave a comparison and a search half done, beside the tables that they end with."""
    run(COMPARE)
    run(f"{TUNE} --trials 2")
    shutil.copytree("runs", "../../whole/runs")
    with chdir("../../whole"):
        run(f"{TUNE} --trials 4")
    [compared], [tuned] = Path("runs").glob("compare-*"), Path("runs").glob("tune-*")
    shutil.copy(Path("../../whole", tuned, "trials.csv"), "tuned.csv")
    (compared / "results.csv").rename("compared.csv")
    shutil.rmtree(compared / "GCN/seed1")
    for name in ("report.html", "GCN/seed0/result.json", "GCN/seed0/test_errors.json"):
        (compared / name).unlink()


def make(target):
    if target.exists():
        sys.exit(f"{target} exists, and later releases must open it as it is.")
    with TemporaryDirectory() as scratch:
        os.environ["ZOO_CACHE_DIR"] = f"{scratch}/cache"
        (made := Path(scratch, "made")).mkdir()
        with chdir(made):
            write_inputs()
            for name, options in FITS.items():
                fit(options, f"../{name}")
                shutil.copy(f"../{name}/best.ckpt", f"{name}.ckpt")
                run(f"predict --ckpt_path {name}.ckpt --output {name}.csv")
            run(f"{AUTO} --run_dir ../auto")
            make_portable("../auto")
            shutil.copy("../auto/best.ckpt", "ensemble.ckpt")
            run("predict --ckpt_path ensemble.ckpt --output ensemble.csv")
            fit(RESUMABLE, "run")
            for name in ("report.html", "result.json", "test_errors.json"):  # as if interrupted
                Path("run", name).unlink()
            shutil.copytree("run", "../longer")
            run("fit --ckpt_path ../longer/last.ckpt --trainer.max_epochs 8")
            shutil.copy("../longer/metrics.csv", "resumed.csv")
            Path("studies").mkdir()
            with chdir("studies"):
                stop_studies()
        shutil.copytree(made, target, ignore=shutil.ignore_patterns("*.lock"))


if __name__ == "__main__":
    make(Path(__file__).with_name(f"format{FORMAT}"))
