"""Turn joined tables into a graph or a collection: labels, split, features and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.files.collection import as_collection, first_rows
from datamodules.files.columns import drift, leaks, roles, vectors
from datamodules.files.columns.choices import Choices
from datamodules.files.columns.feature_roles import Features, refuse_faults
from datamodules.files.columns.repeats import group_table
from datamodules.files.columns.split_columns import find_split, read_splits, spare_splits
from datamodules.files.columns.targets import NamesRows
from datamodules.files.edges.edge_table import read_weights
from datamodules.files.encoders.features import Encoding, encode_features, share_categories
from datamodules.files.encoders.structure import Structure, blank_structure, structure_features
from datamodules.files.layout import Layout
from datamodules.files.tables import Table, footers
from datamodules.files.tables.cells import key
from datamodules.graph import GraphData, NodeGraph, Split, no_labels
from datamodules.spec import Level, Spec, TargetKind

# The encoding's key for each table's features.
_FEATURES = {"nodes": "columns", "graphs": "graph_columns", "edges": "edge_columns"}
_FEWEST_IDS = 5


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
        owner = None if layout.owner is None else torch.tensor(layout.owner, dtype=torch.long)
        encodings = self._encodings(notes, edge_features, level, labels)
        blocks = {role: self._encode(role, found) for role, found in encodings.items() if found}
        self._refuse_summaries(labels)
        fields["drift"] = self._compare_with_training(encodings, blocks)
        ids, structure = layout.ids.to_pylist(), self._structure("nodes" in blocks, notes)
        columns = [blocks["nodes"]] if "nodes" in blocks else []
        columns += [blocks["graphs"][owner]] if "graphs" in blocks else []
        if layout.edge_index is not None:
            index = fields["edge_index"] = torch.from_numpy(layout.edge_index.astype(np.int64))
            if structure != "none":
                columns.append(
                    blank_structure(structure, len(ids))
                    if level == "link"
                    else structure_features(structure, index, ids)
                )
                notes.append(f"Features from the edges: {structure}")
        fields["x"] = columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)
        fields["edge_attr"] = blocks.get("edges")
        # A model whose encoding lacks the key was fitted on each pair's first row.
        every_relation = self._spec is None or "every_relation" in self._fitted
        if every_relation and "edges" in blocks:
            share_categories(blocks["edges"], encodings["edges"], index[0] * len(ids) + index[1])
        if both_ways:
            fields["edge_index"] = torch.cat([index, index.flip(0)], dim=1)
            twice = [name for name in ("edge_weight", "edge_attr") if fields[name] is not None]
            fields |= {name: torch.cat([fields[name]] * 2) for name in twice}
        encoding: dict[str, Any] = {_FEATURES[role]: found for role, found in encodings.items()}
        encoding |= {"id_column": layout.id_column, "structure": structure} | layout.encoding
        if every_relation and "edges" in blocks:
            encoding["every_relation"] = True
        encoding.setdefault("split_columns", self._split_columns)
        if (missing := self._options.choices.missing) is not None:
            encoding["missing"] = list(missing)
        if owner is not None:
            encoding["graph_column"] = layout.graph_column(layout.nodes)
        fields |= {"encoding": encoding, "notes": notes + layout.notes}
        if owner is not None:
            return as_collection(layout, fields, level)
        unnamed = layout.edges is None and not layout.id_column  # pandas's index has no name
        groups = group_table(self._tables["nodes"], self._roles["nodes"]) if unnamed else None
        return NodeGraph(**fields, ids=ids, groups=groups, listed=layout.listed, sides=layout.sides)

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
        try:
            if self._fresh and options.target_kind is None and self._copies_ids(role, names[0]):
                raise NamesRows.of(table, names[0])
            kind, missing = options.target_kind, options.choices.missing
            return level, roles.read_labels(table, names, kind, spec, missing)
        except NamesRows as error:
            linked = layout.edges is not None and not layout.many
            links = " Or predict the missing edges with --data.task link." * linked
            raise UsageError(f"{error}{links}") from None

    def _copies_ids(self, role: str, name: str) -> bool:
        """Gephi gives a node without a name its id as its label."""
        table, ids = self._tables[role], self._layout.id_column
        if role != "nodes" or ids is None or len(table) < _FEWEST_IDS:
            return False
        alike = table.cell(name, 1) == table.cell(ids, 1)
        return alike and pc.all(pc.equal(table.cells(name), table.cells(ids))).as_py()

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
                names = find_split(table, given, [*own, *named], fitted, features=True)
                own |= dict.fromkeys(names, "split")
                self._split_columns += names
                rows = self._per_graph(role, names) if many and names else table
                splits = read_splits(rows, names, features=True)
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

    def _encodings(
        self, notes: list[str], edge_features: bool, level: Level, labels: dict[str, Any]
    ) -> dict[str, list[Encoding]]:
        if self._spec is not None:
            encodings = {role: self._fitted.get(name, []) for role, name in _FEATURES.items()}
            for role, table in self._tables.items():
                self._tables[role] = vectors.as_fitted(table, (e["name"] for e in encodings[role]))
            return encodings
        choices, found = self._options.choices, dict[str, Features]()
        labelled = "graphs" if level == "graph" else "nodes"
        targets = [] if level == "link" else leaks.sample_targets(labels)
        for role, table in self._tables.items():
            own = self._roles[role]
            copies = [n for n in table.header if n and n not in own and not choices.role_of(n)]
            own |= {n: "left out, as the ids again" for n in copies if self._copies_ids(role, n)}
            notes += _about_roles(table, role, own)
            if role != "edges" or edge_features:
                aligned, alone = targets if role == labelled else [], self._layout.edges is None
                found[role] = Features(
                    table, own, choices, aligned, edges=role == "edges", needed=alone
                )
                self._tables[role] = found[role].table
                notes += found[role].notes()
        refuse_faults(list(found.values()), choices)
        for role, features in found.items():
            if role == labelled:
                features.refuse_copies(targets)
            elif level == "graph":
                features.refuse_copies(targets, first_rows(self._layout, role))
        encodings = {role: found[role].encodings if role in found else [] for role in _FEATURES}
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

    def _compare_with_training(
        self, encodings: dict[str, list[Encoding]], blocks: dict[str, Tensor]
    ) -> list[str]:
        """Return how the columns have drifted. Data that is to be trained on is recorded."""
        sentences = []
        for role, x in blocks.items():
            if self._spec is not None:
                sentences += drift.check(self._tables[role], encodings[role], x)
            if self._fresh:
                encodings[role] = drift.record(self._tables[role], encodings[role], x)
        return sentences

    def _refuse_summaries(self, labels: dict[str, Any]) -> None:
        layout, y = self._layout, labels["y"]

        def is_node(row: int) -> bool:
            classed = labels.get("classes") and y[row] >= 0 and (y == y[row]).sum() > 1
            return bool(classed) or (layout.edge_index is not None and row in layout.edge_index)

        if layout.owner is not None:
            last, where = layout.graph_ids[-1].as_py(), self._tables.get("graphs", layout.nodes)
            require(
                not footers.TOTALS.fullmatch(last), f"{where.path}: {footers.about_totals(last)}"
            )
            if "graphs" in self._tables:
                footers.refuse_summaries(where, layout.owner.__contains__)
        elif layout.nodes.header:
            footers.refuse_summaries(self._tables["nodes"], is_node)

    def _structure(self, has_features: bool, notes: list[str]) -> Structure:
        layout, asked = self._layout, self._options.structure
        usual: Structure = "degrees" if layout.many or self._spec else self._options.usual_structure
        structure = self._fitted.get("structure") or asked or ("none" if has_features else usual)
        require(
            asked in (None, structure), f"structure was {structure} when this model was fitted."
        )
        left_out = [note for note in notes if note.startswith("  left out")]
        require(
            has_features or (structure != "none" and layout.edges is not None),
            f"{layout.nodes.path} has no column of numbers, categories or text to learn from."
            + "".join(f"\n{note}" for note in left_out)
            + "\nTo use such a column, name it in --data.numeric or --data.categorical."
            * bool(left_out),
        )
        require(structure == "none" or layout.edges, f"structure {structure} needs --data.edges.")
        return structure

    def _fitted_columns(self) -> dict[str, Encoding]:
        own = (self._fitted.get(name, ()) for name in _FEATURES.values())
        return {key(encoding["name"]): encoding for found in own for encoding in found}

    def _check_choices(self) -> None:
        """Refuse options that name no column, or that ask a fitted model for other features."""
        choices, used = self._options.choices, self._fitted_columns()
        header = [name for table in self._tables.values() for name in table.header]
        choices.check(header, None if self._spec is None else used)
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


def _about_roles(table: Table, role: str, columns: dict[str, str]) -> list[str]:
    by_role: dict[str, list[str]] = {}
    for name, what in columns.items():
        by_role.setdefault(what, []).append(name or "the first column")
    counted = [f"{table.path}: {len(table):,} {role}"] if table.header else []
    return counted + [f"  {what}: {some(names)}" for what, names in by_role.items()]
