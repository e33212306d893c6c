"""Exported programs, and `torch.compile`."""

import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

import zoo
from datamodules import Context, InMemory, NodeGraph, UsageError
from datamodules.edges import clean_graph
from datamodules.graph import no_labels
from tests.support.easy import SMALL, Easy
from tests.support.graphs import rings_and_trees
from tests.support.helpers import blobs, run_python
from zoo.export import graph_steps
from zoo.export.program import export


def run_program(path, model, graphs):
    """The program gets the edges as they were listed, and the steps' results from transforms."""
    for step in model.precompute_steps():
        graphs = [step(graph) for graph in graphs]
    batch, program = Batch.from_data_list(graphs), torch.export.load(path)
    return program.module()(*(batch[name] for name in program.graph_signature.user_inputs))


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_the_programs_cleaning_and_context_equal_the_datamodules(seed, directed, weighted):
    torch.manual_seed(seed)
    fields = {"x": torch.randn(15, 3), "edge_index": torch.randint(15, (2, seed % 30))}
    fields |= {"edge_attr": torch.randn(seed % 30, 2), "edge_weight": torch.rand(seed % 30) + 0.1}
    ours, theirs = Data(**fields), NodeGraph(**fields, **no_labels(15))
    graph_steps.clean(ours, directed)
    clean_graph(theirs, directed)
    assert_close({name: ours[name] for name in fields}, {n: getattr(theirs, n) for n in fields})
    step = Context((0, 2), weighted, directed)
    assert_close(graph_steps.context(step, ours), step(ours).context, atol=1e-5, rtol=1e-4)


RECENT = pytest.mark.skipif(torch.__version__ < "2.7", reason="see the limits in docs/export.md")


@pytest.mark.parametrize(
    "name", ["SAGE", "GAT", "GIN", *(pytest.param(n, marks=RECENT) for n in ("GCN", "GSSC"))]
)
def test_graph_models_agree_on_other_sizes(name):
    graphs = rings_and_trees(12)
    model = getattr(zoo, name)(InMemory(graphs).spec, **SMALL[name]).eval()
    export(model, Path("m.pt2"))
    lone = graphs[0].subgraph(torch.tensor([0]))
    for some in (graphs, graphs[:1], [lone]):
        expected = model(Batch.from_data_list(some))
        assert_close(run_program("m.pt2", model, some), expected, atol=1e-4, rtol=0)


@RECENT
def test_the_command_writes_what_plain_torch_runs_as_predict_does(cli):
    graph = blobs().update({"x": blobs().x + 50})
    run = zoo.fit("GCN", graph, max_epochs=3, diagnostics=0, run_dir="run")
    assert "edge_index: int64" in cli("export --ckpt_path run/best.ckpt --output m.pt2").out
    new = blobs(150, seed=3).update({"x": blobs(150, seed=3).x + 50, "y": None})
    torch.save((new.x, new.edge_index), "given.pt")
    code = """
import sys, torch
program = torch.export.load("m.pt2")
assert program.module()(*program.example_inputs[0]).shape[1] == 3
assert program.example_inputs[0][0].abs().max() < 10  # and not the user's rows
torch.save(program.module()(*torch.load("given.pt")), "found.pt")
assert not {"zoo", "datamodules", "torch_geometric"} & set(sys.modules)
"""
    run_python("-c", code)
    expected = torch.tensor(pd.DataFrame(run.predict(new)).filter(like="prob_").to_numpy())
    assert_close(torch.load("found.pt").double(), expected, atol=1e-4, rtol=0)
    with zipfile.ZipFile("m.pt2") as archive:
        assert not any(zoo.__path__[0].encode() in archive.read(n) for n in archive.namelist())


class Counting(zoo.MLP):
    def forward(self, batch):
        output = super().forward(batch)
        return zoo.Output(output.logits / len(batch.x), output.embeddings)


@pytest.mark.parametrize(
    ("kind", "data", "reason"),
    [
        (zoo.Trees, Easy(), "no network"),
        (zoo.IDGL, Easy(), "how often it refines"),
        (zoo.GCN, Easy(task="link"), "link_paths false"),
        (Counting, Easy(), "fixes the number of nodes"),
    ],
)
def test_a_refusal_gives_its_reason_and_writes_nothing(kind, data, reason):
    with pytest.raises(UsageError, match=reason):
        export(kind(data.spec), Path("m.pt2"))
    assert not Path("m.pt2").exists()


@RECENT
@pytest.mark.parametrize("name", ["AgentGFM", "GAT"])
def test_compiling_changes_no_output(name):
    model = getattr(zoo, name)(Easy().spec).eval()
    batch = model.batch_of([blobs()])
    with torch.no_grad():
        assert_close(torch.compile(model, backend="eager")(batch).logits, model(batch).logits)
