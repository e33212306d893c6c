"""Rows that a model has met keep their part, and its checkpoint names none of them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import zoo
from datamodules import GraphFiles, InMemory, UsageError
from datamodules.fitted import filters, identity
from tests.support.helpers import ROOT, blobs, checkpoint, read_rows, trainer, write_rows

RANDOM = np.random.RandomState(0)
X, ORDER = RANDOM.normal(size=(150, 2)).round(4), RANDOM.permutation(150).tolist()
PAIRS = [(a, b) for a in range(40) for b in range(a) if RANDOM.rand() < 0.3]
RANDOM.shuffle(PAIRS)
IDS = {
    "names": lambda place, row: [f"user{row}@example.org"],
    "numbers": lambda place, row: [row + 1],
    "renumbered": lambda place, row: [place + 1],
    "none": lambda place, row: [],
}


def table(rows, ids="names", x=X, **options):
    header = ["id"] * (ids != "none") + ["a", "b", "label"]
    cells = [[*IDS[ids](at, row), *x[row], "pq"[row % 2]] for at, row in enumerate(rows)]
    write_rows("nodes.csv", [header, *cells])
    return GraphFiles("nodes.csv", **options)


def after(fitted, new, tuning=False):
    """Return `new` as a model that was fitted on `fitted` has it served."""
    (new.use_encoding if tuning else new.use_spec)(fitted.spec)
    new.use_records(fitted.history.records)
    return new


def fit(data):
    data.record_fit(None)
    return data


def parts(data, rows):
    return [{rows[item] for item in part.tolist()} for part in data.split]


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 2))))
def test_a_filter_gives_each_key_its_first_part_and_strangers_none(entries):
    keys, own = np.array(entries, np.uint64).reshape(-1, 2).T
    found = filters.look_up(
        filters.build(filters.mix(keys), own), filters.mix(np.arange(400, dtype=np.uint64))
    )
    assert found.tolist() == [
        min((p for k, p in entries if k == key), default=-1) for key in range(400)
    ]


def test_a_million_rows_take_two_megabytes():
    keys, own = (
        filters.mix(np.arange(10**6, dtype=np.uint64)),
        RANDOM.choice([0, 0, 0, 1, 2], 10**6),
    )
    stored = filters.build(keys, own)
    assert sum(bits.numel() for bits in [stored["present"], *stored["votes"]]) < 2.3e6
    assert (filters.look_up(stored, keys[::10]) == own[::10]).all()
    assert (filters.look_up(stored, filters.mix(keys[::10])) >= 0).mean() < 0.005


def test_the_keys_that_checkpoints_rely_on_never_change():
    assert filters.mix(identity.name_keys(["é7"])).tolist() == [18062861943521061082]
    assert (
        identity.content_keys(InMemory(Data(torch.eye(2), y=torch.arange(2))).graph)[0]
        == 16781096615804132300
    )


@pytest.mark.parametrize("tuning", [False, True], ids=["test", "fine-tuning"])
@pytest.mark.parametrize("rows", [range(150), ORDER, ORDER[:90]], ids=["grown", "shuffled", "cut"])
@pytest.mark.parametrize("ids", IDS)
def test_known_rows_keep_their_part(ids, rows, tuning):
    fitted = fit(table(range(100), ids))
    new = after(fitted, table(rows, ids, seed=4), tuning)
    for before, now in zip(parts(fitted, range(100)), parts(new, rows), strict=True):
        assert {row for row in now if row < 100} == before & set(rows)
        assert max(now) >= 100


@pytest.mark.parametrize("ids", ["names", "numbers", "none"])
def test_a_row_that_was_edited_is_still_known(ids):
    fitted, x = fit(table(range(100), ids)), X + (np.arange(150) % 5 == 0)[:, None] * 0.01
    new = after(fitted, table(range(150), ids, x))
    assert [part & set(range(100)) for part in parts(new, range(150))] == parts(fitted, range(100))


def test_rows_of_one_class_that_swap_places_are_followed():
    fitted, rows = fit(table(range(100), "none")), [(row + 2) % 100 for row in range(100)]
    assert parts(after(fitted, table(rows, "none")), rows) == parts(fitted, range(100))


@pytest.mark.parametrize("ids", ["names", "renumbered", "none"])
def test_testing_on_everything_leaves_out_what_was_learned_from(ids):
    fitted = fit(table(range(100), ids))
    grown = after(fitted, table(ORDER, ids, split="0/0/100"))
    assert parts(grown, ORDER)[2] == parts(fitted, range(100))[2] | set(range(100, 150))
    assert len(after(fitted, table(range(100, 150), ids, split="0/0/100")).split.test) == 50


def test_every_earlier_fit_counts_and_a_fine_tuning_repeats_its_own_split():
    first = fit(table(range(60)))
    second = fit(after(first, table(range(40, 100), seed=1), tuning=True))
    again = after(second, table(range(40, 100)))
    again.history.resuming = True
    assert not again.changes_since_fit()
    tested = parts(after(second, table(range(150), split="0/0/100")), range(150))[2]
    assert tested == parts(first, range(60))[2] | parts(second, range(40, 100))[2] | {
        *range(100, 150)
    }


def test_a_fine_tuning_without_a_row_left_to_test_is_refused():
    tuned = after(fit(table(range(100), split="80/20/0")), table(range(100), split="random"), True)
    with pytest.raises(UsageError, match="No test nodes are left"):
        tuned.prepare_fit([], validating=True)


def test_rows_that_cannot_be_told_apart_are_refused_unless_they_are_in_place():
    def coarse(rows, **options):
        x, rows = torch.tensor(X > 0).float(), list(rows)
        return InMemory(Data(x[rows], y=torch.tensor(rows) % 2), **options)

    fitted = fit(coarse(range(100)))
    fitted.graph.groups = None
    grown = parts(after(fitted, coarse(range(150))), range(150))
    assert [part & set(range(100)) for part in grown] == parts(fitted, range(100))
    with pytest.raises(UsageError, match=r"no telling which nodes.*0/0/100"):
        _ = after(fitted, coarse(ORDER)).split


def test_graphs_are_known_by_their_shape():
    def path(row):  # only the place of the marked nodes tells these apart
        x = torch.zeros(12, 2).index_fill_(0, torch.tensor([row % 4, 4 + row // 4]), 1.0)
        x[0, 1] = 7
        return Data(
            x, torch.stack([torch.arange(11), torch.arange(1, 12)]), y=torch.tensor([row % 2])
        )

    rows = [row for row in ORDER if row < 20]
    fitted = fit(InMemory([*map(path, range(16))], split="50/25/25"))
    now = parts(after(fitted, InMemory([*map(path, rows)], split="50/25/25")), rows)
    assert [part & set(range(16)) for part in now] == parts(fitted, range(16))


def links(pairs, **options):
    write_rows("edges.csv", [["source", "target"], *([f"n{a}", f"n{b}"] for a, b in pairs)])
    return GraphFiles(edges="edges.csv", **options)


def linked(data, names=None):
    graph, names = data.graph, names or data.graph.ids
    own = (graph.pairs[part[graph.y[part] == 1]].tolist() for part in data.split)
    return [{frozenset((names[a], names[b])) for a, b in part} for part in own]


@pytest.mark.parametrize("tuning", [False, True], ids=["test", "fine-tuning"])
def test_known_links_keep_their_part(tuning):
    fitted = fit(links(PAIRS[:180]))
    before, now = (
        linked(fitted),
        linked(after(fitted, links([p[::-1] for p in PAIRS[::-1]]), tuning)),
    )
    assert all(old <= new for old, new in zip(before, now, strict=True))
    assert len(now[2]) > len(before[2])


def test_links_between_renumbered_nodes_keep_their_part():
    graph, order = blobs(), [row for row in ORDER if row < 90]
    fitted = fit(InMemory(graph, task="link"))
    moved = Data(graph.x[order], torch.tensor(order).argsort()[graph.edge_index])
    assert linked(after(fitted, InMemory(moved)), order)[0] >= linked(fitted, range(90))[0]


def test_a_split_file_may_not_hold_out_links_that_were_trained_on():
    fitted = fit(links(PAIRS))
    listed = [[*pair, part] for pair, part in zip(linked(fitted)[0], ("val", "test"), strict=False)]
    write_rows("parts.csv", [["source", "target", "split"], *listed])
    with pytest.raises(UsageError, match="holds out 2 links"):
        _ = after(fitted, links(PAIRS, split="parts.csv")).split


def listed(folder):
    return {row["id"]: row["split"] for row in read_rows(f"{folder}/split.csv")}


def test_the_commands_need_the_checkpoint_alone_and_it_holds_no_id(cli):
    table(range(100))
    quick = "--trainer.max_epochs 1 --diagnostics 0"
    cli(f"fit --model MLP --data GraphFiles --data.nodes nodes.csv {quick} --run_dir a")
    shutil.copy("a/best.ckpt", "alone.ckpt")
    assert b"example.org" not in Path("alone.ckpt").read_bytes()
    table(ORDER)
    assert (
        "100 of the 150 labelled nodes keep" in cli("test --ckpt_path alone.ckpt --run_dir b").err
    )
    cli(f"fit --init_from alone.ckpt {quick} --seed_everything 3 --run_dir c")
    cli("test --ckpt_path c/best.ckpt --run_dir d")
    assert listed("a").items() <= listed("b").items()
    assert listed("a").items() <= listed("c").items() == listed("d").items()


def test_a_released_run_knows_its_rows_from_its_folder(cli):
    shutil.copytree(ROOT / "tests/checkpoints/format1", ".", dirs_exist_ok=True)
    shutil.copy("run/best.ckpt", "alone.ckpt")
    cli("test --ckpt_path alone.ckpt --run_dir same")
    cli("test --ckpt_path run/best.ckpt --data.seed 5 --run_dir other")
    assert (
        "its run's folder" in cli("test --ckpt_path alone.ckpt --data.split 0/0/100", status=2).err
    )
    tune = "fit --init_from alone.ckpt --trainer.max_epochs 1 --diagnostics 0"
    assert "no telling" in cli(tune, "--data.seed=5", status=2).err
    cli(tune, "--data.split=run/split.csv")
    assert listed("same") == listed("other") == listed("run")
    assert (
        "no split.csv beside it" in cli("test --ckpt_path alone.ckpt --data.seed 5", status=2).err
    )


def grow_the_released_run():
    shutil.copytree(ROOT / "tests/checkpoints/format1", ".", dirs_exist_ok=True)
    nodes, edges = read_rows("nodes.csv"), read_rows("edges.csv")
    more = [row | {"id": f"new{at}"} for at, row in enumerate(nodes[:20])]
    ties = [
        edges[0] | dict(zip(edges[0], (row["id"], nodes[0]["id"]), strict=False)) for row in more
    ]
    for path, rows in (("nodes.csv", more + nodes), ("edges.csv", edges + ties)):
        write_rows(path, [rows[0], *map(dict.values, rows)])


def test_a_released_checkpoint_alone_is_not_fine_tuned_on_what_may_be_its_own_rows(cli):
    grow_the_released_run()
    shutil.copy("run/best.ckpt", "alone.ckpt")
    tune = "fit --trainer.max_epochs 1 --diagnostics 0 --init_from"
    assert "--allow_drift true" in cli(tune, "alone.ckpt", status=2).err
    cli(tune, "alone.ckpt", "--allow_drift=true")
    cli(tune, "run/best.ckpt", "--run_dir=tuned")
    assert listed("run").items() < listed("tuned").items()


@pytest.mark.parametrize("path", [None, "run/best.ckpt"])
def test_a_plain_trainer_finds_a_released_runs_rows_in_its_folder(path):
    grow_the_released_run()
    kind = getattr(zoo, checkpoint("run/best.ckpt")["zoo"]["model"].removeprefix("zoo."))
    data = GraphFiles("nodes.csv", "edges.csv")
    trainer().test(kind.load_from_checkpoint("run/best.ckpt"), data, ckpt_path=path, verbose=False)
    tested = {data.graph.ids[row] for row in data.split.test}
    before = listed("run")
    assert tested & before.keys() == {name for name, part in before.items() if part == "test"}
