"""Boil jsonargparse's nested reports down to the cause and the fix."""

import re
from collections.abc import Iterable
from textwrap import shorten

from datamodules.errors import UsageError, suggest
from zoo import plugins

_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given|"
    r"Expected a path but|Expected a <class 'NoneType'>|$"
)
_SOURCES = (
    ' It takes a source, such as Benchmark("Cora"), GraphFiles(nodes=table) or '
    "GraphFiles(path=graph); on the command line, --data GraphFiles --data.nodes nodes.csv."
)


def explain(report: str) -> UsageError:
    """Return the message for one of jsonargparse's errors."""
    keys = re.findall(r'Parser key "([^"]+)"', report)
    key = ".".join(dict.fromkeys(keys))
    if found := re.search(r"arguments are required: (.+)", report):
        names = (f"--{key}.{name}" if keys else f"--{name}" for name in found[1].split(", "))
        return UsageError(f"Give {' and '.join(names)}, for which there is no default.")
    if "is abstract" in report and keys:
        return bad_class(key, "name its class before its options.")
    if found := re.search(r"Expected a dot import path string: (.+)", report):
        hint = suggest(found[1], plugins.callbacks()) if key == "trainer.callbacks" else ""
        return UsageError(f"--{key}: {found[1]!r} is neither a class's name nor its path. {hint}")
    lines = dict.fromkeys(line.strip(" -") for line in report.splitlines())
    causes = " or ".join(line for line in lines if not _SCAFFOLDING.match(line))
    causes = re.sub(r"(?:a )?<class '([\w.]+)'>", r"\1", causes)
    causes = causes.replace(" or Expected", " or").replace("a typing.Literal", "one of ")
    return UsageError(shorten(f"--{key}: {causes}" if keys and causes else report, 400))


def unknown(key: str, known: Iterable[str], owner: str = "This command") -> UsageError:
    hint = suggest(f"--{key}", [f"--{option}" for option in known])
    return UsageError(f"{owner} has no option --{key}. {hint}")


def bad_class(section: str, problem: str) -> UsageError:
    return UsageError(f"--{section}: {problem}{_SOURCES if section == 'data' else ''}")
