"""Turn joined tables into a graph or a collection: labels, split, features and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some, suggest
from datamodules.files.split_columns import find_split, read_splits, spare_splits
from datamodules.graph import GraphCollection, GraphData, NodeGraph, Split, no_labels, offsets
from datamodules.sources import footers, roles
from datamodules.sources.edge_table import read_weights
from datamodules.sources.features import Choices, Encoding, encode_features, fit_features
from datamodules.sources.layout import Layout
from datamodules.sources.leaks import warn_of_leaks
from datamodules.sources.structure import Structure, structure_features
from datamodules.spec import Level, Spec, TargetKind
from datamodules.table import Table
from datamodules.table.cells import key

# The encoding's key for each table's features.
_FEATURES = {"nodes": "columns", "graphs": "graph_columns", "edges": "edge_columns"}


@dataclass(frozen=True)
class Options:
    """The arguments of `GraphFiles` that give columns their roles."""

    targets: list[str]
    target_kind: TargetKind | None
    split_column: str | None
    structure: Structure | None
    usual_structure: Structure
    choices: Choices


class Assembly:
    """Builds the data once. With a `spec`, it follows that model's encoding."""

    def __init__(
        self,
        layout: Layout,
        options: Options,
        weight_column: str | None,
        spec: Spec | None,
        task: Level | None,
    ) -> None:
        self._layout, self._options, self._spec, self._task = layout, options, spec, task
        self._weight_column = weight_column
        self._split_columns: list[str] = []
        self._fitted: dict[str, Any] = {} if spec is None else spec["encoding"]
        self._fresh = spec is None or "new_target" in spec
        edges = None if layout.edges is None else layout.edges.table
        tables = {"graphs": layout.graphs, "nodes": layout.nodes, "edges": edges}
        self._tables = {role: table for role, table in tables.items() if table is not None}
        # For each table, the columns that are no features, with what they are instead.
        self._roles: dict[str, dict[str, str]] = {role: {} for role in self._tables}
        if layout.id_column is not None:
            self._roles["nodes"][layout.id_column] = "id"
        if layout.edges is not None:
            self._roles["edges"] |= layout.edge_roles
        for role, table in self._tables.items() if layout.many else ():
            if name := layout.graph_key() if role == "graphs" else layout.graph_column(table):
                self._roles[role][name] = "graph"

    def build(self, edge_features: bool, both_ways: bool) -> GraphData:
        layout, notes = self._layout, list[str]()
        self._check_choices()
        level, labels = self._labels()
        fields: dict[str, Any] = labels | {
            "splits": self._splits(level),
            "edge_weight": self._weights(),
        }
        encodings = self._encodings(notes, edge_features)
        blocks = {role: self._encode(role, found) for role, found in encodings.items() if found}
        owner = None if layout.owner is None else torch.tensor(layout.owner, dtype=torch.long)
        if self._fresh and level != "link":
            role = "graphs" if level == "graph" else "nodes"
            if role in blocks:
                warn_of_leaks(blocks[role], encodings[role], labels["y"], labels["targets"])
            if level == "graph" and "nodes" in blocks and owner is not None:
                first = torch.from_numpy(np.unique(owner.numpy(), return_index=True)[1])
                x, y = blocks["nodes"][first], labels["y"][owner[first]]
                warn_of_leaks(x, encodings["nodes"], y, labels["targets"])
        ids, structure = layout.ids.to_pylist(), self._structure("nodes" in blocks)
        columns = [blocks["nodes"]] if "nodes" in blocks else []
        columns += [blocks["graphs"][owner]] if "graphs" in blocks else []
        if layout.edge_index is not None:
            index = fields["edge_index"] = torch.from_numpy(layout.edge_index.astype(np.int64))
            if structure != "none":
                columns.append(structure_features(structure, index, ids))
                notes.append(f"Features from the edges: {structure}")
        fields["x"] = columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)
        fields["edge_attr"] = blocks.get("edges")
        if both_ways:
            fields["edge_index"] = torch.cat([index, index.flip(0)], dim=1)
            twice = [name for name in ("edge_weight", "edge_attr") if fields[name] is not None]
            fields |= {name: torch.cat([fields[name]] * 2) for name in twice}
        encoding: dict[str, Any] = {_FEATURES[role]: found for role, found in encodings.items()}
        encoding |= {"id_column": layout.id_column, "structure": structure} | layout.encoding
        encoding.setdefault("split_columns", self._split_columns)
        if owner is not None:
            encoding["graph_column"] = layout.graph_column(layout.nodes)
        fields |= {"encoding": encoding, "notes": notes + layout.notes}
        if owner is not None:
            return self._collection(fields, owner, level)
        graph = NodeGraph(**fields, ids=ids, listed=layout.listed, sides=layout.sides)
        if not graph.has_classes or not graph.labelled[-1]:
            footers.refuse_last_row(layout.nodes, layout.edge_index)
        return graph

    def _collection(self, fields: dict[str, Any], owner: Tensor, level: Level) -> GraphCollection:
        """Group the nodes and the edges by graph."""
        layout, order = self._layout, owner.argsort(stable=True)
        place, by_graph = order.argsort(), owner[fields["edge_index"][0]].argsort(stable=True)
        fields |= {"x": fields["x"][order], "edge_index": place[fields["edge_index"][:, by_graph]]}
        for name in ("edge_weight", "edge_attr"):
            fields[name] = None if fields[name] is None else fields[name][by_graph]
        if level == "node":
            names = layout.node_names()
            fields |= {"y": fields["y"][order], "input_order": place}
            fields["node_ids"] = [names[node] for node in order.tolist()]
        ids = layout.graph_ids.to_pylist()
        if footers.TOTALS.fullmatch(ids[-1]):
            where = self._tables.get("graphs", layout.nodes).path
            raise UsageError(f"{where}: {footers.about_totals(ids[-1])}")
        ptr = offsets(owner.bincount(minlength=len(ids)))
        return GraphCollection(**fields, ptr=ptr, ids=ids, level=level)

    def _holder(self, *names: str) -> str | None:
        """Return the first table in which one of these columns has no other role."""
        for role, table in self._tables.items():
            found = [table.find(name) for name in names]
            if any(name is not None and name not in self._roles[role] for name in found):
                return role
        return None

    def _per_graph(self, role: str, names: list[str]) -> Table:
        table = self._tables[role]
        return table if role == "graphs" else self._layout.per_graph(table, names)

    def _labels(self) -> tuple[Level, dict[str, Any]]:
        options, layout, spec = self._options, self._layout, self._spec
        wanted = options.targets if self._fresh else (spec or {})["targets"]
        if self._task == "link":
            require(options.target_kind is None, "target_kind does not apply to link prediction.")
            require(not layout.many, "Link prediction needs a single graph with edges.")
            require(
                self._holder(*options.targets) != "edges",
                "A link task predicts whether there is an edge, not an edge's label or value.",
            )
            left_out = list(map(layout.nodes.name, options.targets)) if spec is None else []
            self._roles["nodes"] |= dict.fromkeys(left_out, "left out, as the nodes' target")
            return "link", no_labels(len(layout.nodes)) | {"targets": left_out}
        role = self._holder(*wanted[:1] or roles.TARGETS)
        if not layout.many and role == "edges":
            require(
                not (wanted and self._fresh),
                f"{some(wanted)} is a column of the edges, whose labels and values cannot be "
                "predicted. --data.task link predicts whether there is an edge.",
            )
            role = None
        role = role or ("graphs" if "graphs" in self._tables else "nodes")
        table, names = self._tables[role], options.targets
        require(
            table.header or not self._fresh,
            "Edges alone have no labels. Add a table of ids and labels as --data.nodes, or "
            "predict the missing edges with --data.task link.",
        )
        if self._fresh:
            names = roles.find_targets(table, names, self._roles[role])
        found = [name for name in map(table.find, names if self._fresh else wanted) if name]
        self._roles[role] |= dict.fromkeys(found, "target")
        level: Level = "node"
        if layout.many and (self._task != "node" or role != "nodes"):
            try:
                table, level = self._per_graph(role, found), "graph"
            except UsageError:  # labels that differ within a graph are its nodes'
                if self._task is not None or role != "nodes":
                    raise
        if spec is not None and self._fresh:
            clash = sorted(roles.folded(names) & self._fitted_columns().keys())
            require(not clash, f"The encoder reads {some(clash)}, so that cannot be the target.")
        return level, roles.read_labels(table, names, options.target_kind, spec)

    def _splits(self, level: Level) -> list[Split]:
        """Find the split, and keep every other column that holds one out of the features."""
        given, many = self._options.split_column, self._layout.many
        given = None if level == "link" else given  # the layout reads the links' split
        fitted = None if self._spec is None else self._fitted
        named = [*(name for name, _ in self._options.choices.roles), *self._fitted_columns()]
        holder = None if given is None else self._holder(given)
        splits: list[Split] = []
        for role, table in self._tables.items():
            own = self._roles[role]
            splittable = level != "link" and (many or role == "nodes") and holder in (None, role)
            if splittable and not splits:
                names = find_split(table, given, [*own, *named], fitted)
                own |= dict.fromkeys(names, "split")
                self._split_columns += names
                splits = read_splits(
                    self._per_graph(role, names) if many and names else table, names
                )
            if fitted is None:
                own |= dict.fromkeys(spare_splits(table, [*own, *named]), "left out, as a split")
        require(
            splits or given is None or fitted is not None,
            f"{given!r} is a column of the edges, so it splits links only. Add --data.task link.",
        )
        return splits

    def _weights(self) -> Tensor | None:
        edges, given = self._layout.edges, self._weight_column
        if edges is None:
            require(given is None, "weight_column needs a table of edges.")
            return None
        name = edges.find_weights() if given is None else edges.table.name(given)
        otherwise = {key(name) for name, _ in self._options.choices.roles}
        if name is not None and key(name) in otherwise | self._fitted_columns().keys():
            return None
        if name is None:
            return None
        self._roles["edges"][name] = "weight"
        return read_weights(edges.table, name)

    def _encodings(self, notes: list[str], edge_features: bool) -> dict[str, list[Encoding]]:
        if self._spec is not None:
            return {role: self._fitted.get(name, []) for role, name in _FEATURES.items()}
        encodings: dict[str, list[Encoding]] = {role: [] for role in _FEATURES}
        choices = self._options.choices
        for role, table in self._tables.items():
            if table.header:
                notes.append(f"{table.path}: {len(table):,} {role}")
            by_role: dict[str, list[str]] = {}
            for name, what in self._roles[role].items():
                by_role.setdefault(what, []).append(name or "the first column")
            notes += [f"  {what}: {some(names)}" for what, names in by_role.items()]
            if role != "edges" or edge_features:
                taken = set(self._roles[role])
                encodings[role] = fit_features(table, taken, choices, notes, edges=role == "edges")
        require(
            not choices.text_model or any("model" in e for own in encodings.values() for e in own),
            "text_model has no free text to embed. Name the column with --data.text.",
        )
        return encodings

    def _encode(self, role: str, encodings: list[Encoding]) -> Tensor:
        table = self._tables.get(role)
        if table is None or not table.header:
            names = some(encoding["name"] for encoding in encodings)
            raise UsageError(f"This model reads the columns {names}. Give them in --data.{role}.")
        return encode_features(table, encodings)

    def _structure(self, has_features: bool) -> Structure:
        layout, asked = self._layout, self._options.structure
        usual: Structure = "degrees" if layout.many or self._spec else self._options.usual_structure
        structure = self._fitted.get("structure") or asked or ("none" if has_features else usual)
        require(
            asked in (None, structure), f"structure was {structure} when this model was fitted."
        )
        require(
            has_features or (structure != "none" and layout.edges is not None),
            f"{layout.nodes.path} has no column of numbers, categories or text to learn from.",
        )
        require(structure == "none" or layout.edges, f"structure {structure} needs --data.edges.")
        return structure

    def _fitted_columns(self) -> dict[str, Encoding]:
        own = (self._fitted.get(name, ()) for name in _FEATURES.values())
        return {key(encoding["name"]): encoding for found in own for encoding in found}

    def _check_choices(self) -> None:
        """Refuse options that name no column, or that ask a fitted model for other features."""
        choices, used = self._options.choices, self._fitted_columns()
        named = [key(name) for name, _ in choices.roles]
        header = [name for table in self._tables.values() for name in table.header]
        for name, role in choices.roles:
            require(named.count(key(name)) == 1, f"Column {name!r} is given two roles.")
            if self._spec is None:
                found = key(name) in map(key, header)
                require(found, f"The data has no column {name!r}. {suggest(name, header)}")
            elif (encoding := used.get(key(name))) is not None:
                require(
                    name not in choices.drop,
                    f"This model was fitted on {name}, so it cannot be dropped.",
                )
                mark = {"numbers": "fill", "categories": "categories", "text": "width"}[role]
                require(mark in encoding, f"This model was not fitted on {name} as {role}.")
        if self._task == "link":
            kept = sorted(used.keys() & roles.folded(self._options.targets))
            require(not kept, f"This model was fitted on {some(kept)}, so it cannot be dropped.")
        if self._spec is not None and choices.text_model:
            # The model may have moved; its embeddings are checked to be the same.
            self._fitted = self._fitted | {
                name: [
                    e | {"model": choices.text_model} if "model" in e else e
                    for e in self._fitted.get(name, ())
                ]
                for name in _FEATURES.values()
            }
            require(
                any("model" in e for e in used.values()),
                "This model was fitted without a text_model.",
            )
