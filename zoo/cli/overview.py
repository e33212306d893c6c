"""`list` and `cache`."""

import argparse
import inspect
from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType

import callbacks
import datamodules
import zoo
from datamodules.sources import raw
from datamodules.sources.catalogue import CATALOGUE
from zoo.cli import recipes
from zoo.cli.main import COMMANDS


def built_in(package: ModuleType, base: type) -> dict[str, type]:
    """Return a package's public, concrete subclasses of `base`."""
    members = {name: getattr(package, name) for name in package.__all__}
    return {
        name: member
        for name, member in members.items()
        if inspect.isclass(member) and issubclass(member, base) and not inspect.isabstract(member)
    }


def run(command: str, arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(f"python -m zoo {command}", description=COMMANDS[command])
    if command == "cache":
        parser.add_argument("--clear", action="store_true", help="Delete all that can be rebuilt.")
        _cache(parser.parse_args(arguments).clear)
    else:
        parser.parse_args(arguments)
        _list()


def _list() -> None:
    sections = {
        "Models (--model)": built_in(zoo, zoo.Method),
        "Data (--data)": built_in(datamodules, datamodules.GraphDataModule),
        "Callbacks": built_in(callbacks, callbacks.TraceLogger),
    }
    for title, classes in sections.items():
        print(title)
        for name, member in classes.items():
            print(f"  {name:<18}{(member.__doc__ or '').splitlines()[0]}")
    print("Benchmarks (--data Benchmark --data.name)")
    for name, entry in CATALOGUE.items():
        split = "standard" if entry.split == "0" else entry.split
        absent = "not on disk" if entry.reader in raw.NO_DOWNLOAD else "to download"
        place = "on disk" if not entry.folder or raw.find(raw.layout(entry)) else absent
        level = "node" if entry.graphs is None else entry.graphs.level
        level = "link" if entry.reader == "ogb_links" else level
        print(f"  {name:<21}{level:<7}{entry.metric:<19}{split + ' split':<17}{place}")
    print("Recipes (--config)", *recipes.names(), sep="\n  ")


def _cache(clear: bool) -> None:
    cache, sizes = datamodules.Cache(), defaultdict(list)
    for path in cache.entries():
        sizes[path.name.rpartition("-")[0]].append(path.stat().st_size / 2**20)
    print(f"Cache: {cache.root}")
    for name, entries in sizes.items():
        print(f"  {name:<18}{len(entries):>4} × {sum(entries) / len(entries):.1f} MB")
    if clear:
        cache.clear()
    count, total = sum(map(len, sizes.values())), sum(map(sum, sizes.values()))
    print(f"{'Cleared' if clear else 'In all'}: {count} entries, {total:.1f} MB")
