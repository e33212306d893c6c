"""Where `predict` may write."""

import os
from pathlib import Path

import pytest

from datamodules import UsageError
from zoo.predict.writing import check_places


def test_no_output_lands_on_an_input_or_where_it_cannot_be_written():
    Path("in/dir.csv").mkdir(parents=True)
    for name in ("a.csv", "in/edges.tsv", "in/earlier.csv"):
        Path(name).write_text("kept")
    Path("soft.csv").symlink_to("a.csv")
    Path("alias").symlink_to("in")
    os.link("a.csv", "hard.csv")
    os.link("in/edges.tsv", "inner.csv")
    inputs = [Path("a.csv"), Path("in"), Path("gone.csv")]

    def check(*names, by_name=True):
        check_places(dict(enumerate(map(Path, names))), inputs, by_name)

    check("in/earlier.csv", "new/folder/nodes.csv")
    in_use = (
        "soft.csv",
        "hard.csv",
        "inner.csv",
        "new/../hard.csv",
        "alias/Nodes.xlsx",
        "gone.csv",
    )
    for names in (*zip(in_use), ("in/b.csv", "alias/b.csv")):
        with pytest.raises(UsageError, match="would overwrite"):
            check(*names)
    # A folder of documents is read whole.
    Path("in/dir.csv/text.csv").write_text("kept")
    check("in/new.csv", by_name=False)
    for name in ("in/earlier.csv", "alias/dir.csv/text.csv"):
        with pytest.raises(UsageError, match="would overwrite"):
            check(name, by_name=False)
    for name in ("in/dir.csv", "a.csv/b.csv", "n" * 300 + ".csv"):
        with pytest.raises(UsageError, match="cannot be written"):
            check(name)
    assert not Path("new").exists()
