"""`list` and `cache`."""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence

import datamodules
from datamodules.benchmarks import raw_files
from datamodules.benchmarks.catalogue import CATALOGUE
from zoo import plugins
from zoo.cli import COMMANDS
from zoo.runs import recipes


def _parser(command: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"python -m zoo {command}", description=COMMANDS[command])


def show_list(arguments: Sequence[str]) -> None:
    _parser("list").parse_args(arguments)
    sections: dict[str, Mapping[str, type]] = {
        "Models (--model)": plugins.models(),
        "Data (--data)": plugins.sources(),
        "Callbacks": plugins.callbacks(),
    }
    for title, classes in sections.items():
        print(title)
        for name, member in classes.items():
            summary = (member.__doc__ or "").strip().partition("\n")[0]
            print(f"  {name:<17} {summary}".rstrip())
    print("Benchmarks (--data Benchmark --data.name)")
    for name, entry in CATALOGUE.items():
        split = "standard" if entry.split == "0" else entry.split
        absent = "not on disk" if entry.reader in raw_files.NO_DOWNLOAD else "to download"
        place = "on disk" if not entry.folder or raw_files.find(raw_files.layout(entry)) else absent
        level = "node" if entry.graphs is None else entry.graphs.level
        level = "link" if entry.reader == "ogb_links" else level
        print(f"  {name:<21}{level:<7}{entry.metric:<19}{split + ' split':<17}{place}")
    print("Recipes (--config)", *recipes.names(), sep="\n  ")


def show_cache(arguments: Sequence[str]) -> None:
    parser = _parser("cache")
    parser.add_argument("--clear", action="store_true", help="Delete all that can be rebuilt.")
    clear = parser.parse_args(arguments).clear
    cache, sizes = datamodules.Cache(), defaultdict(list)
    for path in cache.entries():
        sizes[path.name.rpartition("-")[0]].append(path.stat().st_size / 2**20)
    print(f"Cache: {cache.root}")
    for name, entries in sizes.items():
        print(f"  {name:<18}{len(entries):>4} × {sum(entries) / len(entries):.1f} MB")
    if clear:
        cache.clear()
        raw_files.remove_killed_downloads()
    count, total = sum(map(len, sizes.values())), sum(map(sum, sizes.values()))
    print(f"{'Cleared' if clear else 'In all'}: {count} entries, {total:.1f} MB")
