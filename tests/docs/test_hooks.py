"""The hooks that `mkdocs build` runs: the generated reference, and the tabs."""

import re
import runpy

import pytest

import callbacks
import datamodules
import zoo
from tests.support.helpers import ROOT


@pytest.fixture(scope="module")
def reference():
    pages = runpy.run_path(str(ROOT / "docs/hooks/reference.py"))["pages"]()
    return {name: "\n\n".join(blocks) for name, blocks in pages.items()}


def test_every_exported_name_is_documented_once(reference):
    documented = re.findall(
        r"^::: (?:zoo|datamodules|callbacks)\.(\w+)$", "\n".join(reference.values()), re.M
    )
    exported = {*zoo.__all__, *datamodules.__all__, *callbacks.__all__, "plugins"}
    assert sorted(documented) == sorted(exported)


def test_a_model_lists_what_it_adds_to_the_shared_options_or_changes(reference):
    shared, *models = reference["models"].split("::: zoo.")
    [gin] = [section for section in models if section.startswith("GIN\n")]
    assert "| `lr` | `0.01` |" in shared and "| `lr` | `None` |" in gin
    assert "By preset, it is 0.001 for `classic`, and otherwise 0.01." in gin
    assert "| `pooling` |" in shared and "| `pooling` |" not in gin
    assert re.search(r"\| `dropout` \| `None` \| .+float or None, at least 0 and below 1", gin)


def test_the_commands_list_their_flags(reference):
    for flag in ("`--patience` | `auto`", "`--minutes` | `5.0`", "--coverage", "--print_layout"):
        assert flag in reference["commands"]


def test_only_python_that_a_command_follows_becomes_tabs():
    tabs = runpy.run_path(str(ROOT / "docs/hooks/tabs.py"))["on_page_markdown"]
    alone, python, shell = "```python\na\n```\n\n", "```python\nb\n```\n", "```bash\nc\n```\n"
    assert tabs(f"{alone}{python}\n{shell}") == (
        f'{alone}=== "Python"\n\n    ```python\n    b\n    ```\n\n'
        '=== "Shell"\n\n    ```bash\n    c\n    ```\n\n'
    )
