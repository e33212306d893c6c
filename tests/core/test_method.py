"""What `Method` gives a subclass, and that the built-in ones take nothing more."""

import ast
import inspect

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

import zoo
from datamodules import GraphDataModule, InMemory, UsageError
from datamodules.options import options_of
from tests.support.helpers import ROOT, WINE, blobs, checkpoint, trainer
from zoo.core.weights import load_weights
from zoo.plugins import built_in
from zoo.tasks.task import Task


class NetOptions(zoo.KNNOptions):
    width: int = zoo.option(4, at_least=1)
    """How wide it is."""
    lr = 0.05


class Net(zoo.Method):
    options: NetOptions

    def __init__(self, spec: dict, **options):
        super().__init__(spec, **options)
        self.layer = torch.nn.Linear(spec["num_features"], self.options.width)
        self.head = self.task.head(self.options.width)

    def forward(self, batch):
        z = self.layer(batch.x)
        return zoo.Output(self.head(z, batch), z)


class Plain(Net):
    def __init__(self, spec: dict, halves: int = 3, num_layers: int = 1, act=None, **options):
        options["width"] = 2 * halves
        super().__init__(spec, **options)
        self.save_hyperparameters(ignore="act")


def test_hparams_are_flat_and_plain_and_build_the_model_again():
    data = InMemory(blobs())
    model, run = (
        Net(data.spec, width=np.int64(5), class_weights=np.arange(1, 4)),
        trainer(max_epochs=1),
    )
    run.fit(model, data)
    run.save_checkpoint("net.ckpt")
    stored = checkpoint("net.ckpt")["hyper_parameters"]
    assert stored.pop("spec") == data.spec
    assert stored == {
        **{"width": 5, "knn": None, "lr": 0.05, "weight_decay": 5e-4, "schedule": "constant"},
        **{"lr_warmup_epochs": 0, "class_weights": [1, 2, 3], "descriptors": False},
        **dict.fromkeys(("regression_loss", "pooling", "link_head", "metric", "spread_labels")),
        "link_paths": None,
    }
    assert Net.load_from_checkpoint("net.ckpt").options == model.options


def test_a_plain_constructor_stores_its_own_arguments_and_has_a_limit_on_its_depth():
    spec = InMemory(blobs()).spec
    model = Plain(spec, 2, act=torch.relu)
    assert (model.hparams["halves"], model.layer.out_features, model.lr) == (2, 4, 0.05)
    assert "act" not in model.hparams
    with pytest.raises(UsageError, match="num_layers must be at most 1,000"):
        Plain(spec, num_layers=1001)


def test_a_forward_that_returns_a_bare_tensor_is_told_what_to_return(monkeypatch):
    monkeypatch.setattr(Net, "forward", lambda self, batch: self.layer(batch.x))
    data = InMemory(blobs())
    for run in (trainer(max_epochs=1).fit, trainer().predict):
        with pytest.raises(UsageError, match=r"Net.forward must return zoo.Output.*not a Tensor"):
            run(Net(data.spec), data)


def test_weights_that_no_longer_fit_their_class_are_refused(monkeypatch):
    data, run = InMemory(blobs()), trainer(max_epochs=1)
    run.fit(Net(data.spec), data)
    run.save_checkpoint("net.ckpt")
    monkeypatch.setattr(Task, "head", lambda self, width: torch.nn.Linear(width, 1))
    with pytest.raises(UsageError, match=r"(?s)of Net have changed since.*head\.weight"):
        Net.load_from_checkpoint("net.ckpt")
    with pytest.raises(UsageError, match="Has the code of Net changed"):
        load_weights(Net(data.spec), checkpoint("net.ckpt"))


def test_hparams_keep_what_was_asked_and_options_what_it_came_to():
    model = zoo.GPS(InMemory(blobs()).spec, num_layers=1)
    assert (model.hparams["attention"], model.options.attention) == (None, "multihead")


def test_the_command_shows_and_checks_a_declared_option(cli):
    assert "How wide it is." in cli(f"fit --model.help {__name__}.Net").out
    said = cli(f"fit --model {__name__}.Net --model.width 0 {WINE}", status=2).err
    assert "width must be at least 1, not 0." in said


def test_knn_gives_a_table_its_graph_and_is_refused_beside_edges():
    table = blobs()
    del table.edge_index
    assert [step.k for step in Net(InMemory(table).spec, knn=3).precompute_steps()] == [3]
    blind = type("Blind", (Net,), {"uses_edges": False})
    assert blind(InMemory(table).spec).precompute_steps() == []
    with pytest.raises(UsageError, match="knn applies only to data without edges"):
        Net(InMemory(blobs()).spec, knn=3)


def test_it_knows_its_trainers_stage_and_data_if_it_has_one():
    data, seen = InMemory(blobs()), []

    class Watch(Callback):
        def on_test_start(self, trainer, model):
            seen.append((model.trainer_stage, model.trainer_data))

    model = Net(data.spec)
    assert (model.trainer_stage, model.trainer_data) == (None, None)
    scores = trainer(callbacks=Watch()).test(model, data, verbose=False)[0]
    assert seen == [("test", data)]
    probabilities, y = model.test_results
    assert y.tolist() == data.graph.y[data.split.test].tolist()
    right = probabilities.argmax(1) == y
    assert scores["test/accuracy"] == pytest.approx(float(right.double().mean()))


@pytest.mark.parametrize("kind", built_in(zoo.Method).values())
def test_every_built_in_option_is_declared_with_its_help(kind):
    found = options_of(kind)
    assert found == kind.options_class.declared and all(o.help for o in found.values())
    assert list(inspect.signature(kind).parameters) == ["spec", *found]
    assert kind.search_space.keys() <= found.keys()
    free = {name for name, o in found.items() if o.on_resume == "free"}
    rates = (name for name in found if name.endswith("dropout"))
    assert free == {"lr", "weight_decay", "spread_labels", *rates}


def private_members(instance, kind):
    return {n for n in {*vars(instance), *dir(kind)} if n[0] == "_" and not n.endswith("__")}


def test_nothing_in_zoo_uses_a_private_member_of_a_method_or_a_datamodule():
    data = InMemory(blobs())
    of_method = private_members(Net(data.spec), zoo.Method)
    hidden, uses = of_method | private_members(data, GraphDataModule), []
    assert {"_frozen", "_trainer", "_log_epoch"} <= hidden
    for path in sorted(
        {*ROOT.glob("zoo/**/*.py")} - {ROOT / "zoo/core/method.py", ROOT / "zoo/compat.py"}
    ):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        is_method = path.name == "module.py" and path.is_relative_to(ROOT / "zoo/methods")
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                on_self = ast.unparse(node.value) in ("self", "super()")
                forbidden = hidden if not on_self else of_method if is_method else ()
                if node.attr in forbidden:
                    uses.append(f"{path.relative_to(ROOT)}: {ast.unparse(node)}")
    assert not uses, "\n".join(uses)
