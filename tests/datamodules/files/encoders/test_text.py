"""What a run stores of its texts, and which model embeds them."""

import gzip
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from datamodules import Documents, UsageError
from datamodules.files.encoders import sentence_vectors, text_features
from datamodules.files.encoders.text_features import masked
from datamodules.files.formats.word_vectors import read_vectors
from datamodules.files.tables import Table
from datamodules.files.tables.table import text_cells
from tests.support.helpers import write_rows

WORDS = ["cat", "dog", "owl", "bee"]
PRIVATE = [
    "please call secretname secretname",
    "Please call SECRETNAME, secretname!",
    "please write to jane.roe@clinic.example or call +44 20 7946 0958",
    "again write to jane.roe@clinic.example or call +44 20 7946 0958 now",
]


def table(texts):
    return Table("t.csv", ["said"], [text_cells(texts)], range(len(texts)))


def test_no_vocabulary_holds_an_address_or_a_word_of_one_text():
    shared = {"please", "call", "write", "to", "or", "emailaddress", "longnumber"}
    assert set(text_features.fit(table(PRIVATE), "said", None)["words"]) == shared
    write_rows("t.csv", [["text", "label"], *([t, "ab"[i % 2]] for i, t in enumerate(PRIVATE))])
    assert set(Documents("t.csv", split="100/0/0").spec["encoding"]["vocabulary"]) == shared


@pytest.mark.parametrize("text", ["4111 1111 1111 1111", "078-05-1120", "(212) 555-0100"])
def test_long_numbers_are_masked_and_dates_are_not(text):
    assert masked(f"{text} on 2021-03-04").strip("( ").split() == ["longnumber", "on", "2021-03-04"]


def write_documents(count=40):
    rows = [[f"the {WORDS[i % 4]} {i % 20}" + "!" * (i // 20), "ab"[i % 2]] for i in range(count)]
    write_rows("t.csv", [["text", "label"], *rows])


def test_repeated_documents_stay_in_one_part():
    write_documents()
    texts = [set((part % 20).tolist()) for part in Documents("t.csv").split]
    assert all(texts) and sum(map(len, texts)) == 20


def test_documents_in_another_language_are_refused():
    write_documents()
    spec = Documents("t.csv").spec
    write_rows("new.csv", [["text"], ["le chat noir"], ["un chien"]])
    data = Documents("new.csv")
    data.use_spec(spec)
    with pytest.raises(UsageError, match=r"100% of these tokens.*--allow_drift"):
        _ = data.graph


def test_a_folder_in_another_encoding_is_not_garbled():
    for i in range(8):
        (path := Path("mail", "ab"[i % 2], f"{i}.txt")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"café {i}", "cp1252")
    Path("mail/a/Thumbs.db").write_bytes(b"\0")
    with pytest.raises(UsageError, match=r"0\.txt, line 1 is not UTF-8.*--data\.text_encoding"):
        _ = Documents("mail").spec
    assert Documents("mail", text_encoding="cp1252").spec["encoding"]["vocabulary"] == ["café"]


def test_a_fits_encoding_serves_its_own_files_and_garbles_no_new_one(cli):
    text = "id,town,label\n" + "".join(
        f"é{i},{'Köln' if i % 3 else 'Zürich'},{'ab'[i % 2]}\n" for i in range(40)
    )
    Path("old.csv").write_text(text, "cp1252")
    Path("new.csv").write_text(text, "utf-8")
    data = "--data GraphFiles --data.nodes old.csv --data.text_encoding cp1252"
    cli(f"fit --model MLP {data} --trainer.max_epochs 1 --run_dir run")
    cli("predict --ckpt_path run/best.ckpt --output a.csv")
    cli("predict --ckpt_path run/best.ckpt --output b.csv --data.nodes new.csv")
    assert Path("a.csv").read_text("utf-8") == Path("b.csv").read_text("utf-8")


def test_word_vectors_may_be_compressed_but_must_be_utf8():
    Path("v.vec.gz").write_bytes(gzip.compress("2 2\ncafe\u0301 1 2\ndog 3 4\n".encode()))
    assert read_vectors(Path("v.vec.gz"), ["café", "dog"])[0][1:].tolist() == [[1, 2], [3, 4]]
    for encoding in ("cp1252", "utf-16"):
        Path("v.txt").write_text("café 1 2\ndog 3 4\nthé 5 6\n", encoding)
        with pytest.raises(UsageError, match="not UTF-8"):
            read_vectors(Path("v.txt"), ["café", "dog"])


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """An untrained model that takes six words."""
    library = pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=9, intermediate_size=8, **sizes)).save_pretrained(folder)
    BertTokenizer({t: i for i, t in enumerate(tokens)}, model_max_length=8).save_pretrained(folder)
    library.SentenceTransformer(str(folder)).save(str(folder / "model"), create_model_card=False)
    return folder / "model"


def change_one_word(folder):
    """The probe sentence has no such word, so its embedding stays."""
    from safetensors.torch import load, save

    weights = load((path := Path(folder, "model.safetensors")).read_bytes())
    weights["embeddings.word_embeddings.weight"][5, 0] += 1
    path.write_bytes(save(weights, {"format": "pt"}))


def test_a_folder_whose_weights_changed_is_neither_served_from_the_cache_nor_accepted(tiny):
    model, texts = str(shutil.copytree(tiny, Path("model").absolute())), table(["cat", "dog"])
    encoding = text_features.fit(texts, "said", model)
    before = text_features.encode(texts, encoding)
    change_one_word(model)
    with pytest.raises(UsageError, match="is not the one"):
        text_features.encode(texts, encoding)
    after = text_features.encode(texts, text_features.fit(texts, "said", model))
    assert torch.isclose(before, after).all(1).tolist() == [False, True]
    assert_close(text_features.encode(texts, encoding | {"model": str(tiny)}), before)


def test_a_model_from_the_hub_stays_at_its_fitted_commit(tiny, monkeypatch):
    import sentence_transformers as library

    def load(name, revision, plain=library.SentenceTransformer, **options):
        return plain(str(Path(revision).absolute()), **options)

    shutil.copytree(tiny, "first")
    change_one_word(shutil.copytree(tiny, "second"))
    monkeypatch.setattr(library, "SentenceTransformer", load)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: f"{latest}/file")
    latest, texts = "first", table(["cat"])
    encoding = text_features.fit(texts, "said", "lab/model")
    before, latest = text_features.encode(texts, encoding), "second"
    after = text_features.encode(texts, text_features.fit(texts, "said", "lab/model"))
    shutil.rmtree("cache")
    assert encoding["revision"] == "first" and not torch.allclose(before, after)
    assert_close(text_features.encode(texts, encoding), before)


def test_a_long_text_is_the_mean_of_its_pieces(tiny):
    encoder, cats, dogs = sentence_vectors.Encoder.find(str(tiny)), "cat " * 5, "dog " * 5
    pieces, whole = encoder.embed([cats, dogs]), encoder.embed([cats + dogs])[0]
    assert_close(whole, torch.nn.functional.normalize(pieces.mean(0), dim=0))


@given(st.lists(st.sampled_from([*WORDS, "好", ",", " ", " ", "\n"]), max_size=60).map("".join))
def test_pieces_fit_the_model_and_lose_nothing(tiny, text):
    model = sentence_vectors._load(sentence_vectors.Encoder.find(str(tiny)))
    pieces = [piece for piece, _ in sentence_vectors._pieces(model, text)]
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(len(model.tokenizer(piece)["input_ids"]) <= 8 for piece in pieces)


def test_a_folder_of_unlabelled_documents_is_no_class():
    for i, name in enumerate(["train/neg", "train/Pos", "train/unsup", "test/NEG", "test/pos"] * 3):
        Path("films", name).mkdir(parents=True, exist_ok=True)
        Path("films", name, f"{i}.txt").write_text(f"film {i}")
    with pytest.raises(UsageError, match=r"--data\.missing '\[unsup\]'"):
        _ = Documents("films").spec
    graph = Documents("films", missing=["unsup"]).graph
    assert graph.classes == ["NEG", "Pos"] and int(graph.labelled.sum()) == 12


def test_a_row_of_totals_is_no_document():
    rows = [[f"the film number {i}", i * 7 % 10 + 0.5] for i in range(20)]
    write_rows("t.csv", [["text", "y"], *rows, ["Summe", 100]])
    with pytest.raises(UsageError, match="line 22"):
        _ = Documents("t.csv").spec
