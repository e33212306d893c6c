"""The README's snippets run as they are printed, and the links outside the site lead somewhere."""

import re
import shutil

import pandas as pd
import pytest

from tests.support.helpers import ROOT
from tests.support.pages import execute, follow


def test_python_and_the_commands_predict_the_same(cli):
    shutil.copytree(ROOT / "examples/customers", "examples/customers")
    names = execute(ROOT / "README.md")
    follow(ROOT / "README.md", cli)
    written = pd.read_csv("predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(names["predictions"], written, check_dtype=False, atol=1e-5)
    assert names["ranking"]["model"].tolist() == ["GCN", "MLP"]


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_every_link_names_a_file(page):
    links = re.findall(r"\]\(([^)#]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []
