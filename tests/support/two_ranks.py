"""What each of two machines runs for test_ddp.py, in one launch, since starting is the dear part.

Each rank leaves its findings in `found.pt`, in its own folder.
"""

import io
import logging
import os
import shutil
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from pytorch_lightning import Callback
from torch.distributed.distributed_c10d import _set_pg_timeout

import zoo
from datamodules import InMemory, Step, UsageError
from tests.support.easy import SMALL, small_flags
from tests.support.fields import field
from tests.support.graphs import rings_and_trees
from tests.support.helpers import FILES, blobs, trainer, write_files, write_folder, write_rows
from zoo.cli.main import main

RANK = int(os.environ.get("RANK", 0))
DDP = "--config configs/ddp.yaml --trainer.accelerator cpu --trainer.num_nodes 2 --trust true"
TIMED = "--trainer.strategy DDPStrategy --trainer.strategy.timeout 0:05:00"
BRIEF = "--trainer.max_epochs 2 --diagnostics 0"
EASY = "--data tests.support.easy.Easy"
GRAPHS = f"{EASY} --data.many graphs --data.split 21/9 --data.batch_size 4"  # unequal steps
TEXTS = "--data Documents --data.path texts.csv --data.batch_size 4"
SHIFT = "--data DomainShift --data.source a --data.target b --data.batch_size 8"
FIELD = "--data GraphFiles --data.nodes field.csv --data.edges ring.csv --data.target value"
FITS = {
    "IDGL": f"{FILES} --model.anchors 20 --model.warmup_epochs 1",  # with unused parameters
    "IDGL-texts": f"{TEXTS} --model.hidden_channels 8 --model.tolerance 0.01",
    "GSSC": GRAPHS,
    "GPM": f"{FILES} --data.batch_size 8",
    "GPM-shift": f"{SHIFT} --model.dann 0.5 --model.ssreg 0.1",
    "FGL": FILES,
    "AgentGFM": f"{EASY} --data.many nodes --data.split 21/9 --data.batch_size 8",
    "AgentGFM-sources": "--data FewShot --data.sources [a,b,c] --data.target d --data.draws 3",
    "MLP": f"{EASY} --data.target value --data.split 88/1",  # fewer nodes than ranks
    "GCN": f"{EASY} --data.task link",
    "SAGE": f"{FILES} --data.num_neighbors [3,2] --data.batch_size 16",
    "SAGE-field": f"{FIELD} --data.num_neighbors [2,2] --data.batch_size 64",  # labels are spread
    "GAT": f"{FILES} --data.num_parts 3",
    "GIN": f"{EASY} --data.many graphs --data.target value --data.split 58/1",  # and graphs
    "GPS": GRAPHS,
}
PREDICTIONS = {
    "IDGL": "best.ckpt stripped.ckpt --coverage 0.9 --output {}/sets.csv",
    "GPM": "best.ckpt --output {0}/nodes.csv --patterns {0}/walks.csv --embeddings {0}/z.csv",
    "IDGL-texts": "best.ckpt --data.path one.csv --output {}/text.csv",
    "GCN": "best.ckpt --output {}/links.csv",
    "GSSC": "best.ckpt --output {}/graphs.csv",
    "SAGE-field": "best.ckpt --coverage 0.9 --output {}/field.csv",
    "GAT": "best.ckpt --output {}/parts.csv",
}
RESUMED = f"fit --model GIN {small_flags('GIN')} {GRAPHS} --model.dropout 0.2 --diagnostics 0"
JOINED = ("GPM", "GCN", "SAGE", "IDGL")  # on nodes, nodes of many graphs, graphs, and regularised
TIME_OUT = 3


def predict_line(run, folder):
    return f"predict --ckpt_path {run}/{PREDICTIONS[run].format(folder)}"


class Fickle(zoo.GIN):
    """Fails on rank 1 alone, in the way and at the stage that `failure` names."""

    failure = None

    def forward(self, batch):
        output = super().forward(batch)
        if RANK == 1 and self.trainer.state.stage == self.failure[1]:
            if self.failure[0] == "refusal":
                raise UsageError("Rank 1 refuses.")
            output.losses["wobble"] = torch.tensor(torch.nan)
        return output


@dataclass(frozen=True)
class Slow(Step):
    """Notes who ran it. On rank 0 it takes `seconds`."""

    seconds: float

    def compute(self, graph):
        with Path("computed").open("a") as file:
            file.write(f"{self.seconds}\n")
        time.sleep(self.seconds * (RANK == 0))
        return {"slow": torch.zeros(graph.num_nodes)}


class SlowIDGL(zoo.IDGL):
    def precompute_steps(self):
        return [Slow(0.5)]


class SlowFGL(zoo.FGL):
    seconds = TIME_OUT + 0.5

    def precompute_steps(self):
        return [Slow(self.seconds)]

    def fit_stages(self, *parts):
        time.sleep(self.seconds * (RANK == 0))
        super().fit_stages(*parts)


class AllWalks(zoo.GPM):
    def forward(self, batch):
        self.network.training = False  # so that it draws nothing
        return super().forward(batch)


class Gradients(Callback):
    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        found = {k: p.grad.clone() for k, p in module.named_parameters() if p.grad is not None}
        self.steps.append(found)


class Weights(Callback):
    latest = None

    def on_train_end(self, trainer, module):
        Weights.latest = [parameter.detach().clone() for parameter in module.parameters()]


def ddp_trainer(**options):
    return trainer(strategy="ddp", devices=1, num_nodes=2, **options)


def gradients(name, ranks):
    """Each step's, over an epoch whose last step has one item, and so none for rank 1."""
    torch.manual_seed(0)
    graphs = rings_and_trees(20, edge_features=False)
    for number, graph in enumerate(graphs if name != "SAGE" else ()):  # 1 to 4 nodes have labels
        graph.y = torch.where(torch.arange(len(graph.x)) <= number % 4, graph.y, -1)
    source = blobs() if name == "GPM" else graphs
    data = InMemory(source, split="13/3", batch_size=6 // ranks, seed=0)
    kind, options = {
        "GPM": (AllWalks, SMALL["GPM"] | {"semantic_dropout": 0}),
        "GCN": (zoo.GCN, {"input_dropout": 0, "class_weights": "balanced"}),
        "SAGE": (zoo.SAGE, {"input_dropout": 0}),
        "IDGL": (zoo.IDGL, {"input_dropout": 0, "smoothness": 0.2, "tolerance": 0.01}),
    }[name]
    model, seen = kind(data.spec, dropout=0, **options), Gradients()
    model.use_optimizer(torch.optim.SGD)
    make = trainer if ranks == 1 else ddp_trainer
    make(max_epochs=1, limit_val_batches=0, callbacks=[seen]).fit(model, data)
    return seen.steps


def command(line, more=""):
    """Return the exit status, and all that was said."""
    said = io.StringIO()
    logging.getLogger().handlers = [logging.StreamHandler(said)]
    with redirect_stdout(said), redirect_stderr(said):
        status = main([*line.split(), *DDP.split(), *more.split()])
    print(f"{line}\n{said.getvalue()}", flush=True)
    return status, said.getvalue()


def fetch(path):
    """Copy a file from the first machine, as a user must without a shared disk."""
    torch.distributed.barrier()
    if RANK:
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(f"../node0/{path}", path)
    torch.distributed.barrier()


def refusal(work):
    try:
        work()
    except UsageError as error:
        return str(error)


@contextmanager
def short_time_out():
    _set_pg_timeout(timedelta(seconds=TIME_OUT))
    yield
    _set_pg_timeout(timedelta(minutes=5))


def write_data():
    write_files(63)  # 11 test nodes, which two ranks cannot share evenly
    nodes, edges = field()
    nodes[["id", "a", "value"]].to_csv("field.csv", index=False)
    edges.to_csv("ring.csv", index=False)
    for width, name in enumerate("abcd"):
        write_folder(name, 30 + width, 4)
    texts = [[" ".join(f"w{j * i % 7}" for j in range(2 + i % 9)), "ab"[i % 2]] for i in range(25)]
    write_rows("texts.csv", [["text", "label"], *texts])
    write_rows("one.csv", [["text"], ["w1 w2 w3"]])


def run_all():
    found = {}
    write_data()
    for run, flags in FITS.items():
        name = run.partition("-")[0]
        line = f"fit --model {name} {small_flags(name)} {flags} {BRIEF} --run_dir {run}"
        found["fit", run] = command(f"{line} --trainer.callbacks+={__name__}.Weights")
        found["weights", run] = Weights.latest
    found["taken"] = command(f"fit --model MLP {EASY} --run_dir MLP")
    found["files"] = [path.name for path in Path().iterdir()]

    if RANK == 0:  # one member brings the errors that two ranks stored; the other is validated
        stripped = torch.load("IDGL/best.ckpt", weights_only=True)
        del stripped["zoo"]["calibration"]
        torch.save(stripped, "stripped.ckpt")
    fetch("stripped.ckpt")
    for run in PREDICTIONS:
        fetch(f"{run}/best.ckpt")
        found["predict", run] = command(predict_line(run, "two"), TIMED)
    found["graph"] = command("predict --ckpt_path IDGL/best.ckpt --learned_graph two/graph.csv")
    found["test"] = command("test --ckpt_path GSSC/best.ckpt --run_dir tested")

    command(f"{RESUMED} --trainer.max_epochs 4 --run_dir whole")
    command(f"{RESUMED} --trainer.max_epochs 2 --run_dir halves")
    fetch("halves/last.ckpt")
    found["resume"] = command("fit --ckpt_path halves/last.ckpt --trainer.max_epochs 4")
    found["stale"] = command("fit --ckpt_path halves/last.ckpt --trainer.max_epochs 6")

    for name in JOINED:
        found["gradients", name] = gradients(name, 2)

    torch.manual_seed(0)
    data = InMemory(rings_and_trees(30, edge_features=False), batch_size=4, seed=0)
    model = Fickle(data.spec, **SMALL["GIN"])
    for model.failure, work in (
        (("nan", "train"), "fit"),
        (("nan", "validate"), "fit"),
        (("refusal", "train"), "fit"),
        (("refusal", "test"), "test"),
        (("refusal", "predict"), "predict"),
    ):
        start = getattr(ddp_trainer(max_epochs=1, num_sanity_val_steps=0), work)
        found[model.failure] = refusal(lambda start=start: start(model, data))
    data = InMemory(blobs(), seed=RANK)
    found["seeds"] = refusal(lambda: ddp_trainer(max_epochs=1).fit(zoo.MLP(data.spec), data))

    with short_time_out():
        line = f"fit --model {__name__}.SlowFGL {small_flags('FGL')} {FILES} {BRIEF}"
        found["slow"] = command(f"{line} --run_dir slow")
        torch.manual_seed(RANK)  # as when a script sets no seed
        data = InMemory(blobs())
        model, run = SlowIDGL(data.spec, **SMALL["IDGL"]), ddp_trainer(max_epochs=2)
        model.precompute_steps = lambda: [Slow(TIME_OUT + 0.5)]
        run.fit(model, data)
        found["plain"] = int(model.seed), run.test(model, data, verbose=False)
    torch.save(found, "found.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    from tests.support import two_ranks

    torch.set_num_threads(1)
    two_ranks.run_all()
