"""The `dashboard` command."""

import argparse
from collections.abc import Sequence

from zoo.runs.dashboard import as_json, build_workspace, save


def run(arguments: Sequence[str]) -> None:
    """Save a W&B workspace with panels for the scores and the diagnostics."""
    parser = argparse.ArgumentParser(
        "python -m zoo dashboard", description=run.__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--entity", help="The user or team that owns the project. Defaults to W&B's own choice.")
    add("--project", default="graph-zoo", help="Defaults to configs/wandb.yaml's, graph-zoo.")
    add("--name", default="Graph zoo", help="The saved view's name. Defaults to 'Graph zoo'.")
    add("--print_layout", action="store_true", help="Print it as JSON, and save nothing.")
    options = parser.parse_args(arguments)
    workspace = build_workspace(options.entity or "", options.project, options.name)
    print(as_json(workspace) if options.print_layout else f"saved: {save(workspace)}")
