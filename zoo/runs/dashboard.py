"""A W&B workspace with a panel for what the runs log."""

import json
import re
from typing import Any

from datamodules.errors import UsageError, import_extra, require
from zoo.compat import workspace_spec
from zoo.runs.tracking import has_account
from zoo.tasks.scores import LINK_SCORES, SCORES


def build_workspace(entity: str, project: str, name: str) -> Any:
    """Return the saved view `name` of a project. A blank `entity` is the account's own."""
    ws = import_extra("wandb_workspaces.workspaces", "dashboard", "dashboard")
    sections = [
        ws.Section(name=title, panels=panels, is_open=number < 2)
        for number, (title, panels) in enumerate(_sections().items())
    ]
    require(project.strip(), "--project is empty. Name the project that the runs log to.")
    try:
        return ws.Workspace(entity, project, name, sections, ws.WorkspaceSettings(x_axis="epoch"))
    except ValueError:  # the only field that it checks
        raise UsageError(f"W&B takes no emoji or symbol in a view's --name: {name!r}.") from None


def _sections() -> dict[str, list[Any]]:
    import wandb_workspaces.reports.v2 as wr

    def lines(title: str, *keys: str) -> Any:
        return wr.LinePlot(title=title, x="epoch", y=list(keys))

    def matching(title: str, pattern: str) -> Any:
        """For keys that depend on the task, or on the number of layers, rounds or scales."""
        return wr.LinePlot(title=title, x="epoch", metric_regex=f"^{pattern}$")

    def figure(title: str, key: str) -> Any:
        return wr.MediaBrowser(title=title, media_keys=[key], num_columns=1)

    def against_score(what: str, key: str) -> Any:
        x, y = wr.SummaryMetric(f"result/{key}"), wr.SummaryMetric("result/val")
        return wr.ScatterPlot(title=f"Validation score against {what}", x=x, y=y)

    scores = {"normalised_mae", *LINK_SCORES}.union(*SCORES.values())
    return {
        "Scores": [
            matching("Validation score", f"val/({'|'.join(map(re.escape, sorted(scores)))})"),
            wr.BarPlot(title="Validation, at the selected epoch", metrics=["result/val"]),
            wr.BarPlot(title="Test, at the selected epoch", metrics=["result/test"]),
            against_score("seconds", "seconds"),
            against_score("peak memory", "peak_memory_mb"),
            wr.WeavePanelSummaryTable(table_name="summary/ranking"),
            wr.WeavePanelSummaryTable(table_name="summary/trials"),
        ],
        "Loss terms": [
            lines("Loss", "train/loss", "val/loss"),
            lines("Task loss, where there are other terms", "train/loss/task", "val/loss/task"),
            matching("Every training term", "train/loss/.+"),
        ],
        "Halting": [
            lines("Mean stopping step", "halting/depth"),
            matching("Stopping step by round", r"halting/depth_\d+"),
            matching("Share that stops at each step", r"halting/round_\d+_step_\d+"),
            matching("Reception γ", r"halting/reception_\d+"),
            matching("Low channel ρ", r"halting/channel_\d+"),
            matching("Trust q", r"halting/trust_\d+"),
            matching("Last budget b", r"halting/budget_\d+"),
            figure("Steps and gates", "halting/steps"),
        ],
        "Learned-graph deltas": [
            lines("Edges gained and lost", "graph/edges_gained", "graph/edges_lost"),
            lines("Homophily of the graphs", "graph/homophily_input", "graph/homophily_learned"),
            lines("Homophily of the changes", "graph/homophily_gained", "graph/homophily_lost"),
            lines("Refinements", "graph/refinements"),
            matching("Change by refinement", r"graph/change_\d+"),
            lines("Learned weights", "graph/learned_weights"),
            figure("Input and learned graph", "graph/delta"),
            figure("Edges gained and lost", "graph/edges"),
        ],
        "Attention patterns": [
            lines("Entropy", "attention/entropy"),
            matching("Attention by scale", r"attention/scale_\d+"),
            lines("By kind of walk", "attention/path", "attention/backtrack", "attention/cycle"),
            figure("Shares", "attention/shares"),
            figure("Top patterns", "attention/top_patterns"),
        ],
        "Forests": [
            lines("Homophily", *(f"forest/homophily_{g}" for g in ("input", "augmented", "trees"))),
            lines("Depth", "forest/depth", "forest/depth_max"),
            lines("Overlap of the trees", "forest/overlap"),
            lines("Edges added", "forest/edges_added"),
            figure("Trees", "forest/trees"),
        ],
        "Importance": [
            matching("Shares of the gain", "importance/of .+"),
            figure("The columns that matter most", "importance/top"),
            wr.WeavePanelSummaryTable(table_name="importance/columns"),
        ],
        "Spectra": [
            lines("Global branch's share", "spectrum/global_share"),
            matching("Share by layer", r"spectrum/global_share_\d+"),
            matching("Gain by layer, RMS", r"spectrum/gain_rms_\d+"),
            figure("Gain against eigenvalue", "spectrum/gains"),
        ],
    }


def as_json(workspace: Any) -> str:
    """Return what saving would send."""
    place = {"entity": workspace.entity or None, "project": workspace.project}
    return json.dumps(place | {"name": workspace.name, "spec": workspace_spec(workspace)}, indent=2)


def save(workspace: Any) -> str:
    """Send the workspace to W&B, and return its address."""
    import wandb

    settings = wandb.setup().settings
    try:
        require(has_account(settings), "Run wandb login first, or set WANDB_API_KEY.")
        online = settings.mode in ("online", "shared")
        require(online, f"W&B's mode is {settings.mode}. Unset WANDB_MODE, or run wandb online.")
        workspace.entity = workspace.entity or settings.entity or wandb.Api().default_entity or ""
        require(workspace.entity, "This account has no default entity. Give --entity.")
        return workspace.save().url
    except Exception as error:  # W&B's errors of transport and of access share no base class
        raise UsageError(
            f"Nothing was saved to {workspace.entity or '?'}/{workspace.project}: {error}\n"
            "A project exists once a run has reached it. --print_layout needs no account."
        ) from None
