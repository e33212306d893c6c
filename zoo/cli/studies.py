"""The `auto`, `compare` and `tune` commands."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zoo import cli
from zoo.cli.arguments import parse
from zoo.cli.commands import show_result, shown
from zoo.records.folder import RunFolder
from zoo.records.paper_table import FILES
from zoo.studies.auto.running import run_auto
from zoo.studies.compare import run_comparison
from zoo.studies.datasets import run_on_each
from zoo.studies.options import AutoOptions, CompareOptions, TuneOptions
from zoo.studies.tune import run_search


def auto(arguments: Sequence[str]) -> None:
    options, settings = parse("auto", arguments, AutoOptions)
    options = replace(options, models=" ".join(options.models).replace(",", " ").split())
    line = f"python -m zoo auto {shlex.join(arguments)}"
    result, study = run_auto(options, settings, cli.started, line)
    shares: Any = Counter()
    for member in (chosen := [one for one in result["members"] if one["weight"]]):
        shares[member["model"]] += member["weight"]
    listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.most_common())
    print(f"combined {len(chosen)} of {len(result['members'])} fits: {listed}")
    if graph := result["graph"]:
        verdict = "helped" if graph["helped"] else "did not clearly help"
        scores = f"{shown(graph['val_with'])} with it, {shown(graph['val_without'])} without"
        print(f"the graph {verdict}: val {scores}")
    show_result(result, RunFolder(study.folder))


def compare(arguments: Sequence[str]) -> None:
    options, settings = parse("compare", arguments, CompareOptions)
    options = replace(options, models=" ".join(options.models).replace(",", " ").split())
    line = f"python -m zoo compare {shlex.join(arguments)}"
    if options.datasets:
        folder, done = run_on_each(options, settings, line)
        rankings = {f"{name}\n": ranking for name, (ranking, _) in done.items()}
    else:
        rankings = {"": run_comparison(options, settings, line)[0]}
        folder = rankings[""].folder
    for heading, ranking in rankings.items():
        print(heading + ranking.as_text())
        if (page := RunFolder(ranking.folder).report).is_file():
            print(f"report: {page}")
    print(f"results: {folder / 'results.csv'}")
    print(f"tables: {', '.join(str(folder / name) for name in FILES)}")
    for ranking in rankings.values():
        ranking.require_a_result()


def tune(arguments: Sequence[str]) -> None:
    result, study = run_search(*parse("tune", arguments, TuneOptions), one_bar=False)
    spelt = {k: v if isinstance(v, str) else json.dumps(v) for k, v in result["setting"].items()}
    setting = " ".join(f"--model.{name}={value}" for name, value in spelt.items())
    print(f"best: trial {result['trial']}, {setting or 'the settings as they were given'}")
    show_result(result, RunFolder(study.folder))
    print(f"recipe: {study.folder / 'best.yaml'}")
