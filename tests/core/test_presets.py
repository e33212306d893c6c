"""Which defaults a model takes, what is stored of them, and the context that they bring."""

import pytest
import torch
import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch.testing import assert_close
from torch_geometric.data import Data

import zoo
from datamodules import Context, InMemory, UsageError
from tests.support.helpers import FILES, blobs, write_files
from tests.support.models import general_models

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
PRESETS = {n: kind for n, kind in general_models().items() if n != "Trees"}


def table(size=90, **options):
    return InMemory(blobs(size, 6), **options)


def words(numbers=0, **options):
    graph = blobs(300, 6)
    graph.x = (torch.rand(300, 120, generator=torch.Generator().manual_seed(0)) < 0.1).float()
    graph.x[:, :numbers] = torch.linspace(1, 2, 300)[:, None]
    return InMemory(graph, **options)


@pytest.mark.parametrize(
    ("data", "preset", "context"),
    [
        (table, "table", "features"),
        (lambda: InMemory(Data(blobs(90, 6).x, y=blobs(90, 6).y)), "table", "none"),
        (words, "words", "structure"),
        (lambda: words(split="5/45/50"), "few_labels", "none"),
        (lambda: words(numbers=1), "table", "features"),
        (lambda: words(numbers=1, split="5/45/50"), "few_labels", "none"),
        (lambda: table(300, split="5/45/50"), "table", "features"),
        (lambda: table(task="link"), "table", "features"),
        (lambda: words(task="link"), "classic", "none"),
        (lambda: InMemory([blobs(9, 6) for _ in range(9)]), "classic", "none"),
    ],
)
def test_the_data_chooses_the_preset(data, preset, context):
    options = zoo.GCN(data().spec).options
    assert (options.preset, options.context) == (preset, context)


def test_a_given_option_wins_and_a_given_preset_fills_in_the_rest():
    spec = table().spec
    own, classic = (zoo.GCN(spec, dropout=0.1, **o).options for o in ({}, {"preset": "classic"}))
    assert (own.dropout, own.norm, own.spread_labels) == (0.1, "layer", None)
    assert (classic.dropout, classic.norm, classic.spread_labels) == (0.1, "none", False)


def test_options_are_checked_against_the_presets_values():
    with pytest.raises(UsageError, match=r"hidden_channels \(32\) must be a multiple of heads"):
        zoo.GPS(table().spec, heads=3)


def test_a_huge_context_is_left_to_the_user_to_ask_for():
    spec = table().spec | {"num_nodes": 10**7}
    assert zoo.GCN(spec).inputs.context == Context()
    assert zoo.GCN(spec, context="features").inputs.context == Context(tuple(range(6)))


def test_a_spec_of_the_first_release_builds_its_network():
    spec = {key: value for key, value in table().spec.items() if key != "table_columns"}
    assert zoo.GCN(spec).options.preset == "classic"


def test_a_run_stores_what_its_preset_came_to():
    run = zoo.fit("GCN", table(), max_epochs=1)
    stored = yaml.safe_load((run.folder / "config.yaml").read_text())["model"]["init_args"]
    expected = {"preset": "table", "context": "features", "dropout": 0.3, "input_layer": True}
    assert expected.items() <= stored.items() and expected.items() <= run.model.hparams.items()


def test_another_preset_replaces_what_a_stored_one_filled_in():
    run = zoo.fit("GCN", table(), max_epochs=1, model_options={"dropout": 0.2})
    again = zoo.fit(config=run.folder / "config.yaml", model_options={"preset": "classic"})
    assert again.model.options == zoo.GCN(table().spec, preset="classic", dropout=0.2).options


def test_a_subclass_that_takes_no_preset_keeps_the_classic_network():
    class Narrow(zoo.GCN):
        def __init__(self, spec, hidden_channels: int = 16):
            super().__init__(spec, hidden_channels=hidden_channels)

    class Open(zoo.GCN):
        def __init__(self, spec, alpha: float = 1.0, **options):
            super().__init__(spec, **options)

    assert [kind(table().spec).options.preset for kind in (Narrow, Open)] == ["classic", "table"]


def test_a_comparison_gives_its_preset_to_the_models_that_have_presets(cli):
    write_files()
    short = "--seeds 1 --trainer.max_epochs 1 --run_dir both"
    cli(f"compare --models Trees MLP --model.preset classic {FILES} {short}")
    assert zoo.load("both/MLP/seed0").model.options.preset == "classic"
    assert zoo.load("both/Trees/seed0").result["model"] == "Trees"


def test_a_fit_names_its_preset_and_context(cli):
    write_files()
    said = cli(f"fit --model GCN {FILES} --trainer.max_epochs 1 --run_dir run").err
    columns = zoo.load("run").model.spec["num_features"]
    assert f"Inputs: preset table, context of the degrees and {columns} columns" in said


@pytest.mark.parametrize(("preset", "optimiser"), [("table", "Adam"), ("classic", "AdamW")])
def test_gssc_takes_an_l2_penalty_on_a_table(preset, optimiser):
    data, trainer = table(), Trainer(max_epochs=1, **QUIET)
    trainer.fit(zoo.GSSC(data.spec, preset=preset, num_layers=1), data)
    assert type(trainer.optimizers[0]).__name__ == optimiser


def test_the_mlp_reads_edges_only_through_a_context():
    spec = table().spec
    assert not zoo.MLP(spec).uses_edges and not zoo.MLP(spec).precompute_steps()
    assert zoo.MLP(spec, context="structure").uses_edges


@pytest.mark.parametrize("name", PRESETS)
def test_any_model_takes_a_context_of_the_training_links_alone(name):
    data = table() if name == "FGL" else table(task="link")
    model = PRESETS[name](data.spec, preset="table", context="features")
    served = data.precompute(model.precompute_steps())
    assert model.inputs(served).x.size(1) == 6 + 8 + 6 * 6
    held_out = data.cleaned_graph.num_edges - data.graph.num_edges
    assert (held_out > 0) == (name != "FGL")
    assert served.context[:, 0].expm1().sum().round() == data.graph.num_edges


def test_a_new_graph_gets_its_own_context_on_the_fitted_scale():
    run, new = zoo.fit("SAGE", table(), max_epochs=3), InMemory(blobs(60, 6), allow_drift=True)
    bare = Data(new.graph.x, new.graph.edge_index, target_index=torch.arange(60))
    curves = run.model.inputs.curves.clone()
    found = run.predict(new).filter(like="prob").to_numpy()
    assert_close(torch.tensor(found), run.model.eval().own_predictions(bare), atol=1e-5, rtol=0)
    assert curves.any() and run.model.inputs.curves.equal(curves)


@pytest.mark.parametrize("as_loaders", [False, True])
def test_a_plain_trainer_fits_the_scale_even_under_weight_averaging(as_loaders):
    data = table()
    model, twin = zoo.GCN(data.spec), zoo.GCN(data.spec)
    given = (data.train_dataloader(), data.val_dataloader()) if as_loaders else (data,)
    Trainer(max_epochs=2, callbacks=[WeightAveraging()], **QUIET).fit(model, *given)
    served = data.precompute(model.precompute_steps())
    twin.inputs.fit(served)
    assert_close(model.inputs(served).x, twin.inputs(served).x)


def test_a_collection_of_codes_takes_a_context():
    options = {"context": "structure", "num_layers": 1}
    data = {"name": "TreeNeighborsMatch2"}
    run = zoo.fit("GIN", "Benchmark", data_options=data, model_options=options, max_epochs=1)
    assert run.model.inputs.curves.shape == (4, 8) and run.model.inputs.curves.any()


def test_a_head_starts_at_the_classes_shares():
    graph = blobs(100, 6)
    graph.y = (torch.arange(100) < 10).long()
    data = InMemory(graph)
    for weights, expected in ((None, 0.1), ("balanced", 0.5)):
        bias = zoo.GCN(data.spec, class_weights=weights).network.last.bias
        assert bias.softmax(0)[1].item() == pytest.approx(expected)
