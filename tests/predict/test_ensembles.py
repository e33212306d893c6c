"""`predict` with several checkpoints, and with `--coverage`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import zoo
from datamodules import GraphFiles
from tests.support.easy import small_flags
from tests.support.helpers import FILES, checkpoint, read_rows, trainer, write_files, write_rows
from tests.support.molecules import COMMON
from tests.support.reports import read_back
from zoo.cli.arguments import parse
from zoo.cli.predict import PredictFlags
from zoo.runs import calibration

NOISY = f"{FILES} --data.split 40/40/20 --data.drop"
TARGETS = {
    "label": f"{NOISY} [u,v,p,q] --data.target label",
    "values": f"{NOISY} [label,p,q] --data.target [u,v]",
    "flags": f"{NOISY} [label,u,v] --data.target [p,q]",
}


def write_noisy(size=100):
    """Targets that the features explain in part; `v` and `q` have gaps."""
    random = np.random.RandomState(0)
    x = random.randn(size, 2)
    u, v = (x + random.randn(size, 2)).T
    rows = [
        [f"n{i}", *x[i], "xyz"[int(u[i] > 0) + int(v[i] > 0)], u[i], int(u[i] > 0)]
        + ([100 * v[i], int(v[i] > 0)] if i % 3 else ["", ""])
        for i in range(size)
    ]
    write_rows("nodes.csv", [["id", "a", "b", "label", "u", "p", "v", "q"], *rows])
    write_rows("edges.csv", [["source", "target"], *([f"n{i}", f"n{i + 1}"] for i in range(30))])


def fit(cli, folder, data, *flags, model="GCN"):
    brief = f"--trainer.max_epochs 4 --diagnostics 0 --run_dir {folder}"
    cli(f"fit --model {model} {small_flags(model)} {data} {brief}", *flags)
    return f"{folder}/best.ckpt"


def predict(cli, checkpoints, *flags):
    cli(f"predict --ckpt_path {checkpoints} --output out.csv", *flags)
    return read_rows("out.csv")


def refusal(cli, checkpoints, *flags):
    message = cli(f"predict --ckpt_path {checkpoints} --output no.csv", *flags, status=2).err
    assert not Path("no.csv").exists()
    return message


def numbers(rows, *columns):
    return np.array([[float(row[column] or "nan") for column in columns] for row in rows])


def validation_rows(folder):
    return np.array([row["split"] == "val" for row in read_rows(f"{folder}/split.csv")])


def quantile(scores, percent):
    known = np.sort(scores[~np.isnan(scores)])
    return known[-(-(len(known) + 1) * percent // 100) - 1]


@pytest.mark.parametrize(
    "line",
    [
        ["--ckpt_path", "a b.ckpt", "007", "--output", "o.csv"],
        ["--ckpt_path=a b.ckpt", "--output", "o.csv", "--ckpt_path", "007"],
        ["--output", "o.csv", "--ckpt_path", "[a b.ckpt, 007]"],
    ],
)
def test_every_spelling_names_the_same_checkpoints(line):
    flags, others = parse("predict", line, PredictFlags)
    assert (flags.ckpt_path, flags.output, others) == (["a b.ckpt", "007"], "o.csv", [])


def test_methods_of_one_split_give_their_mean_its_spread_and_its_label_sets(cli):
    write_noisy()
    a = fit(cli, "a", TARGETS["label"])
    b = fit(cli, "b", TARGETS["label"], "--seed_everything=1", "--data.seed=0", model="GPM")
    shares = ["prob_x", "prob_y", "prob_z"]
    each = np.stack([numbers(predict(cli, one), *shares) for one in (a, b)])
    rows, mean = predict(cli, f"{a} {b} --coverage 0.8"), each.mean(0)
    assert list(rows[0]) == ["id", "prediction", *shares, "spread", "label_set", "set_size"]
    assert numbers(rows, *shares) == pytest.approx(mean, abs=1e-7)
    top, items = mean.argmax(1), np.arange(100)
    assert [row["prediction"] for row in rows] == ["xyz"[i] for i in top]
    assert numbers(rows, "spread")[:, 0] == pytest.approx(each.std(0, ddof=1)[items, top], abs=1e-7)
    truth = ["xyz".index(row["label"]) for row in read_rows("nodes.csv")]
    q = quantile(1 - mean[items, truth][validation_rows("a")], 80)
    for row, p, best in zip(rows, mean, top, strict=True):
        assert json.loads(row["label_set"]) == [
            "xyz"[i] for i in range(3) if 1 - p[i] <= q + 1e-7 or i == best
        ]
    assert len({row["set_size"] for row in rows}) > 1


def test_each_split_is_calibrated_on_its_own_validation_items_and_needs_no_files(cli):
    write_noisy()
    truth, lowers, uppers = numbers(read_rows("nodes.csv"), "u", "v"), [], []
    for seed in range(3):
        rows = predict(cli, fit(cli, f"s{seed}", TARGETS["values"], f"--seed_everything={seed}"))
        values = numbers(rows, "prediction_u", "prediction_v")
        q = [quantile(part, 90) for part in abs(values - truth)[validation_rows(f"s{seed}")].T]
        lowers.append(values - q), uppers.append(values + q)
        shutil.move(f"s{seed}/best.ckpt", f"{seed}.ckpt")
        shutil.rmtree(f"s{seed}")
    write_rows("new.csv", [row[:3] for row in read_back("nodes.csv")])
    Path("nodes.csv").unlink()
    line = "predict --ckpt_path 0.ckpt 1.ckpt 2.ckpt --data.nodes new.csv --output out.csv"
    assert "guarantees 0.85" in cli(line, "--coverage=0.9").err
    rows = read_rows("out.csv")
    assert numbers(rows, "lower_u", "lower_v") == pytest.approx(np.median(lowers, 0), abs=1e-3)
    assert numbers(rows, "upper_u", "upper_v") == pytest.approx(np.median(uppers, 0), abs=1e-3)
    message = refusal(cli, "0.ckpt 1.ckpt --data.nodes new.csv --coverage 0.99")
    assert "0.ckpt: --coverage 0.99 needs at least 99 validation items" in message
    assert "value for 'v'" in message


def test_each_of_several_labels_gets_a_set_and_test_labels_change_none(cli):
    write_noisy()
    fit(cli, "first", TARGETS["flags"], "--trainer.max_epochs=1")
    own = fit(cli, "run", TARGETS["flags"], "--data.split=first/split.csv")
    rows, nodes = predict(cli, own, "--coverage=0.8"), read_rows("nodes.csv")
    for target in "pq":
        p = numbers(rows, f"prob_{target}")[:, 0]
        q = quantile(abs(p - numbers(nodes, target)[:, 0])[validation_rows("run")], 80)
        assert [json.loads(row[f"label_set_{target}"]) for row in rows] == [
            [y for y in (0, 1) if abs(share - y) <= max(q + 1e-7, 0.5)] for share in p
        ]
    for node, part in zip(nodes, read_rows("run/split.csv"), strict=True):
        node["p"] = 1 - int(node["p"]) if part["split"] == "test" else node["p"]
    write_rows("nodes.csv", [list(nodes[0]), *(node.values() for node in nodes)])
    again = fit(cli, "again", TARGETS["flags"], "--data.split=first/split.csv")
    assert predict(cli, again, "--coverage=0.8") == rows


def test_a_checkpoint_without_errors_is_calibrated_from_the_fitted_data(cli):
    write_noisy()
    best = fit(cli, "run", TARGETS["values"])
    expected, old = predict(cli, best, "--coverage=0.9"), checkpoint(best)
    del old["zoo"]["calibration"]
    torch.save(old, "old.ckpt")
    write_rows("new.csv", [row[:3] for row in read_back("nodes.csv")])
    assert predict(cli, "old.ckpt --coverage 0.9 --data.nodes new.csv") == expected
    Path("nodes.csv").rename("moved.csv")
    assert predict(cli, "old.ckpt --coverage 0.9 --data.nodes moved.csv") == expected
    message = refusal(cli, "old.ckpt --coverage 0.9 --data.nodes new.csv")
    assert "needs the data of the fit" in message and "nodes.csv" in message
    message = refusal(cli, f"{best} --coverage 0.9 --data.nodes new.csv --model.dropout 0.1")
    assert "--model.dropout changes the model" in message


def test_a_plain_trainers_checkpoint_is_calibrated_from_the_data_flags(cli):
    write_files()
    data, run = GraphFiles("nodes.csv", "edges.csv"), trainer(max_epochs=1)
    run.fit(zoo.GCN(data.spec), data)
    run.save_checkpoint("plain.ckpt")
    rows = predict(cli, f"plain.ckpt {FILES} --coverage 0.9")
    assert all(row["prediction"] in json.loads(row["label_set"]) for row in rows)


def test_the_kept_errors_are_capped_and_belong_to_the_saved_weights(cli, monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_ROWS", 12)
    write_noisy()
    message = refusal(cli, fit(cli, "run", TARGETS["label"]), "--coverage=0.95")
    assert "at least 19" in message and "at most 12" in message
    # Validated after the second of three steps, and saved with the weights of that moment.
    early = "--data.batch_size=14", "--trainer.val_check_interval=2"
    saved = checkpoint(fit(cli, "mid", TARGETS["label"], *early, model="GPM"))
    assert len(saved["zoo"]["calibration"]["errors"]) == 12


def test_a_molecule_that_does_not_parse_has_a_blank_row(cli):
    write_rows("m.csv", [["smiles", "y"], *([s, len(s) / 7] for s in COMMON)])
    data = "--data Molecules --data.path m.csv --data.target y --data.split 50/50/0"
    both = " ".join(fit(cli, f"s{i}", data, f"--seed_everything={i}", model="GIN") for i in (0, 1))
    write_rows("new.csv", [["smiles"], ["CCO"], ["?"]])
    cli(f"predict --ckpt_path {both} --data.path new.csv --coverage 0.8 --output out.xlsx")
    header, (_, value, spread, lower, upper), blank = read_back("out.xlsx")
    assert header == ["id", "prediction", "spread", "lower", "upper"]
    assert lower < value < upper and spread > 0 and blank == ["1", None, None, None, None]


def test_link_models_average_the_given_pairs(cli):
    write_files()
    a, b = (fit(cli, f"s{i}", f"{FILES} --data.task link --seed_everything {i}") for i in (0, 1))
    write_rows("pairs.csv", [["source", "target"], ["007", "NA"], ["n5", "n8"]])
    each = np.stack(
        [numbers(predict(cli, one, "--pairs=pairs.csv"), "prob_link") for one in (a, b)]
    )
    rows = predict(cli, f"{a} {b} --pairs pairs.csv")
    expected = np.hstack([each.mean(0), each.std(0, ddof=1)])
    assert numbers(rows, "prob_link", "spread") == pytest.approx(expected, abs=1e-7)
    assert "need --pairs" in refusal(cli, f"{a} {b}")
    assert "does not apply to links" in refusal(cli, a, "--coverage=0.9")


def test_what_has_no_mean_or_no_coverage_is_refused(cli):
    write_noisy()
    a, values = fit(cli, "a", TARGETS["label"]), fit(cli, "values", TARGETS["values"])
    shutil.copytree("a", "b")
    both, renamed = f"{a} b/best.ckpt", checkpoint(a)
    renamed["hyper_parameters"]["spec"]["classes"][2] = "w"
    torch.save(renamed, "renamed.ckpt")
    header, *rows = read_back("nodes.csv")
    write_rows(
        "other.csv", [header, *([*row[:3], "xyz"[i % 3], *row[4:]] for i, row in enumerate(rows))]
    )
    other = fit(cli, "other", TARGETS["label"], "--data.nodes=other.csv")
    for line, expected in {
        f"{a} {values}": f"{a} and {values} differ in their target kind",
        f"{a} renamed.ckpt": "classes: ['x', 'y', 'z'] against ['x', 'y', 'w']",
        f"{a} {other}": f"{other}: its data has other rows",
        f"{a} b/../{a}": "given twice",
        f"{a} gone.ckpt": "no checkpoint gone.ckpt",
        f"{a} agentgfm-base": "pretrained encoder",
        f"agentgfm-base {FILES} --data.target label --coverage 0.9": "held-out labels",
        "[]": "--ckpt_path [] is not a list",
        "": "--ckpt_path needs a value",
        f"{both} --embeddings z.npy": "--embeddings belongs to one model",
        f"{a} --coverage 90": "between 0 and 1",
        f"{a} --coverage 0": "between 0 and 1",
    }.items():
        assert expected in refusal(cli, line)
    assert "overwrite" in cli(f"predict --ckpt_path {both} --output b/split.csv", status=2).err
    line = f"predict --ckpt_path {a} --embeddings z.npy --coverage 0.9"
    assert "needs --output" in cli(line, status=2).err
    assert len(predict(cli, f"{a} {other} --data.nodes other.csv")) == 100
