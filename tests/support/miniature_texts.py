"""Tiny documents, and the text benchmarks in their true file formats."""

from pathlib import Path

from datamodules.benchmarks.raw_files import data_dir

NAMES = ("MRD", "20News")
WORDS = ["good", "bad", "the", "film", "was", "plot", "and"]


def text(i):
    """Filler of some length around the one word that tells the class."""
    filler = [WORDS[2 + (i * k + i // 7) % 5] for k in range(2 + i % 6)]
    return " ".join([*filler[: i % 3], WORDS[i % 2], *filler[i % 3 :]])


def write_folders(root, parts=("",)):
    for i in range(20 * len(parts)):
        path = Path(root, parts[i // 20], ["pos", "neg"][i % 2], f"{i}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(i))


def write_benchmarks():
    write_folders(data_dir() / "20news", ("20news-bydate-train", "20news-bydate-test"))
    (folder := data_dir() / "mrd").mkdir()
    (folder / "mrd.txt").write_text("".join(f"{i}\t{i / 20}\t{text(i)}\n" for i in range(20)))
