"""One declaration serves the constructor, the checks, the parser and the reference."""

import copy
import inspect
import math
import pickle
import pydoc
from dataclasses import FrozenInstanceError, asdict, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentError, ArgumentParser
from pandas import DataFrame

from datamodules.errors import UsageError, require, suggest
from datamodules.files.tables import Frame
from datamodules.options import Configurable, Options, option, options_of


class ShapeOptions(Options):
    rate: float = option(0.5, at_least=0, below=1, on_resume="free")
    """The rate."""
    sizes: list[int] = option([1, 2], above=0)
    """The sizes."""
    kind: Literal["plain", "fancy"] = "plain"
    """The kind."""
    count: int | Literal["auto"] = option(None, at_most=1000)
    """How many."""


class BoxOptions(ShapeOptions):
    positional = ("name", "table")
    name: str
    """What it is called."""
    table: str | Path | DataFrame = option(None, cli_type=str | None)
    """Its rows."""
    lid: bool = False
    """Whether it closes."""
    rate = 0.25

    def check(self):
        require(self.kind == "plain" or self.lid, "A fancy box needs a lid.")


class Shape(Configurable):
    """A shape."""

    options: ShapeOptions

    def __init__(self, *args, **options):
        self.options = self.parse_options(*args, **options)


class Box(Shape):
    """A box."""

    options: BoxOptions


class Bare(Box):
    pass


class Crate(Box):
    """A user's subclass.

    Args:
        planks: How many planks.
        rate: Its own rate.
    """

    def __init__(self, planks: int = 3, rate: float = 0.75, **options):
        super().__init__("crate", rate=rate, **options)


def parser_of(kind):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind)
    return parser


def test_values_come_by_position_or_by_name_and_are_frozen():
    box = Box("a", "rows.csv", lid=True)
    assert asdict(box.options) == {
        **{"name": "a", "table": "rows.csv", "lid": True},
        **{"rate": 0.25, "sizes": [1, 2], "kind": "plain", "count": None},
    }
    with pytest.raises(FrozenInstanceError):
        box.options.lid = False
    with pytest.raises(UsageError, match="rate must be"):
        replace(box.options, rate=2)
    box.options.sizes.append(3)
    assert Box("b").options.sizes == [1, 2]


def test_the_call_is_remembered_and_survives_a_copy():
    assert Box("a", lid=True).given_arguments == {"name": "a", "lid": True}
    crate = Crate(5, kind="plain")
    for twin in (crate, copy.deepcopy(crate), pickle.loads(pickle.dumps(crate))):
        assert twin.given_arguments == {"planks": 5, "kind": "plain"}
        assert (twin.options.name, twin.options.rate) == ("crate", 0.75)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("rate", 0, 0.0),
        ("rate", np.float32(0.5), 0.5),
        ("count", np.int64(7), 7),
        ("count", "auto", "auto"),
        ("kind", np.str_("plain"), "plain"),
        ("lid", np.True_, True),
        ("sizes", (3, np.int8(4)), [3, 4]),
        ("sizes", np.arange(1, 3), [1, 2]),
        ("sizes", torch.tensor([5]), [5]),
        ("table", Path("a.csv"), Path("a.csv")),
    ],
)
def test_values_become_plain(name, value, expected):
    assert repr(getattr(Box("a", **{name: value}).options, name)) == repr(expected)


def test_an_object_is_kept_as_it_is():
    table = DataFrame({"a": [1, 2]})
    assert Box("a", table).options.table is table


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["a"], {"size": [1]}, "Box has no option 'size'. Did you mean 'sizes'?"),
        (["a"], {"kind": "fancey"}, "kind cannot be 'fancey' here. Did you mean 'fancy'?"),
        (["a"], {"rate": "0.5"}, "rate must be a number, not '0.5'."),
        (["a"], {"rate": None}, "rate must be a number, not None."),
        (["a"], {"rate": math.nan}, "rate must be at least 0 and below 1, not nan."),
        (["a"], {"count": 2.0}, "count must be a whole number or 'auto' or None, not 2.0."),
        (["a"], {"count": True}, "count must be a whole number or 'auto' or None, not True."),
        (["a"], {"count": 1001}, "count must be at most 1,000, not 1001."),
        (["a"], {"lid": "false"}, "lid must be true or false, not 'false'."),
        (["a"], {"sizes": 3}, "sizes must be a list (each item a whole number), not 3."),
        (["a"], {"sizes": [1, 0]}, "sizes must be above 0, not 0."),
        (
            ["a"],
            {"sizes": [1, DataFrame()]},
            "sizes must be a list (each item a whole number), not a list of int, DataFrame.",
        ),
        ([DataFrame({"a": [1]})], {}, "name must be text, not a DataFrame."),
        (["a"], {"kind": "fancy"}, "A fancy box needs a lid."),
        ([], {}, "Box needs name. What it is called."),
        (["a"], {"name": "b"}, "Box was given name twice."),
        (["a", None, True], {}, "Box takes its options by name, as in option=value."),
    ],
)
def test_a_mistake_is_named(args, options, message):
    with pytest.raises(UsageError) as refusal:
        Box(*args, **options)
    assert str(refusal.value) == message


def test_a_message_offers_no_internal_class():
    class TableOptions(Options):
        table: DataFrame | Frame = option(None)
        """Its rows."""

    with pytest.raises(UsageError, match="table must be a DataFrame or None, not 3"):
        TableOptions(table=3)


def test_flags_are_alike_by_their_bare_names():
    flags = ["--model.knn", "--model.hidden_size"]
    assert suggest("--model.hiden", flags) == "Did you mean '--model.hidden_size'?"
    assert suggest("--model.spec", flags) == "Choose from: --model.knn, --model.hidden_size."


def test_a_notebook_shows_a_mistake_without_a_traceback():
    with pytest.raises(UsageError) as refusal:
        Box()
    shown = ["datamodules.errors.UsageError: Box needs name. What it is called.\n"]
    assert refusal.value._render_traceback_() == shown


@given(st.floats() | st.sampled_from([0.0, 1.0, math.nextafter(1, 0)]))
def test_exactly_the_range_is_accepted(rate):
    if 0 <= rate < 1:
        assert ShapeOptions(rate=rate).rate == rate
    else:
        with pytest.raises(UsageError):
            ShapeOptions(rate=rate)


def test_a_plain_value_changes_only_the_default_whatever_the_order_of_the_bases():
    class Sibling(ShapeOptions):
        extra: int = 1
        """More."""

    for bases in [(Sibling, BoxOptions), (BoxOptions, Sibling)]:
        joined = type("Joined", bases, {})
        assert joined(name="a").rate == 0.25
        assert joined.declared["rate"] == replace(ShapeOptions.declared["rate"], default=0.25)
    assert ShapeOptions().rate == 0.5


def test_a_docstring_gives_the_help_and_keeps_the_inherited_rules():
    class Slow(ShapeOptions):
        rate: float = 0.1
        """A rate whose help
        takes two lines."""

    found = Slow.declared["rate"]
    assert (found.help, found.below) == ("A rate whose help takes two lines.", 1)


@pytest.mark.parametrize("module", ["__main__", "a_cell"])
def test_a_class_without_a_file_works_but_has_no_help(module):
    scope = {"__name__": module, "Options": Options}
    exec("class InACell(Options):\n    depth: int = 2\n    'How deep.'", scope)
    assert scope["InACell"](depth=np.int64(3)).depth == 3
    assert scope["InACell"].declared["depth"].help == ""


@pytest.mark.parametrize("kind", [Box, Bare])
def test_python_and_the_parser_show_real_keywords(kind):
    parameters = inspect.signature(kind).parameters
    assert list(parameters) == ["name", "table", "lid", "rate", "sizes", "kind", "count"]
    assert [p.name for p in parameters.values() if p.kind is not p.KEYWORD_ONLY] == [
        "name",
        "table",
    ]
    assert (parameters["rate"].default, parameters["rate"].annotation) == (0.25, float)
    assert "lid: Whether it closes." in pydoc.plain(pydoc.render_doc(kind))
    parser = parser_of(kind)
    assert "Whether it closes." in parser.format_help()
    parsed = parser.parse_args(["--name=a", "--sizes=[4]", "--count=auto"]).as_dict()
    assert parsed == asdict(Box("a", sizes=[4], count="auto").options)
    with pytest.raises(ArgumentError, match="fancey"):
        parser.parse_args(["--name=a", "--kind=fancey"])


def test_a_plain_constructor_keeps_the_inherited_options():
    parser, found = parser_of(Crate), options_of(Crate)
    assert parser.parse_args(["--lid=true"]).as_dict() == {
        **{"planks": 3, "rate": 0.75, "table": None, "lid": True},
        **{"sizes": [1, 2], "kind": "plain", "count": None},
    }
    assert all(text in parser.format_help() for text in ("How many planks.", "Whether it closes."))
    assert [(o.name, o.default, o.range) for o in list(found.values())[:2]] == [
        ("planks", 3, ""),
        ("rate", 0.75, "at least 0 and below 1"),
    ]
    with pytest.raises(UsageError, match="Did you mean 'planks'"):
        Crate(plank=1)
