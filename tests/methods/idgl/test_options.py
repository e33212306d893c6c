"""Which variant IDGL takes by itself, what it refuses, and how it does untuned."""

import pytest

from datamodules import InMemory, UsageError
from tests.support.helpers import FILES, WINE, blobs, result, write_files
from zoo import IDGL


def test_too_large_a_graph_is_refused_with_a_pointer_to_anchors():
    spec = InMemory(blobs()).spec | {"num_nodes": 169_343}
    with pytest.raises(UsageError, match=r"169,343 nodes.*--model\.anchors"):
        IDGL(spec, anchors=None)
    assert IDGL(spec, anchors=300).options.anchors == 300
    with pytest.raises(UsageError, match=r"GB.*anchors"):
        IDGL(spec | {"num_nodes": 20_000}, anchors=None, similarity="rbf")
    model = IDGL(InMemory(blobs(45)).spec, anchors=None, max_dense_nodes=50)
    with pytest.raises(UsageError, match="these 60 nodes"):
        model(*InMemory(blobs(60)).train_dataloader())


def test_the_default_takes_anchors_on_a_large_graph_and_null_does_not(caplog):
    caplog.set_level("INFO")
    spec = InMemory(blobs()).spec
    large = spec | {"num_nodes": 9_498}
    assert IDGL(spec).options.anchors is None and IDGL(large, anchors=None).options.anchors is None
    assert "anchors" not in caplog.text
    assert IDGL(large).options.anchors == 300 and "uses 300 anchors" in caplog.text
    assert [IDGL(large, **o).options.smoothness for o in ({}, {"anchors": 300})] == [0, 0.2]
    assert IDGL(large, smoothness=0.1).options.smoothness == 0.1
    assert IDGL(large, max_dense_nodes=10_000).options.anchors is None


def test_a_stored_choice_of_no_anchors_is_kept(cli, monkeypatch):
    cli(
        f"fit --model IDGL {WINE} --model.anchors null --trainer.max_epochs 1 --run_dir run",
        "--diagnostics",
        0,
    )
    monkeypatch.setattr("zoo.methods.idgl.options._AUTO_ABOVE", 10)
    assert "300 anchors" not in cli("test --ckpt_path run/best.ckpt").err
    assert "300 anchors" in cli("test --ckpt_path run/best.ckpt --model.anchors auto").err
    assert IDGL.load_from_checkpoint("run/best.ckpt").options.anchors is None


def test_untuned_it_solves_an_easy_graph(cli):
    write_files(150)
    cli(f"fit --model IDGL {FILES} --trainer.max_epochs 30 --diagnostics 0 --run_dir run")
    assert result("run")["test"] >= 0.8


def test_one_graphs_encoder_does_not_fine_tune_on_many(cli):
    quick = "--trainer.max_epochs 1 --diagnostics 0"
    cli(f"fit --model IDGL --data tests.support.easy.Easy {quick} --run_dir a")
    refused = cli(f"fit --init_from a/best.ckpt --data.many graphs {quick}", status=2)
    assert "builds another network" in refused.err
