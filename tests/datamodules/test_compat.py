"""Each of these fails when the private API that `datamodules.compat` uses moves."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader
from torch_geometric import datasets
from torch_geometric.data import Dataset
from torch_geometric.io import fs

from datamodules import Benchmark, compat
from tests.support.helpers import trainer


@pytest.mark.parametrize(
    ("stage", "seen"), [("fit", [2, 2]), ("validate", [2]), ("test", [2]), ("predict", [2])]
)
def test_loaders_can_be_replaced_in_setup(stage, seen):
    class Module(pl.LightningModule):
        def setup(self, stage):
            compat.replace_loaders(self.trainer, stage, lambda _: DataLoader([2]))

        def training_step(self, batch):
            batches.append(int(batch))

        validation_step = test_step = predict_step = training_step

        def configure_optimizers(self):
            return None

    batches, run = [], trainer(max_epochs=1, num_sanity_val_steps=0)
    getattr(run, stage)(Module(), *(DataLoader([1]) for _ in seen))
    assert batches == seen


def test_a_checkpoints_instantiator_is_heeded_only_on_trust():
    arguments = {"name": "Wine", "_instantiator": "no_such_module.build"}
    stored = {"datamodule_hyper_parameters": arguments, "pytorch-lightning_version": pl.__version__}
    torch.save(stored, "data.ckpt")
    assert Benchmark.load_from_checkpoint("data.ckpt").name == "Wine"
    with pytest.raises((ValueError, ImportError), match="no_such_module"):
        Benchmark.load_from_checkpoint("data.ckpt", trust=True)


def test_a_quiet_dataset_is_processed_once_and_leaves_only_its_own_file():
    class Theirs(Dataset):
        processed_file_names = "done"

        def process(self):
            calls.append(Path(self.processed_paths[0]).touch())

    calls, kind = [], compat.quiet_dataset(Theirs, processed_dir="processed")
    Path("processed").mkdir()
    kind("root"), kind("root")
    assert len(calls) == 1 and [file.name for file in Path("processed").iterdir()] == ["done"]


@pytest.mark.parametrize("name", ["Actor", "Planetoid"])  # by download_url, and by fs.cp
def test_pyg_downloads_through_our_function_within_the_block_only(name, monkeypatch):
    monkeypatch.setattr(f"torch_geometric.datasets.{name}.url", "https://127.0.0.1:0")
    monkeypatch.delattr("socket.socket")

    def download(url, *_):
        raise LookupError(url)

    kind, before = getattr(datasets, name), fs.cp
    with pytest.raises(LookupError, match="https://"), compat.downloading_with(download, kind):
        kind("root", *["Cora"] * (name == "Planetoid"))
    assert fs.cp is before
