"""Boil jsonargparse's nested reports down to the cause and the fix."""

import re
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name
from textwrap import shorten

from jsonargparse import ArgumentParser

from datamodules.errors import UsageError, suggest
from zoo import plugins

_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given|"
    r"Expected a path but|Expected a <class 'NoneType'>|$"
)


def explain(report: str) -> UsageError:
    """Return the message for one of jsonargparse's errors."""
    keys = re.findall(r'Parser key "([^"]+)"', report)
    key = ".".join(dict.fromkeys(keys))
    class_paths = re.findall(r"given class_path '([^']+)'", report)
    if class_paths and (found := re.search(r"Option '([^']+)' is not accepted", report)):
        kind = resolve_name(class_paths[-1])
        known = ArgumentParser().add_class_arguments(kind, key, fail_untyped=False)
        return unknown(f"{key}.{found[1]}", known, kind.__name__)
    if found := re.search(r"arguments are required: (.+)", report):
        names = (f"--{key}.{name}" if keys else f"--{name}" for name in found[1].split(", "))
        return UsageError(f"Give {' and '.join(names)}, for which there is no default.")
    if "is abstract" in report and keys:
        return class_comes_first(key)
    if found := re.search(r"Expected a dot import path string: (.+)", report):
        hint = "Give its full path."
        if key == "trainer.callbacks":
            hint = f"{suggest(found[1], plugins.callbacks())} Or give its full path."
        return UsageError(f"--{key}: there is no class named {found[1]!r}. {hint}")
    causes = " or ".join(dict.fromkeys(_causes(report))).replace(" or Expected", " or")
    return UsageError(shorten(f"--{key}: {causes}" if keys and causes else report, 400))


def unknown(key: str, known: Iterable[str], owner: str = "This command") -> UsageError:
    hint = suggest(f"--{key}", [f"--{option}" for option in known])
    return UsageError(f"{owner} has no option --{key}. {hint}")


def class_comes_first(key: str) -> UsageError:
    return UsageError(f"Give --{key} NAME, or a --config, before the --{key}.* options.")


def _causes(report: str) -> Iterator[str]:
    for line in report.splitlines():
        if not _SCAFFOLDING.match(line := line.strip(" -")):
            yield re.sub(r"(?:a )?<class '([\w.]+)'>", r"\1", line).replace(
                "a typing.Literal", "one of "
            )
