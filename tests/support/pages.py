"""Run the snippets of a Markdown page as they are printed."""

import re
import shlex
from pathlib import Path

OUTPUTS = {"--output", "--embeddings", "--learned_graph", "--patterns", "--explain"}


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of each `python -m zoo` line. Other shell code stands in `sh` blocks."""
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
        assert words[:3] == ["python", "-m", "zoo"]
        yield [name for word in words[3:] for name in expand(word)]


def expand(word):
    return sorted(map(str, Path().glob(word))) if "*" in word else [word]


def follow(page, cli):
    """Run a page's commands, and check that they write their files and print what it quotes."""
    said = ""
    assert blocks(page, "bash")
    for words in commands(page):
        outcome = cli("", *words)
        said += outcome.err + outcome.out
        for flag in OUTPUTS & set(words):
            assert Path(words[words.index(flag) + 1]).stat().st_size
    for quoted in blocks(page, "text"):
        assert quoted in said


def execute(page):
    """Run a page's Python blocks as one script, and return its variables."""
    names = {"__name__": "page"}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    return names
