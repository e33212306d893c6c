"""Declare an option once. The constructor, the command line and the reference all read that.

```python
class SIGNOptions(MethodOptions):
    hops: int = option(2, at_least=0)
    '''How far features spread.'''
    lr: float = 0.05  # a plain value changes only the default of an inherited option

class SIGN(Method):
    options: SIGNOptions
```
"""

import inspect
import operator
import os
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, replace
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin

from docstring_parser.attrdoc import AttributeDocstrings

from datamodules.errors import UsageError, require, some, suggest

REQUIRED: Any = Parameter.empty
"""The default of an option that has none."""

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "below": operator.lt,
    "at_most": operator.le,
}
_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    NoneType: "None",
}


@dataclass(frozen=True)
class ByPreset:
    """What `by_preset` returns."""

    usual: Any
    others: dict[str, Any]

    def choose(self, preset: str) -> Any:
        return self.others.get(preset, self.usual)

    def __str__(self) -> str:
        named = [f"{value} for `{preset}`" for preset, value in self.others.items()]
        return ", ".join(named + [f"and otherwise {self.usual}"] * (self.usual is not None))


@dataclass(frozen=True, kw_only=True)
class Option:
    """All that is known of one option. `option` describes the attributes."""

    name: str = ""
    type: Any = Any
    default: Any = REQUIRED
    help: str = ""
    at_least: float | None = None
    above: float | None = None
    below: float | None = None
    at_most: float | None = None
    on_resume: Literal["free", "fixed"] = "fixed"
    tied_to: tuple[str, ...] = ()
    cli_type: Any = None
    presets: ByPreset | None = None

    @property
    def full_help(self) -> str:
        """The help, and the default of each preset."""
        return f"{self.help} By preset, it is {self.presets}." if self.presets else self.help

    @property
    def range(self) -> str:
        """The bounds in words, such as `at least 0 and below 1`. Empty if there are none."""
        return " and ".join(f"{key.replace('_', ' ')} {at:,}" for key, at in self._bounds.items())

    @property
    def _bounds(self) -> dict[str, float]:
        return {key: at for key in _BOUNDS if (at := getattr(self, key)) is not None}

    def accept(self, value: Any) -> Any:
        """Return `value` in the option's own type, or raise a `UsageError` that says why not."""
        try:
            value = _convert(value, self.type)
        except TypeError:
            raise UsageError(self._mismatch(value)) from None
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, int | float):
                inside = all(_BOUNDS[key](item, at) for key, at in self._bounds.items())
                require(inside, f"{self.name} must be {self.range}, not {item}.")
        return value

    def _mismatch(self, value: Any) -> str:
        kinds = _alternatives(self.type)
        choices = [str(c) for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        if choices and isinstance(value, str):
            return f"{self.name} cannot be {value!r} here. {suggest(value, choices)}"
        shown = repr(value)
        if len(shown) > 40 or "\n" in shown:
            shown = f"a {type(value).__name__}"
            if isinstance(value, list | tuple):
                shown += f" of {some(dict.fromkeys(type(item).__name__ for item in value))}"
        return f"{self.name} must be {_describe(self.type)}, not {shown}."


def option(default: Any, **rules: Any) -> Any:
    """Give rules to an option in an `Options` class. An option without any needs only its default.

    Its annotation gives its type, and the docstring below it gives its help, for `--help`, `help()`
    and the reference. The help is read from the class's file, so a class in a notebook has none.

    Args:
        default: The value if none is given, `REQUIRED`, or `by_preset(...)`. A default of None is
            allowed whatever the annotation says, so that the type can be that of the value which
            fills it in.

    Keyword Args:
        at_least (float): The lowest value allowed. Every bound applies to a list's numbers too.
        above (float): A number that the value must exceed.
        below (float): A number that the value must stay under.
        at_most (float): The highest value allowed.
        on_resume (str): `free` lets a method's option change when a run resumes. Else it is fixed.
        tied_to (tuple): Keys of the spec. Fine-tuning keeps the fitted value only if the new data
            agrees with the old on these, and otherwise returns to the default.
        cli_type (type): A narrower type for the command line, if Python may also pass objects.
    """
    return Option(default=default, **rules)


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True, kw_only=True)
class Options:
    """A set of checked values. Each subclass becomes a frozen, keyword-only dataclass."""

    positional: ClassVar[tuple[str, ...]] = ()
    """The options that a constructor also takes by position, in order."""

    declared: ClassVar[dict[str, Option]] = {}
    """Every option by name: the class's own, then those that it inherits."""
    _own: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        bases = [vars(base).get("_own", {}) for base in cls.__mro__[1:]]
        inherited, cls._own = ChainMap(*bases), {}
        types, helps = inspect.get_annotations(cls, eval_str=True), _docstrings(cls)
        for name in dict.fromkeys([*types, *inherited.keys() & vars(cls)]):
            if get_origin(kind := types.get(name) or inherited[name].type) is not ClassVar:
                known = vars(cls).get(name, REQUIRED)
                if not isinstance(known, Option):
                    known = replace(inherited.get(name, Option()), default=known, presets=None)
                if isinstance(known.default, ByPreset):
                    known = replace(known, default=None, presets=known.default)
                kind = kind | None if known.default is None else kind
                text = helps.get(name) or known.help or inherited.get(name, known).help
                cls._own[name] = replace(known, name=name, type=kind, help=text)
        # An option keeps the place where it was first declared.
        backwards = {name: None for own in [cls._own, *bases][::-1] for name in reversed(own)}
        cls.declared = {name: cls._own.get(name) or inherited[name] for name in reversed(backwards)}
        for name, known in cls.declared.items():
            # A factory, because a dataclass refuses a list as a default. `accept` copies it.
            make: Any = MISSING if known.default is REQUIRED else lambda o=known: o.default
            cls.__annotations__[name] = known.type
            setattr(cls, name, field(default_factory=make))
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, declared in self.declared.items():
            object.__setattr__(self, name, declared.accept(getattr(self, name)))
        # Values that a preset has yet to fill in are checked once it has.
        waiting = (o for o in self.declared.values() if o.presets and o.presets.usual is not None)
        if all(getattr(self, each.name) is not None for each in waiting):
            self.check()

    def check(self) -> None:
        """Raise a `UsageError` for values that do not go together. Each is valid by itself."""


class Configurable:
    """A class whose constructor takes the options that its `options` annotation declares."""

    options: Options
    options_class: ClassVar[type[Options]] = Options
    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        declared = None
        if "options" in inspect.get_annotations(cls):
            declared = inspect.get_annotations(cls, eval_str=True)["options"]
        builder = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if isinstance(declared, type) and issubclass(declared, Options):
            cls.options_class = declared
            _publish(cls)
        elif builder is not cls and "__new__" in vars(builder):  # it inherits a published one
            _publish(cls)

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_call"] = args, keywords
        return instance

    @property
    def given_arguments(self) -> dict[str, Any]:
        """What the constructor was called with, by name."""
        args, keywords = self._call
        names = [p.name for p in _named(type(self)) if p.kind is not Parameter.KEYWORD_ONLY]
        return dict(zip([*names, *self.options_class.positional], args, strict=False)) | keywords

    @classmethod
    def parse_options(cls, *args: Any, **keywords: Any) -> Any:
        """Return the class's checked `Options`. A base class's constructor calls this."""
        name, known = cls.__name__, cls.options_class.declared
        given = dict(zip(cls.options_class.positional, args, strict=False))
        require(len(given) == len(args), f"{name} takes its options by name, as in option=value.")
        for key in keywords:
            require(key not in given, f"{name} was given {key} twice.")
            if key not in known:
                raise UsageError(f"{name} has no option {key!r}. {suggest(key, options_of(cls))}")
        for key in known.keys() - given.keys() - keywords.keys():
            require(known[key].default is not REQUIRED, f"{name} needs {key}. {known[key].help}")
        return cls.options_class(**given, **keywords)


def options_of(cls: type[Configurable]) -> dict[str, Option]:
    """Return the options of a method or a source by name, the most particular first.

    The parameters that a subclass's own constructor names count too, but for a method's `spec`.
    """
    found = dict(cls.options_class.declared)
    for base in reversed(cls.__mro__):
        if issubclass(base, Configurable) and "__init__" in vars(base):
            named = [p for p in _named(base.__init__)[1:] if p.name != "spec"]
            named = [p for p in named if base is cls or p.default is not REQUIRED]
            own = {}
            for p in named:
                known = found.get(p.name, Option(name=p.name))
                kind = known.type if p.annotation is Parameter.empty else p.annotation
                own[p.name] = replace(known, type=kind, default=p.default)
            found = own | found | own
    return found


def by_preset(usual: Any, **others: Any) -> Any:
    """Return a default that follows a method's `preset`, as in `option(by_preset(16, table=64))`.

    The `usual` value holds for every preset that is not named.
    """
    return ByPreset(usual, others)


def _docstrings(cls: type) -> dict[str, str]:
    """Return the docstrings of a class's attributes, or nothing if its source is not at hand."""
    try:
        found = AttributeDocstrings().get_attr_docs(cls)
    except (TypeError, SyntaxError):
        return {}
    return {name: " ".join(text.split()) for name, (text, *_) in found.items()}


def _named(function: Any) -> list[Parameter]:
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    return [p for p in inspect.signature(function).parameters.values() if p.kind not in variadic]


def _publish(cls: type[Configurable]) -> None:
    """Show the options as keywords to `inspect.signature`, `help` and jsonargparse.

    All three look at `__new__` first. `__init__` has to keep its true signature, by which
    Lightning's `save_hyperparameters` reads the constructor's local variables.
    """
    declared, positional = cls.options_class.declared, cls.options_class.positional
    known = options_of(cls)
    leading = [p for p in _named(cls) if p.name not in declared and p.kind is not p.KEYWORD_ONLY]
    parameters = {p.name: p for p in leading}
    for name in [*positional, *known]:
        kind = Parameter.POSITIONAL_OR_KEYWORD if name in positional else Parameter.KEYWORD_ONLY
        default, shown = known[name].default, known[name].cli_type or known[name].type
        parameters.setdefault(name, Parameter(name, kind, default=default, annotation=shown))

    class Forwarding:
        def __init__(self: Any, *args: Any, **options: Any) -> None:
            super(cls, self).__init__(*args, **options)  # type: ignore[misc]

    def __new__(subclass: Any, *args: Any, **keywords: Any) -> Any:
        return super(cls, subclass).__new__(subclass, *args, **keywords)

    lines = [f"    {name}: {known.full_help}" for name, known in declared.items() if known.help]
    summary = inspect.cleandoc(cls.__doc__ or "")
    __new__.__doc__ = "\n".join([summary, "", "Parameters:", *lines])
    cls.__doc__ = cls.__doc__ and __new__.__doc__
    itself = Parameter("cls", Parameter.POSITIONAL_ONLY)
    vars(__new__)["__signature__"] = inspect.Signature([itself, *parameters.values()])
    cls.__new__ = staticmethod(__new__)  # type: ignore[method-assign, assignment]
    if "__init__" not in vars(cls):  # jsonargparse passes over a base class that has none
        cls.__init__ = Forwarding.__init__  # type: ignore[method-assign]


def _alternatives(kind: Any) -> Sequence[Any]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]


def _convert(value: Any, kind: Any) -> Any:
    """Return `value` as the first of `kind`'s alternatives that it fits, or raise a `TypeError`."""
    kinds = _alternatives(kind)
    if Any in kinds or any(type(value) is each for each in kinds):
        return value
    for each in kinds:
        with suppress(TypeError):
            return _convert_to(value, get_origin(each) or each, get_args(each))
    raise TypeError


def _convert_to(value: Any, kind: Any, parts: tuple[Any, ...]) -> Any:
    if kind in (Literal, bool, int, float, str, list, tuple, Sequence):
        value = value.tolist() if hasattr(value, "tolist") else value  # NumPy, pandas or torch
    if kind is Literal:
        if any(isinstance(value, type(choice)) and value == choice for choice in parts):
            return value
    elif kind in (list, tuple, Sequence):
        if isinstance(value, list | tuple | range):
            item: Any = Union[tuple(part for part in parts if part is not ...) or Any]  # noqa: UP007
            return (tuple if kind is tuple else list)(_convert(each, item) for each in value)
    elif kind is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif kind in (int, float):
        if isinstance(value, int | kind) and not isinstance(value, bool):
            return kind(value)
    elif kind is Path and isinstance(value, str | os.PathLike):
        return Path(value)
    elif isinstance(value, kind):
        return value
    raise TypeError


def _describe(kind: Any) -> str:
    words: list[str] = []
    for each in _alternatives(kind):
        origin, parts = get_origin(each) or each, get_args(each)
        if origin is Literal:
            words += map(repr, parts)
        elif origin in (list, tuple, Sequence) and parts:
            words.append(f"a list (each item {_describe(parts[0])})")
        elif not origin.__module__.startswith("datamodules.files"):  # the readers' own copies
            words.append(_WORDS.get(origin) or f"a {origin.__name__}")
    return " or ".join(words)
