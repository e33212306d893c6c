"""Descriptors and the user's columns, beside the read-out of any model."""

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import Descriptors, InMemory, Molecules, UsageError
from tests.support.molecules import COMMON
from zoo.tasks.extras import Extras

GRAPH_MODELS = ["MLP", "GCN", "SAGE", "GAT", "GIN", "GPS", "GSSC", "GPM", "IDGL", "AgentGFM"]
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def assay():
    """Warmth raises the target of the molecules with an oxygen, and lowers the others'."""
    table = pd.DataFrame([(s, t) for s in COMMON for t in (280, 300, 320)], columns=["smiles", "T"])
    return table.assign(y=(table["T"] - 300) / 25 * np.where(table.smiles.str.contains("O"), 1, -1))


class OwnLayer(zoo.Method):
    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.linear = torch.nn.Linear(spec["num_features"], 1)

    def forward(self, batch):
        return zoo.Output(self.linear(self.task.read_out(batch.x, batch)), batch.x)


class TaskHead(zoo.Method):
    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.head = self.task.head(spec["num_features"])

    def forward(self, batch):
        return zoo.Output(self.head(batch.x, batch), batch.x)


@pytest.mark.parametrize("kind", [*(getattr(zoo, name) for name in GRAPH_MODELS), TaskHead])
def test_every_model_reads_each_graphs_own_extras_in_its_head(kind):
    data = Molecules(assay()[:45], numeric="T")
    model = kind(data.spec, descriptors=True)
    Trainer(max_steps=1, limit_val_batches=0, **QUIET).fit(model, data)
    plain = kind(Molecules(assay()[:45]).spec, descriptors=False)
    added = model.state_dict().keys() - plain.state_dict().keys()
    assert added and added <= model.head_names()
    batch = next(iter(data.dataloader("val", model.precompute_steps())))
    before = model.eval()(batch).logits
    for name in ("graph_attr", "descriptors"):
        changed = batch.clone()
        changed[name][1] += 1
        moved = (model(changed).logits != before)[:, 0]
        assert moved.nonzero().tolist() == [[1]]


def test_a_column_acts_differently_on_each_molecule_even_under_a_linear_head():
    data = Molecules(assay(), numeric="T", batch_size=16)
    run = zoo.fit("GCN", data, max_epochs=25, model_options={"dropout": 0.0, "pooling": "max"})
    new = pd.DataFrame({"smiles": ["CCCCOC1CC1"] * 2 + ["CCCCC1CC1"] * 2, "T": [280, 320] * 2})
    predicted = zoo.load(run.folder).predict(Molecules(new))
    assert_close(predicted["prediction"].tolist(), [-0.8, 0.8, 0.8, -0.8], atol=0.3, rtol=0)

    # The encoder serves data with other extras, or with none.
    other = assay().rename(columns={"T": "pH"}).assign(solvent=["water", "dmso"] * 72)
    for columns, width in (({"categorical": "solvent", "numeric": "pH"}, 206), ({}, 203)):
        options = {"init_from": run.folder / "best.ckpt", "freeze_encoder": True, "max_epochs": 1}
        tuned = zoo.fit(
            "GCN", Molecules(other, **columns), model_options={"descriptors": True}, **options
        ).model
        assert len(tuned.extras.varied) == width and tuned.extras.varied.any()
        assert_close(tuned.network.layers.state_dict(), run.model.network.layers.state_dict())


@pytest.mark.parametrize("loaders_only", [False, True])
def test_the_scale_is_that_of_the_training_graphs_alone(loaders_only):
    data = Molecules(assay(), batch_size=4)
    model = TaskHead(data.spec, descriptors=True)
    given = data.dataloader("train", model.precompute_steps()) if loaders_only else data
    Trainer(max_steps=1, limit_val_batches=0, **QUIET).fit(model, given)
    values = data.precompute([Descriptors()]).descriptors
    expected, leaky = (Extras(1, 1, {"descriptors": 203}) for _ in range(2))
    expected.fit(Data(descriptors=values[data.split.train]), torch.arange(len(data.split.train)))
    leaky.fit(Data(descriptors=values), torch.arange(len(values)))
    assert model.head.extras.curves.equal(expected.curves)
    assert not model.head.extras.curves.equal(leaky.curves)


def test_gaps_wild_values_and_what_never_varied_do_no_harm():
    torch.manual_seed(0)
    known = torch.stack([torch.randn(500).mul(3).exp(), torch.zeros(500), torch.randn(500)], dim=1)
    known[::5, 0], known[:, 2] = torch.nan, torch.nan
    extras, seen = Extras(1, 1, {"graph_attr": 3}), []
    extras.fit(Data(graph_attr=known), torch.arange(500))
    extras.hidden.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 1:]))
    new = torch.tensor([[3e38, 5, 5], [torch.nan, torch.nan, torch.nan]])
    for rows in (known, new):
        extras(
            torch.zeros(len(rows), 1), Data(graph_attr=rows, target_index=torch.arange(len(rows)))
        )
    assert 0.8 < seen[0][:, 0].std() < 1.1 and abs(seen[0][:, 0].mean()) < 0.2
    assert seen[1].tolist() == [[4, 0, 0], [0, 0, 0]]


def test_extras_are_refused_where_they_would_be_ignored():
    graphs = [Data(torch.ones(2, 1), torch.tensor([[0], [1]]), y=n % 2) for n in range(20)]
    with pytest.raises(UsageError, match="descriptors needs molecules"):
        zoo.GIN(InMemory(graphs).spec, descriptors=True)
    data = Molecules(assay(), numeric="T")
    with pytest.raises(UsageError, match="OwnLayer would ignore"):
        Trainer(max_steps=1, **QUIET).fit(OwnLayer(data.spec), data)
    head = TaskHead(data.spec).head
    with pytest.raises(UsageError, match=r"head.logits\(z, batch\)"):
        head.logits(torch.zeros(1, 174))
    with pytest.raises(UsageError, match="reads graph_attr, which the batch lacks"):
        head.logits(torch.zeros(1, 174), Data(target_index=torch.arange(1)))
