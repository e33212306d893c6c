"""Documents from tables, folders and benchmarks, their words, and IDGL on them end to end."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import Benchmark, Documents, UsageError
from datamodules.benchmarks import raw_files
from datamodules.files.formats.word_vectors import read_vectors
from datamodules.files.graphs.documents import tokenise
from datamodules.spec import unpack_vectors
from tests.support.helpers import WINE, checkpoint, read_rows, result, write_rows
from tests.support.miniature_texts import WORDS, text, write_benchmarks, write_folders

FIT = "fit --model IDGL --data Documents --data.path texts.csv --diagnostics 0"
SMALL = "--model.hidden_channels 16 --model.max_refinements 1 --model.lr 0.02"


def write_texts(count=80):
    rows = [[f"{i:03}", text(i), ["yes", "NA"][i % 2], 10 + 40 * (i % 2)] for i in range(count)]
    write_rows("texts.csv", [["id", "text", "label", "stars"], *rows])


def vectors_from(content, words=("cat", "dog")):
    Path("v.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_vectors(Path("v.txt"), words)


@pytest.mark.parametrize(
    ("given", "tokens"),
    [
        ("It's GOOD, 10/10!", ["it", "s", "good", "10", "10"]),
        ("cafe\u0301 caf\u00e9 co\u00adop", ["caf\u00e9", "caf\u00e9", "coop"]),
        ("好看 fun👍", ["好", "看", "fun", "👍"]),
        ("अच्छी फिल्म", ["अच्छी", "फिल्म"]),
    ],
)
def test_tokens(given, tokens):
    assert tokenise(given) == tokens


@given(st.text("aB1 ,\n好é"), st.integers(1, 5))
def test_a_cut_document_is_the_start_of_the_whole(content, most):
    assert tokenise(content, most) == tokenise(content)[:most]


def test_the_vocabulary_comes_from_training_documents_alone():
    parts = ["train", "train", "val", "test"] * 3
    rows = [[f"all {part}word once{i}", "ab"[i % 2], part] for i, part in enumerate(parts)]
    write_rows("texts.csv", [["text", "label", "split"], *rows])
    data = Documents("texts.csv")
    assert data.spec["encoding"]["vocabulary"] == ["all", "trainword"]
    assert data.graph.x[3:9, 0].tolist() == [1, 2, 0, 1, 0, 0]
    assert Documents("texts.csv", max_tokens=2).graph.ptr.diff().unique().tolist() == [2]


def test_the_text_column_is_the_wordy_one_unless_two_are():
    rows = [[i, text(i), "ann", "ab"[i % 2]] for i in range(20)]
    write_rows("texts.csv", [["review", "Opinion", "author", "label"], *rows])
    assert Documents("texts.csv").spec["encoding"]["text_column"] == "Opinion"
    write_rows("texts.csv", [["pros", "cons", "label"], *([r[1], r[1], r[3]] for r in rows)])
    with pytest.raises(UsageError, match=r"could each hold the text.*--data\.text_column"):
        _ = Documents("texts.csv").spec
    assert Documents("texts.csv", text_column="CONS").spec["encoding"]["text_column"] == "cons"


def test_folders_give_the_classes_and_the_split():
    write_folders("mail", ("mail-train", "mail-test"))
    for path in Path("mail").rglob("*.txt"):  # so that none is a duplicate
        path.write_text(f"{path.read_text()} {path.stem}")
    Path("mail/.DS_Store").write_text("junk")
    data = Documents("mail")
    assert data.spec["classes"] == ["neg", "pos"] and list(map(len, data.split)) == [14, 6, 20]
    assert all(data.graph.ids[row].startswith("mail-test/") for row in data.split.test)
    assert [data.graph.classes[y] for y in data.graph.y] == [
        n.split("/")[1] for n in data.graph.ids
    ]
    with pytest.raises(UsageError, match="sub-folder of documents for each class"):
        _ = Documents("mail/mail-test/pos").spec


@pytest.mark.parametrize(
    "content",
    [
        "cat 1 2\ndog 3 4\n",
        "\ufeffcat 1 2 \r\n\r\ndog  3e0 4\r\n",
        "cat\t1\t2\ndog\t3\t4",
        "3 2\nowl 0 0\ndog 3 4\ncat 1 2\n",
        "Cat 9 9\ncat 1 2\ncat 8 8\nDOG 3 4\nDog 7 7\n",
        b"\xff\x85 0 0\ncat @home 9 9\ncat 1 2\ndog 3 4\n",
    ],
)
def test_word_vectors_as_they_are_published(content):
    vectors, found = vectors_from(content)
    assert found == 2 and vectors[1:].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat 1 2\ndog 3\n", "line 2: 'dog' has 1 numbers"),
        ("cat 1 2\ndog 3 nan\n", "line 2: 'nan' is not a finite number"),
        ("cat 1,5 2,5\n", "line 1: '1,5' is not"),
        ("cat,1,2\n", "line 1: there are no numbers"),
        ("owl 1 2\n", "none of the vocabulary's words"),
        ("", "none of the vocabulary's words"),
    ],
)
def test_a_bad_vector_file_is_named_with_its_line(content, message):
    with pytest.raises(UsageError, match=f"v.txt.*{message}"):
        vectors_from(content)


@pytest.mark.parametrize(
    ("flags", "least"),
    [("--model.anchor_share 0.5", 0.9), ("--data.target stars", 0.7)],
)
def test_it_learns(flags, least, cli):
    write_texts()
    cli(f"{FIT} {SMALL} {flags} --model.input_dropout 0 --trainer.max_epochs 15 --run_dir run")
    score = result("run")["test"]
    assert (1 - score / 20 if "stars" in flags else score) > least  # guessing errs by 20 stars


def test_the_checkpoint_alone_predicts_new_documents(cli):
    write_texts()
    lines = [
        f"{word} {' '.join(map(str, row))}"
        for word, row in zip(WORDS, torch.eye(7).tolist(), strict=True)
    ]
    Path("v.txt").write_text("\n".join(lines))
    cli(f"{FIT} {SMALL} --data.vectors v.txt --trainer.max_epochs 15 --run_dir run")
    spec = checkpoint("run/best.ckpt")["hyper_parameters"]["spec"]
    rows = [WORDS.index(word) for word in spec["encoding"]["vocabulary"]]
    assert_close(unpack_vectors(spec["tokens"])[1:], torch.eye(7)[rows])
    cli("predict --ckpt_path run/best.ckpt --output all.csv")
    Path("v.txt").unlink()
    Path("texts.csv").unlink()
    shutil.rmtree("cache", ignore_errors=True)
    new = [[text(5).upper() + "!", "b"], ["?", "007"], ["a good zebra film", "a"]]
    write_rows("new.csv", [["TEXT", "id"], *new])
    said = cli("predict --ckpt_path run/best.ckpt --data.path new.csv --output out.csv").err
    out = read_rows("out.csv")
    assert [(r["id"], r["prediction"]) for r in out] == [("b", "NA"), ("007", ""), ("a", "yes")]
    assert float(out[0]["prob_NA"]) == pytest.approx(
        float(read_rows("all.csv")[5]["prob_NA"]), 1e-4
    )
    assert "new.csv, line 3" in said
    write_folders("inbox")
    cli("predict --ckpt_path run/best.ckpt --data.path inbox/pos --output out.csv")
    assert {(r["id"][-4:], r["prediction"]) for r in read_rows("out.csv")} == {(".txt", "yes")}


def test_fine_tuning_keeps_the_words_and_the_encoder(cli):
    write_texts()
    cli(f"{FIT} {SMALL} --trainer.max_epochs 1 --run_dir a")
    write_rows("other.csv", [["text", "n"], *([f"{text(i)} new", i / 3] for i in range(20))])
    tune = "fit --init_from a/best.ckpt --trainer.max_epochs 1"
    cli(f"{tune} --data.path other.csv --data.target n --freeze_encoder true --run_dir b")
    a, b = (checkpoint(f"{run}/best.ckpt") for run in "ab")
    assert b["hyper_parameters"]["spec"]["tokens"] == a["hyper_parameters"]["spec"]["tokens"]
    changed = {n for n, w in b["state_dict"].items() if not torch.equal(w, a["state_dict"][n])}
    assert changed - {"seed"} == {"head.linear.weight", "head.linear.bias"}
    assert "documents" in cli(f"{tune} {WINE}", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model GCN", "GCN cannot read words. Use IDGL"),
        ("--data.text_column label", "both the text and the target"),
        ("--data.vectors absent.txt", "There is no file"),
        ("--data.min_count 9999", "Lower --data.min_count"),
        ("--data.directed true", "documents have no edges"),
        ("--data.task link", "needs a single graph"),
        ("--data.delete_edges 0.1", "edges"),
        ("--model.num_layers 0 --model.heads 2", "no effect on the BiLSTM alone"),
    ],
)
def test_mistakes_are_named(flags, message, cli):
    write_texts()
    assert message in cli(f"{FIT} {flags} --trainer.max_epochs 1", status=2).err


def test_the_benchmarks_have_their_usual_protocols():
    write_benchmarks()
    reviews, news = Benchmark("MRD"), Benchmark("20News")
    assert (reviews.spec["metric"], *map(len, reviews.split)) == ("r2", 12, 4, 4)
    assert reviews.graph.y[:, 0].tolist() == [i / 20 for i in range(20)]
    assert (news.spec["metric"], *map(len, news.split)) == ("accuracy", 14, 6, 20)


def test_a_broken_or_absent_benchmark_says_so():
    with pytest.raises(UsageError, match=r"has no download.*docs/text\.md"):
        _ = Benchmark("20News").graph
    Path("data/mrd").mkdir(parents=True)
    Path("data/mrd/mrd.txt").write_text("1\t0.5\tfine\n2\tgreat\tfilm\n")
    with pytest.raises(UsageError, match="line 2"):
        _ = Benchmark("MRD").graph
    with pytest.raises(UsageError, match="not text"):
        Benchmark("Wine", max_tokens=5)


def test_the_real_reviews(real_data):
    if not (raw_files.data_dir() / "mrd").exists():
        pytest.skip("MRD is not on disk")
    data = Benchmark("MRD", max_tokens=5)
    assert data.graph.num_items == sum(map(len, data.split)) == 5006
