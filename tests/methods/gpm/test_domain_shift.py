"""Transfer between graphs, and GPM's losses for it."""

from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer
from torch.testing import assert_close

import zoo
from datamodules import DomainShift, UsageError
from tests.support import miniatures
from tests.support.helpers import checkpoint, read_rows, result, write_files, write_rows
from zoo.methods.gpm.adaptation import Discriminator, SpectralSmoothness
from zoo.tasks.consistency import consistency

SHIFT = "--data DomainShift --data.source old --data.target new"
GPM = "--model GPM --model.hidden_channels 8 --model.eval_patterns 8"
ADAPTED = f"{GPM} --model.dann 0.5 --model.ssreg 0.1 --model.consistency 1 --data.batch_size 16"


@pytest.fixture(autouse=True)
def folders():
    for name, size in (("old", 60), ("new", 30)):
        write_files(size)
        Path(name).mkdir()
        for file in ("nodes.csv", "edges.csv"):
            Path(file).rename(f"{name}/{file}")


def relabel(label):
    rows = [row | {"label": label} for row in read_rows("new/nodes.csv")]
    write_rows("new/nodes.csv", [rows[0], *(row.values() for row in rows)])


def test_the_split_follows_the_domains():
    data = DomainShift("old", "new")
    assert [len(part) for part in data.split] == [43, 11, 27] and data.split.test.min() >= 60
    assert max(data.split.train.max(), data.split.val.max()) < 60
    (batch,) = data.train_dataloader()
    assert batch.batch.bincount().tolist() == [60, 30] and torch.equal(
        *batch.batch[batch.edge_index]
    )
    split = DomainShift("old", "new", target_val=0.2).split
    assert [len(part) for part in split] == [54, 5, 22] and split.val.min() >= 60


def test_edge_features_draw_a_warning(caplog):
    assert DomainShift("old", "new").spec and "edges' features" not in caplog.text
    for file in ("old/edges.csv", "new/edges.csv"):
        rows = [row | {"minutes": number % 7} for number, row in enumerate(read_rows(file))]
        write_rows(file, [rows[0], *(row.values() for row in rows)])
    assert DomainShift("old", "new").spec["num_edge_features"] == 0
    assert "DomainShift does not use the edges' features" in caplog.text


def test_no_target_label_reaches_the_checkpoint_and_each_loss_is_logged(cli):
    for run in ("run", "relabelled"):
        cli(f"fit {SHIFT} {ADAPTED} --trainer.max_epochs 3 --run_dir {run}")
        relabel("cat")
    assert_close(
        *(checkpoint(f"{r}/best.ckpt")["state_dict"] for r in ("run", "relabelled")), atol=0, rtol=0
    )
    assert result("run")["test"] != result("relabelled")["test"]
    epoch = read_rows("run/metrics.csv")[0]
    assert all(
        float(epoch[f"train/loss/{name}"]) > 0 for name in ("task", "dann", "ssreg", "consistency")
    )


@pytest.mark.parametrize("loss", ["dann", "ssreg", "consistency"])
def test_adaptation_leaves_alone_a_feature_that_only_the_target_has(loss):
    data = DomainShift("old", "new")
    data.graph.x[:60, 0] = 0
    model = zoo.GPM(data.spec, hidden_channels=8, eval_patterns=8, weight_decay=0, **{loss: 1e-3})
    weight = model.network.inputs.features.weight
    before = weight.detach().clone()
    Trainer(max_epochs=2, logger=False, accelerator="cpu").fit(model, data)
    assert (weight != before).any(0).tolist() == [False] + [True] * (weight.size(1) - 1)


def test_an_adapted_run_resumes_exactly(cli):
    cli(f"fit {SHIFT} {ADAPTED} --trainer.max_epochs 4 --run_dir whole")
    cli(f"fit {SHIFT} {ADAPTED} --trainer.max_epochs 2 --run_dir cut")
    assert "cannot change" in cli("fit --ckpt_path cut/last.ckpt --model.dann 5", status=2).err
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_epochs 4")
    assert_close(
        *(checkpoint(f"{r}/last.ckpt")["state_dict"] for r in ("whole", "cut")), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    "model", [GPM, "--model GCN", "--model GSSC", "--model GPS", "--model IDGL"]
)
def test_an_unlabelled_target_is_predicted(model, cli):
    relabel("")
    assert "failed" not in cli(f"fit {model} {SHIFT} --trainer.max_epochs 1 --run_dir run").err
    cli("predict --ckpt_path run/best.ckpt --output out.csv")
    assert result("run")["test"] is None and read_rows("out.csv")[60]["id"] == "target:007"
    plain = "--data GraphFiles --data.nodes new/nodes.csv --data.edges new/edges.csv"
    cli(f"predict --ckpt_path run/best.ckpt {plain} --output alone.csv")
    assert len(read_rows("alone.csv")) == 30
    assert "in use" in cli("predict --ckpt_path run/best.ckpt --output new/nodes.csv", status=2).err


def test_benchmarks_by_name():
    for name in ("Twitch-DE", "Twitch-EN", "ACMv9"):
        miniatures.write(name)
    assert DomainShift("twitch-de", "Twitch-EN").spec["metric"] == "roc_auc"
    for arguments, message in (
        (("ACMv9", "Twitch-DE"), "differ in num_features"),
        (("ACMv9", "acmv9"), "the same graph"),
        (("ACMv9", "DBLPv7"), "dblpv7"),
        (("Wine", "Cancer"), "one graph, with edges"),
        (("Twitch-DE", "Twitch-RU"), "has no download"),
    ):
        with pytest.raises(UsageError, match=message):
            _ = DomainShift(*arguments).spec


def test_the_encoder_climbs_the_loss_that_the_discriminator_descends():
    judge, z = Discriminator(4), torch.randn(10, 4, requires_grad=True)
    y = (torch.arange(10) >= 5).float()[:, None]
    plain = torch.nn.functional.binary_cross_entropy_with_logits(judge.layers(z), y)
    ours, inputs = judge(z[:5], z[5:]), [z, *judge.parameters()]
    first, *rest = torch.autograd.grad(plain, inputs)
    assert_close([ours, *torch.autograd.grad(ours, inputs)], [plain, -first, *rest])


def test_ssreg_on_a_batch_is_the_whole_graphs_formula():
    vectors, z = torch.randn(12, 5), torch.randn(12, 3, requires_grad=True)
    spectrum = vectors.T @ z
    plain = ((spectrum[1:] - spectrum[:-1]).abs() - 0.5).clamp_min(0).mean()
    rows, stale = torch.tensor([7, 2, 4]), z.detach().clone()
    stale[rows] = 9
    ours = SpectralSmoothness(vectors, stale, 0.5)(rows, z[rows])
    assert_close(ours, plain)
    assert_close(torch.autograd.grad(ours, z)[0][rows], 4 * torch.autograd.grad(plain, z)[0][rows])


def test_consistency_draws_a_prediction_towards_its_square_and_holds_back_a_common_class():
    clean = torch.tensor([[0.75, 0.25]]).log().requires_grad_()
    noisy = torch.zeros(1, 2, requires_grad=True)
    loss = consistency(noisy, clean)
    assert loss.item() == pytest.approx(2 * (0.9 - 0.5) ** 2)
    assert torch.autograd.grad(loss, [noisy, clean], allow_unused=True)[1] is None
    # The odds of 9 are divided by the root of 3 · 27, for a class that is that much too common.
    assert consistency(noisy, clean, [1, 27]).item() == pytest.approx(0, abs=1e-9)
