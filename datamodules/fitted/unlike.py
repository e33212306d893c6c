"""Tell when a graph is too unlike the one that a model was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from datamodules.describe import fingerprint_edges
from datamodules.fitted import filters, identity
from datamodules.fitted.records import FitHistory, Record, Rows
from datamodules.graph import GraphCollection, GraphData
from datamodules.precompute.knn import KNNGraph
from datamodules.precompute.step import Step
from datamodules.spec import Spec

_FACTOR = 5  # by which the mean degree or the mean weight may differ
_SAMPLED_EDGES = 4000
_NEIGHBOURHOODS = 10  # with fewer rows than make so many, the nearest rows are just any rows
_NEW_EDGES = "Give --data.edges a file with the edges of these nodes."


def profile(graph: GraphData, module: object) -> dict[str, Any]:
    """Sum up the edges of a cleaned graph, as far as they matter to `module`."""
    found: dict[str, Any] = {}
    structure = graph.encoding.get("structure", "none")
    if _edges_given(graph) and (getattr(module, "uses_edges", True) or structure != "none"):
        found |= {"edges": graph.num_edges, "isolated": _isolated(graph)}
    weighs = getattr(module, "uses_edge_weights", None) is not False
    if weighs and graph.edge_weight is not None and graph.num_edges:
        found["weight"] = float(graph.edge_weight.median())
    if structure == "positions":
        found["share"] = min(1.0, _SAMPLED_EDGES / max(1, graph.num_edges))
        keys = _sample(Rows(graph), found["share"])
        found["sample"] = filters.build(keys, np.zeros(len(keys), np.int8))
    return found


def as_fitted(graph: GraphData, spec: Spec) -> GraphData:
    """Do to the data what its own source cannot know that the fit's did."""
    if graph.edge_weight is not None and not spec["has_edge_weights"]:
        note = "Edge weights: left out, as the model was fitted without."
        graph = replace(graph, edge_weight=None, notes=[*graph.notes, note])
    if spec["encoding"].get("scaling") == "rows" and "scaling" not in graph.encoding:
        graph = replace(graph, x=torch.nn.functional.normalize(graph.x, p=1, dim=1))
    return graph


def objections(history: FitHistory, graph: GraphData, served: GraphData) -> Iterator[str]:
    """Yield what the fitted model cannot serve in a cleaned graph."""
    if (spec := history.spec) is None or (record := history.own) is None:
        return
    yield from _about_encoding(graph, spec["encoding"])
    if graph.edge_index is None:
        return
    rows, same_edges = Rows(graph), fingerprint_edges(served) == record["edges"]
    if history.edges_kept and not rows.resemble(record):
        yield (
            "These are other nodes than the fit's, but the edges are the fit's, which know them by "
            "number alone. Give their own edges as --data.edges, or the same file if they are the "
            "same nodes."
        )
    yield from _about_weights(graph, spec, record.get("profile"))
    if _edges_given(graph) and (problem := _about_degrees(graph, record, same_edges)):
        yield problem
    by_position = spec["encoding"].get("structure") == "positions"
    if by_position and not _same_places(rows, record, same_edges):
        verb = "make" if "by_id" in record else "may make"
        yield (
            "This model knows nodes by their positions in the graph that it was fitted on, and "
            f"these edges {verb} another graph. Give that graph, with any new edges added; or fit "
            "with --data.structure degrees, which carries over to other graphs."
        )


def about_nearest_rows(history: FitHistory, graph: GraphData, steps: Sequence[Step]) -> str:
    """Object to a kNN graph of far fewer rows than were fitted. Empty if there are enough."""
    nearest = [part.k for step in steps for part in step.parts if isinstance(part, KNNGraph)]
    if not nearest or history.own is None or history.resuming:
        return ""
    rows, fitted = len(graph.x), history.own["nodes"]
    if 2 * rows >= fitted or rows >= _NEIGHBOURHOODS * nearest[0]:
        return ""
    return (
        f"The graph of nearest rows would be built from these {rows:,} rows alone, but had "
        f"{fitted:,} when the model was fitted, so unlike rows would be neighbours. Add the fitted "
        "rows to the table, or fit an MLP, which takes each row alone."
    )


def _about_encoding(graph: GraphData, fitted: dict[str, Any]) -> Iterator[str]:
    before, now = fitted.get("scaling"), graph.encoding.get("scaling")
    if fitted.get("columns") and "columns" not in graph.encoding:
        yield (
            "This model was fitted on a table, whose columns it encodes and scales itself. Give "
            "the new rows as a table too, with GraphFiles."
        )
    elif before and now and before != now:
        yield f"The model was fitted with scaling {before}. Leave out --data.scaling."
    elif before == "columns" and now is None and (graph.x.abs() > 4).float().mean() > 0.1:
        yield (
            "The model was fitted on standardised features, and these are not. Standardise them "
            "with the means and deviations of its benchmark."
        )


def _about_weights(graph: GraphData, spec: Spec, fitted: dict[str, Any] | None) -> Iterator[str]:
    used = graph.num_edges and (spec["has_edge_weights"] if fitted is None else "weight" in fitted)
    if used and graph.edge_weight is None:
        yield (
            "The model was fitted with edge weights, and these edges have none. Add their column, "
            "or name it with --data.weight_column."
        )
    elif used and fitted and graph.edge_weight is not None:
        now, before = float(graph.edge_weight.median()), fitted["weight"]
        if max(now, before) > 2 * _FACTOR * min(now, before):
            yield (
                f"The median edge weight is {now:.3g}, and was {before:.3g} when the model was "
                "fitted. Give the weights in the same units."
            )


def _about_degrees(graph: GraphData, record: Record, same_edges: bool) -> str | None:
    size, edges, fitted = len(graph.x), graph.num_edges, record.get("profile")
    if fitted is not None and not fitted.get("edges"):
        return None
    if not edges:
        return f"The model was fitted with edges, and these nodes have none. {_NEW_EDGES}"
    isolated, added = _isolated(graph), size - record["nodes"]
    if fitted is None:  # all that an older checkpoint knows is the number of nodes
        bare = added > 0 and same_edges
        return f"No edge reaches the {added:,} new nodes. {_NEW_EDGES}" if bare else None
    usual, bare = fitted["isolated"] / record["nodes"], isolated - fitted["isolated"]
    # A few new nodes may well have no edges yet, if others have them or the fit had such nodes.
    unlikely = usual ** max(added, 0) < 0.05 and (added >= 5 or edges <= fitted["edges"])
    if unlikely and bare >= added * (1 + usual) / 2 > 0:
        return f"No edge reaches {min(bare, added):,} of the {added:,} new nodes. {_NEW_EDGES}"
    if isolated / size > (1 + usual) / 2:
        return (
            f"No edge reaches {isolated:,} of the {size:,} nodes, against {usual:.0%} when the "
            f"model was fitted. {_NEW_EDGES}"
        )
    now, before = edges / size, fitted["edges"] / record["nodes"]
    if max(now, before) > _FACTOR * min(now, before) and not isinstance(graph, GraphCollection):
        return (
            f"A node has {now:.3g} neighbours on average, and had {before:.3g} when the model was "
            "fitted. Give --data.edges edges that were gathered in the same way, and the fitted "
            "nodes that they lead to."
        )
    return None


def _same_places(rows: Rows, record: Record, same_edges: bool) -> bool:
    """Positions follow from the ids and the edges, so most edges must be the same ones."""
    if (fitted := record.get("profile")) is not None:
        keys = _sample(rows, fitted["share"])
        kept = (filters.look_up(fitted["sample"], keys) == 0).sum()
        return 2 * kept >= max(len(keys), fitted["sample"]["keys"])
    if same_edges or "by_id" not in record:
        return same_edges
    if record["items"] == "pairs":
        assert rows.graph.edge_index is not None
        return (rows.pair_parts([record], rows.graph.edge_index.T) >= 0).mean() >= 0.5
    kept = (filters.look_up(record["by_id"], rows.ids) >= 0).sum()
    return not record["counted"] and 2 * kept >= record["by_id"]["keys"]


def _sample(rows: Rows, share: float) -> np.ndarray:
    """Choose edges by their keys, so that another graph's sample has the same ones."""
    assert rows.graph.edge_index is not None
    keys = identity.link_keys(rows.ids, rows.graph.edge_index.T)
    return np.unique(keys[(keys >> np.uint64(32)) < share * 2**32])


def _edges_given(graph: GraphData) -> bool:
    """The bonds of a molecule follow from its SMILES, and a document has none."""
    derived = isinstance(graph, GraphCollection) and (graph.node_categories or graph.tokens)
    return graph.edge_index is not None and not derived


def _isolated(graph: GraphData) -> int:
    assert graph.edge_index is not None
    alone = torch.ones(len(graph.x), dtype=torch.bool, device=graph.edge_index.device)
    return int(alone.index_fill_(0, graph.edge_index.flatten(), False).sum())
