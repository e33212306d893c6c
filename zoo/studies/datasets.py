"""One comparison for each of several data sets, and a table of them all."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules import GraphDataModule
from datamodules.benchmarks.catalogue import CATALOGUE
from datamodules.cache import fingerprint
from datamodules.errors import UsageError, require
from zoo.core.migrations import FORMAT
from zoo.records.paper_table import write_tables
from zoo.records.ranking import Ranking
from zoo.records.tables import write_csv
from zoo.runs import recipes
from zoo.runs.settings import Settings, expand, leaves, read_config
from zoo.studies import compare
from zoo.studies.entrants import as_name
from zoo.studies.fits import Study
from zoo.studies.folder import read_plan, write_plan
from zoo.studies.options import CompareOptions

COMMAND = "compare datasets"


def run_on_each(
    options: CompareOptions, settings: Settings, command: str = ""
) -> tuple[Path, dict[str, tuple[Ranking, Study]]]:
    """Return the folder, and each data set's comparison, which lies in a folder within it."""
    require("data" not in dict(settings), "Give --datasets or --data, not both.")
    given, planned = leaves(expand([s for s in settings if not s[0].startswith("data")])), {}
    own = [setting for setting in settings if setting[0] != "run_dir"]
    files = [setting for setting in own if setting[0] == "config"]
    for name, data in _named(options.datasets).items():
        try:  # all first, so that a mistake in the last is not found hours later
            each = [*files, ("data", None), data, *(s for s in own if s[0] != "config")]
            planned[name] = compare.plan_comparison(options, each)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    key = fingerprint(json.dumps({name: plan.parts for name, plan in planned.items()}))[:8]
    usual = Path(given.get("trainer.default_root_dir") or "runs", f"compare-{key}")
    folder = Path(given.get("run_dir") or usual).expanduser()
    require(
        read_plan(folder, COMMAND) or not any(folder.glob("[!.]*")),
        f"{folder} holds other files, and no such comparison to go on with. Choose another "
        "--run_dir.",
    )
    places = {name: {"folder": as_name(name)} for name in planned}
    write_plan(folder, {"format": FORMAT, "command": COMMAND, "parts": places})
    done: dict[str, tuple[Ranking, Study]] = {}
    for name, plan in planned.items():
        done[name] = compare.run_planned(replace(plan, folder=folder / as_name(name)), command)
        _write(folder, {name: ranking for name, (ranking, _) in done.items()})
    return folder, done


def read_rankings(folder: Path) -> dict[str, Ranking]:
    """Open those of a stored command's comparisons in which a run has ended."""
    places = {n: folder / as_name(n) for n in read_plan(folder, COMMAND)["parts"]}
    return {
        n: compare.read_ranking(at) for n, at in places.items() if (at / "results.csv").exists()
    }


def _write(folder: Path, rankings: Mapping[str, Ranking]) -> None:
    write_tables(folder, rankings)
    rows = [{"data": name} | row for name, own in rankings.items() for row in own.results()]
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(folder / "results.csv", header, ([row.get(key) for key in header] for row in rows))


def _named(datasets: Any) -> dict[str, Any]:
    """Return the setting that gives each, under its name."""
    found: dict[str, Any] = {}
    pairs = datasets.items() if isinstance(datasets, Mapping) else ((None, d) for d in datasets)
    for name, given in pairs:
        usual, data = _source(given)
        name = usual if name is None else str(name)
        taken = (as_name(other).lower() for other in found)
        require(
            as_name(name) and as_name(name).lower() not in taken,
            f"Each data set needs a name of its own, and {name!r} is none. Rename its file, or in "
            "Python give datasets as a dict.",
        )
        found[name] = data
    return found


def _source(given: Any) -> tuple[str, Any]:
    if not isinstance(given, str | Path):
        named = isinstance(given, GraphDataModule) and next(
            iter(given.input_files().values()), None
        )
        return named.stem if named else getattr(given, "name", type(given).__name__), (
            "data",
            given,
        )
    if str(given).lower() in map(str.lower, CATALOGUE) and not Path(given).is_file():
        return str(given), ("config", {"data": "Benchmark", "data.name": str(given)})
    require(
        Path(given).suffix.lower() in (".yaml", ".yml"),
        f"--datasets takes benchmarks' names, and YAML files with a data section; not {given}.",
    )
    config = read_config(file := recipes.locate(str(given), Path()))
    data = config if "class_path" in config else config.get("data")
    require(isinstance(data, dict), f"{given} has no data section, with a class_path.")
    return file.stem, ("config", {"data": data})
