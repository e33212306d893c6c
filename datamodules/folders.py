"""A folder that holds a graph as tables named `nodes`, `edges` and `graphs`, with any suffix."""

from pathlib import Path

from datamodules.errors import require, some

ROLES = ("nodes", "edges", "graphs")


def role_of(file: Path) -> str | None:
    """Return the table that a file in a folder stands for, going by its name without suffixes."""
    name = file.name.partition(".")[0].lower()
    return name if name in ROLES else None


def tables_in(folder: Path) -> dict[str, Path]:
    """Return a folder's tables by their roles."""
    found: dict[str, Path] = {}
    for role in ROLES:
        named = sorted(p for p in folder.iterdir() if role_of(p) == role)
        require(
            len(named) < 2, f"{folder} has {some(p.name for p in named)}. Name one --data.{role}."
        )
        found |= {role: named[0]} if named else {}
    require(found, f"{folder} has no file named nodes, edges or graphs, such as nodes.csv.")
    return found
