"""Build each command's parser once in a process, since that takes as long as the parsing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from datamodules import GraphDataModule, Spec

_parsers: dict[tuple[type, str], LightningArgumentParser] = {}
_link: ContextVar[Callable[[GraphDataModule], Spec]] = ContextVar("link")


class ReusingCLI(LightningCLI):
    """Commands of one class and `name` share a parser, so it must refer to none of them."""

    name: str

    def setup_parser(self, *arguments: Any, **options: Any) -> None:
        # Taken out until it has parsed: one that fails may remember a --print_config.
        if (type(self), self.name) in _parsers:
            self.parser = _parsers.pop((type(self), self.name))
            return
        super().setup_parser(*arguments, **options)
        self.parser.link_arguments("data", "model.init_args.spec", _spec, apply_on="instantiate")

    def before_instantiate_classes(self) -> None:
        _parsers[type(self), self.name] = self.parser


@contextmanager
def spec_from(link: Callable[[GraphDataModule], Spec]) -> Iterator[None]:
    """Give the model that a shared parser builds the spec `link(data)`."""
    token = _link.set(link)
    try:
        yield
    finally:
        _link.reset(token)


def _spec(data: GraphDataModule) -> Spec:
    return _link.get()(data)
