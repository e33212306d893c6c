"""Every method on every kind of task: in mixed precision, and on a GPU where there is one."""

import pytest
import torch
from pytorch_lightning.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

import zoo
from datamodules import Documents, DomainShift, FewShot, GraphFiles
from tests.support.easy import SMALL, Easy
from tests.support.events import ratings
from tests.support.helpers import trainer
from tests.support.two_ranks import write_data
from zoo.tasks.heads import read_out
from zoo.tasks.task import Task

DATA = {
    "nodes": Easy,
    "links": lambda: Easy(task="link"),
    "graphs": lambda: Easy("value", "graphs", batch_size=64),
    "parts": lambda: Easy(num_parts=2),
    "texts": lambda: Documents("texts.csv"),
    "sources": lambda: FewShot(["a", "b"], "c", draws=2),
    "shift": lambda: DomainShift("a", "b"),
    "ratings": lambda: GraphFiles(edges=ratings(), bipartite=True, split="time"),
    "values": lambda: GraphFiles(edges=ratings(), bipartite=True, target="rating"),
}
CASES = [
    *((name, "nodes", {}) for name in SMALL),
    *((name, task, {}) for name in SMALL if name != "FGL" for task in ("links", "graphs")),
    *(("IDGL", task, {"anchors": 2, "smoothness": 0.1}) for task in ("nodes", "graphs", "texts")),
    *((name, "ratings", {}) for name in ("GCN", "LightGCN", "EASE")),
    *((name, "values", {}) for name in ("GCN", "Popularity")),
    ("IDGL", "texts", {}),
    ("GSSC", "parts", {}),
    ("AgentGFM", "sources", {}),
    ("GPM", "shift", {"dann": 0.5, "ssreg": 0.1}),
]
IDS = ["-".join([name, task, *options]) for name, task, options in CASES]


class HalfSums(TorchDispatchMode):
    """Counts the sums over nodes, edges or walks that run in bfloat16, where 256 + 1 is 256."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__.strip("_")
        if name in ("index_add", "scatter_add") and args[0].dtype == torch.bfloat16:
            index, terms = args[2:4]
            if name == "index_add":  # it is a mere copy unless two terms meet
                index = index[terms.reshape(len(index), -1).any(1)] if len(index) else index
            self.count += len(index.unique()) < index.numel()
        return function(*args, **(kwargs or {}))


def run(name, task, options, **settings):
    write_data()
    data = DATA[task]()
    model = getattr(zoo, name)(data.spec, **SMALL.get(name, {}), **options)
    fitting = trainer(max_epochs=1, num_sanity_val_steps=0, **settings)
    fitting.fit(model, data)
    assert fitting.callback_metrics["val/loss"].isfinite()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert all(part["embedding"].isfinite().all() for part in fitting.predict(model, data))


@pytest.mark.parametrize(("name", "task", "options"), CASES, ids=IDS)
def test_bf16_trains_to_a_finite_loss_and_keeps_its_totals_in_float32(name, task, options):
    with HalfSums() as seen:
        run(name, task, options, precision="bf16-mixed")
    assert seen.count == 0


@pytest.mark.parametrize(("name", "task", "options"), CASES, ids=IDS)
def test_the_gpus_paths_train_to_a_finite_loss_in_float16(name, task, options, monkeypatch):
    monkeypatch.setattr("zoo.layers.devices.is_gpu", lambda _: True)
    run(name, task, options, plugins=MixedPrecision("16-mixed", "cpu", torch.GradScaler("cpu")))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize(("name", "task", "options"), CASES, ids=IDS)
def test_on_a_gpu(name, task, options, precision):
    run(name, task, options, accelerator="cuda", devices=1, precision=precision)


def test_half_sums_are_noticed_and_pooling_and_the_loss_avoid_them():
    ones, first = torch.ones(1001, 1, dtype=torch.bfloat16), torch.zeros(1001, dtype=torch.long)
    with HalfSums() as seen:
        ones[:1].index_add(0, first, ones)
    assert seen.count == 1
    batch = Data(batch=first, ptr=torch.tensor([0, 1001]), target_index=first[:1])
    assert read_out(ones, batch, "mean") == 1
    loss = Task(Easy("value").spec).loss(ones, ones.float() + 1e-3)
    assert loss == pytest.approx(1e-6, rel=1e-3)
