"""GSSC on molecules, and the weights that it starts from."""

from functools import partial

import pandas as pd
import pytest
import torch
import yaml
from torch.optim.lr_scheduler import StepLR
from torch.testing import assert_close

import zoo
from datamodules import InMemory, Molecules, UsageError
from datamodules.files.encoders import smiles
from datamodules.precompute.molecular import Descriptors
from tests.support.graphs import rings_and_trees
from tests.support.helpers import ROOT, trainer
from tests.support.molecules import COMMON, RARE
from zoo import GSSC
from zoo.core import checkpoint_format
from zoo.methods.gssc import pretrained

FILE = checkpoint_format.shipped()[pretrained.NAME]


def log_p(strings):
    return smiles.descriptors(strings)[:, Descriptors.names.index("MolLogP")]


def molecules(strings=COMMON, **options):
    return Molecules(pd.DataFrame({"smiles": strings, "y": log_p(strings)}), target="y", **options)


def starts_from_them(model):
    shipped = checkpoint_format.load(FILE)["state_dict"]
    name = "network.blocks.0.widen.weight"
    return torch.equal(model.state_dict()[name], shipped[name])


def test_the_weights_are_small_and_have_the_form_and_the_recipe_that_are_declared():
    model = GSSC.load_from_checkpoint(FILE)
    recipe = yaml.safe_load((ROOT / "configs/gssc/pretrain.yaml").read_text())["model"]["init_args"]
    expected = pretrained.FORM | recipe
    assert {name: getattr(model.options, name) for name in expected} == expected
    assert FILE.stat().st_size < 10e6


def test_they_have_learnt_a_descriptor_of_molecules_that_they_never_saw():
    found = zoo.load(pretrained.NAME).predict(Molecules(pd.DataFrame({"smiles": COMMON})))
    [column] = [name for name in found if "MolLogP" in name]
    assert (found[column] - log_p(COMMON).numpy()).abs().mean() < log_p(COMMON).std() / 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("molecules", True)),
        ({"lr": 0.01, "head": "linear", "num_layers": 4, "dropout": 0.3}, ("molecules", True)),
        ({"pretrained": False}, ("molecules", False)),
        ({"pretrained": False, "global_branch": False}, ("molecules", False)),
        ({"preset": "classic"}, ("classic", False)),
        ({"num_layers": 2}, ("classic", False)),
    ],
)
def test_an_untuned_model_starts_from_them(options, expected):
    model = GSSC(molecules().spec, **options)
    assert (model.options.preset, starts_from_them(model)) == expected


def test_a_model_of_another_form_says_why_it_starts_from_scratch(caplog):
    caplog.set_level("INFO")
    GSSC(molecules().spec, hidden_channels=32)
    assert "preset classic, as the pretrained weights have another hidden_channels" in caplog.text


def test_asking_for_them_in_vain_is_refused():
    with pytest.raises(UsageError, match="have num_layers 4"):
        GSSC(molecules().spec, pretrained=True, num_layers=2)
    with pytest.raises(UsageError, match="read molecules"):
        GSSC(InMemory(rings_and_trees()).spec, pretrained=True)


def test_a_fitted_model_keeps_its_own_weights_and_the_pretrained_statistics():
    warm = zoo.fit("GSSC", molecules([*COMMON, *RARE]), run_dir="warm", max_epochs=3, diagnostics=0)
    stored = checkpoint_format.load(warm.folder / "best.ckpt")["state_dict"]
    assert_close(zoo.load("warm").model.state_dict(), stored)
    assert not starts_from_them(warm.model)
    shipped = checkpoint_format.load(FILE)["state_dict"]
    norms = [name for name in stored if name.startswith("network") and "running_" in name]
    assert norms and all(torch.equal(stored[name], shipped[name]) for name in norms)


def test_a_search_keeps_the_pretrained_form():
    assert not GSSC(molecules().spec).search_space.keys() & pretrained.FORM.keys()
    assert "hidden_channels" in GSSC(molecules().spec, pretrained=False).search_space
    best = zoo.tune("GSSC", molecules(), trials=2, max_epochs=1, run_dir="search")
    assert best.model.options.pretrained and pd.read_csv("search/trials.csv")["val"].notna().all()


def test_a_scheduler_takes_the_place_of_the_presets_schedule_but_not_of_another():
    model, halving = GSSC(molecules().spec), partial(StepLR, step_size=1, gamma=0.5)
    model.use_optimizer(lr_scheduler=halving)
    (fitted := trainer(max_epochs=2)).fit(model, molecules())
    assert fitted.optimizers[0].param_groups[0]["lr"] == model.lr / 4
    with pytest.raises(UsageError, match="not both"):
        GSSC(molecules().spec, schedule="plateau").use_optimizer(lr_scheduler=halving)
