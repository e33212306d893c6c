"""Boil the parser's nested reports down to the cause and the fix."""

import re
from collections.abc import Iterator
from pkgutil import resolve_name
from textwrap import shorten

from jsonargparse import ArgumentParser, Namespace

from datamodules import UsageError
from datamodules.errors import suggest
from zoo import plugins


def explain(report: str, parser: ArgumentParser) -> UsageError:
    """Return the message for one of jsonargparse's errors."""
    keys = re.findall(r'Parser key "([^"]+)"', report)
    option = "--" + ".".join(dict.fromkeys(keys))
    class_paths = re.findall(r"given class_path '([^']+)'", report)
    flags = [action.dest for action in parser._actions]

    if found := re.search(r"unrecognized arguments: (\S+)", report):
        if not found[1].startswith("-"):
            return UsageError(f"{found[1]!r} belongs to no option. Write a list as '[a, b]'.")
        return _unknown(found[1].lstrip("-").partition("=")[0], flags)
    if found := re.search(r"Group '(\S+)' does not accept option '([^']+)'", report):
        return _unknown(f"{found[1]}.{found[2]}", flags)
    if found := re.search(r"Option '([^']+)' is not accepted", report):
        if not class_paths:
            return _unknown(found[1], flags)
        known = [f"{option[2:]}.{name}" for name in _arguments(class_paths[-1])]
        return _unknown(f"{option[2:]}.{found[1]}", known, class_paths[-1].rpartition(".")[2])
    if found := re.search(r"arguments are required: (.+)", report):
        prefix = f"{option}." if keys else "--"
        missing = " and ".join(prefix + name for name in found[1].split(", "))
        other = "" if keys else ", or a --config or --ckpt_path that has them"
        return UsageError(f"Give {missing}{other}. `python -m zoo list` shows the choices.")
    if re.match(r"argument --(model|data)/.*expected one argument", report):
        return UsageError(
            "A --model or --data option lacks its value; a switch takes true or false."
        )
    if "is abstract" in report and keys:
        return UsageError(f"Give {option} NAME, or a --config, before the {option}.* options.")
    if found := re.search(r"Expected a dot import path string: (.+)", report):
        hint = "Give its full path."
        if option in ("--model", "--data"):
            hint = suggest(found[1], plugins.models() if option == "--model" else plugins.sources())
        elif option == "--trainer.callbacks":
            hint = f"{suggest(found[1], plugins.callbacks())} Or give its full path."
        return UsageError(f"{option}: there is no class named {found[1]!r}. {hint}")
    causes = " or ".join(dict.fromkeys(_causes(report))).replace(" or Expected", " or")
    return UsageError(shorten(f"{option}: {causes}" if keys and causes else report, 400))


def instantiate(parser: ArgumentParser, config: Namespace) -> Namespace:
    """Build a config's objects, letting a constructor's own error through."""
    try:
        return parser.instantiate(config)
    except ValueError as error:
        # For an optional argument, jsonargparse reports any failure as a mismatch of types.
        cause: BaseException = error
        while not isinstance(cause, UsageError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, ModuleNotFoundError):
            raise UsageError(str(cause)) from cause
        raise cause from None


def _unknown(name: str, known: list[str], owner: str = "This command") -> UsageError:
    hint = suggest(f"--{name}", [f"--{option}" for option in known])
    return UsageError(f"{owner} has no option --{name}. {hint}")


def _arguments(class_path: str) -> list[str]:
    parser = ArgumentParser()
    added = parser.add_class_arguments(resolve_name(class_path), fail_untyped=False)
    return [name for name in added if name != "spec"]


_SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Given value|Problem with given|"
    r"Expected a path but|Expected a <class 'NoneType'>|$"
)


def _causes(report: str) -> Iterator[str]:
    for line in report.splitlines():
        if not _SCAFFOLDING.match(line := line.strip(" -")):
            yield re.sub(r"<class '([\w.]+)'>", r"\1", line).replace("a typing.Literal", "one of ")
