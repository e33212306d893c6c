"""Build a graph or a collection from tables: give each column its role, and read it in that."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from datamodules.errors import UsageError, require, some
from datamodules.files.columns import leaks, targets
from datamodules.files.columns.repeats import group_table
from datamodules.files.columns.split_columns import find_split, read_splits, spare_splits
from datamodules.files.edges.edge_table import EdgeTable, read_weights
from datamodules.files.edges.listed_pairs import PairColumns
from datamodules.files.encoders.feature_choice import FeatureChoice
from datamodules.files.encoders.features import share_categories
from datamodules.files.encoders.structure import structure_features
from datamodules.files.graphs.features import KEYS, TableFeatures
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.graphs.joining import JoinedTables
from datamodules.files.graphs.many_graphs import ManyGraphs
from datamodules.files.options import GraphOptions, Structure
from datamodules.files.tables import totals
from datamodules.files.tables.table import key, keys
from datamodules.graph import GraphData, NodeGraph, Split, no_labels
from datamodules.spec import Level, Spec


class GraphBuilder:
    """Builds the data once. With a `spec`, it follows that model's encoding."""

    def __init__(
        self, inputs: InputTables, options: GraphOptions, spec: Spec | None, task: Level | None
    ) -> None:
        self._options, self._spec = options, spec
        self._fitted = None if spec is None else spec["encoding"]
        self._fixed = fixed = targets.fixing_target(spec)
        self._joined = joined = JoinedTables(inputs, options, spec, task)
        self._many = ManyGraphs(joined, inputs.graphs) if joined.many else None
        # Edges alone have nothing else to predict.
        labelled = joined.has_node_table or joined.many or options.targets
        self._links_only = not (labelled or fixed or task)
        task = "link" if self._links_only else task
        self._task = fixed.get("level", task) if fixed and task != "link" else task
        # For each table, the columns that are no features, with what they are instead.
        self._roles: dict[str, dict[str, str]] = {"graphs": {}, "nodes": {}, "edges": {}}
        if joined.id_column is not None:
            self._roles["nodes"][joined.id_column] = "id"
        self._encoding: dict[str, Any] = {"id_column": joined.id_column}
        self._notes: list[str] = []
        self._fitted_rows: dict[str, np.ndarray] = {}  # by table, if encoders may not see all
        self._link_fields = self._read_pairs(joined.edges) if joined.edges else {}
        graphs = self._many.table if self._many else inputs.graphs
        edges = joined.edges.table if joined.edges else None
        tables = {"graphs": graphs, "nodes": joined.nodes, "edges": edges}
        self._tables = {role: table for role, table in tables.items() if table is not None}
        if self._many is not None:
            self._encoding["graph_column"] = joined.graph_column(joined.nodes)
            for role, table in self._tables.items():
                if name := self._many.id_column if role == "graphs" else joined.graph_column(table):
                    self._roles[role][name] = "graph"
        require(
            options.link_column is None or (joined.edges and not joined.many),
            "link_column needs one graph's table of edges.",
        )
        self._features = TableFeatures(self._tables, options, self._fitted)

    def build(self, default_structure: Structure, edge_features: bool, directed: bool) -> GraphData:
        """Return the data. `default_structure` is for one graph whose nodes have no features."""
        joined, many, features = self._joined, self._many, self._features
        level, labels = self._no_labels() if self._task == "link" else self._labels()
        fields: dict[str, Any] = labels | {"splits": self._splits(level)}
        fields["edge_weight"] = self._weights()
        if self._spec is None:
            self._choose_features(level, labels, edge_features)
        blocks = features.encode()
        self._refuse_totals(labels)
        fields["drift"] = features.compare_with_training(blocks, record=self._fixed is None)
        ids = joined.ids.to_pylist()
        structure = self._structure("nodes" in blocks, "degrees" if many else default_structure)
        columns = [blocks.get("nodes", torch.empty(len(ids), 0, dtype=torch.float32))]
        if many is not None and "graphs" in blocks:
            columns.append(blocks["graphs"][many.owners["nodes"]])
        if joined.edges is not None:
            index = torch.from_numpy(joined.edge_index.astype(np.int64))
            if structure != "none":
                self._notes.append(f"Features from the edges: {structure}")
                from_edges = partial(structure_features, structure, ids=ids)
                if level == "link":  # only after the split, or they would give held-out edges away
                    fields["structure"] = from_edges
                else:
                    columns.append(from_edges(index))
            fields |= {"edge_index": index, "edge_attr": blocks.get("edges")}
            self._finish_edges(fields, len(ids), directed and joined.edges.table.undirected)
        fields["x"] = columns[0] if len(columns) == 1 else torch.cat(columns, dim=1)
        encoding = {KEYS[role]: own for role, own in features.encodings.items()}
        if (missing := self._options.missing_cells) is not None:
            self._encoding["missing"] = missing
        fields["encoding"] = encoding | self._encoding | {"structure": structure}
        fields["notes"] = self._notes + joined.notes
        if many is not None:
            return many.collect(fields, level)
        if joined.edges is None and not joined.id_column:  # pandas's index has no name
            fields["groups"] = group_table(self._tables["nodes"], self._roles["nodes"])
        return NodeGraph(**fields, **self._link_fields, ids=ids, links_only=self._links_only)

    def _read_pairs(self, edges: EdgeTable) -> dict[str, Any]:
        """Keep the rows that are links, and return the fields that a link task takes from them."""
        joined, for_links = self._joined, self._task == "link"
        self._roles["edges"] |= dict(zip(edges.ends, ("from", "to"), strict=True))
        self._encoding["ends"] = edges.ends
        if any(edges.prefixes):
            self._encoding["id_prefixes"] = edges.prefixes
            marked = " and ".join(f"{prefix}1" for prefix in edges.prefixes if prefix)
            note = f"Two kinds of node share ids, so they are told apart as in {marked}"
            joined.notes.append(note)
        if joined.many:
            return {}
        said = PairColumns(edges, self._options, for_links, self._fixed and self._fitted)
        self._roles["edges"] |= said.roles
        self._encoding |= said.encoding
        fields: dict[str, Any] = {}
        if for_links:
            fields["listed"] = said.pairs(joined.edge_index)
            fields["sides"] = joined.sides(edges, said.linked)
        if said.linked is not None:
            joined.notes.append(f"{np.count_nonzero(~said.linked):,} listed pairs are no links")
            edges.keep(np.flatnonzero(said.linked))
            joined.edge_index = joined.edge_index[:, said.linked]
        return fields

    def _finish_edges(self, fields: dict[str, Any], size: int, both_ways: bool) -> None:
        index, x = fields["edge_index"], fields["edge_attr"]
        # A model whose encoding lacks the key was fitted on each pair's first row.
        # Under a split by time, a later row must not add to an earlier one.
        shares = not self._fitted_rows if self._fitted is None else "every_relation" in self._fitted
        if x is not None and shares:
            share_categories(x, self._features.encodings["edges"], index[0] * size + index[1])
            self._encoding["every_relation"] = True
        if both_ways:
            fields["edge_index"] = torch.cat([index, index.flip(0)], dim=1)
            twice = [name for name in ("edge_weight", "edge_attr") if fields[name] is not None]
            fields |= {name: torch.cat([fields[name]] * 2) for name in twice}

    def _holder(self, *names: str) -> str | None:
        """Return the first table in which one of these columns has no other role."""
        for role, table in self._tables.items():
            if set(map(table.find, names)) - {None, *self._roles[role]}:
                return role
        return None

    def _no_labels(self) -> tuple[Level, dict[str, Any]]:
        options, nodes = self._options, self._joined.nodes
        kept = sorted(self._features.fitted.keys() & keys(options.targets))
        require(not kept, f"This model was fitted on {some(kept)}, so it cannot be dropped.")
        require(options.target_kind is None, "target_kind does not apply to link prediction.")
        require(self._many is None, "Link prediction needs a single graph with edges.")
        left_out = list(map(nodes.name, options.targets)) if self._spec is None else []
        self._roles["nodes"] |= dict.fromkeys(left_out, "left out, as the nodes' target")
        return "link", no_labels(len(nodes)) | {"targets": left_out}

    def _labels(self) -> tuple[Level, dict[str, Any]]:
        options, many, fixed = self._options, self._many, self._fixed
        names = fixed["targets"] if fixed else options.targets
        role = self._holder(*names[:1] or targets.USUAL_NAMES)
        if role == "edges" and many is None:
            require(
                fixed or not names,
                f"{some(names)} is a column of the edges. To predict it, leave out --data.task.",
            )
            role = None
        role = role or ("graphs" if "graphs" in self._tables else "nodes")
        table = self._tables[role]
        if not fixed:
            require(
                table.header,
                "Edges alone have no labels. Add a table of ids and labels as --data.nodes, or "
                "predict the missing edges with --data.task link.",
            )
            names = targets.find_targets(table, names, self._roles[role])
        found = list(filter(None, map(table.find, names)))
        self._roles[role] |= dict.fromkeys(found, "target")
        level: Level = "node"
        if many is not None and (self._task != "node" or role != "nodes"):
            try:
                table, level = many.per_graph(role, table, found), "graph"
            except UsageError:  # labels that differ within a graph are its nodes'
                if self._task is not None or role != "nodes":
                    raise
        clash = [] if fixed else sorted(keys(names) & self._features.fitted.keys())
        require(not clash, f"The encoder reads {some(clash)}, so that cannot be the target.")
        kind, missing = options.target_kind, options.missing_cells
        try:
            if not fixed and kind is None and self._copies_ids(role, names[0]):
                raise targets.NamesRows.of(table, names[0])
            names = options.targets if fixed else names
            return level, targets.read_labels(table, names, kind, self._spec, missing)
        except targets.NamesRows as error:
            linked = self._joined.edges is not None and many is None
            links = " Or predict the missing edges with --data.task link." * linked
            raise UsageError(f"{error}{links}") from None

    def _copies_ids(self, role: str, name: str) -> bool:
        """Gephi gives a node without a name its id as its label."""
        table, ids = self._tables[role], self._joined.id_column
        if role != "nodes" or ids is None or len(table) < 5:
            return False
        alike = table.cell(name, 1) == table.cell(ids, 1)
        return alike and pc.all(pc.equal(table.cells(name), table.cells(ids))).as_py()

    def _splits(self, level: Level) -> list[Split]:
        """Find the split, and keep every other column that holds one out of the features."""
        many, fitted = self._many, self._fitted
        given = None if level == "link" else self._options.split_column  # read with the pairs
        named = [*self._options.named, *self._features.fitted]
        holder = None if given is None else self._holder(given)
        splits: list[Split] = []
        self._encoding["split_columns"] = []
        for role, table in self._tables.items():
            own = self._roles[role]
            splittable = level != "link" and (many or role == "nodes") and holder in (None, role)
            if splittable and not splits:
                names = find_split(table, given, [*own, *named], fitted, features=True)
                own |= dict.fromkeys(names, "split")
                self._encoding["split_columns"] += names
                rows = many.per_graph(role, table, names) if many and names else table
                splits = read_splits(rows, names, features=True)
            if fitted is None:
                own |= dict.fromkeys(spare_splits(table, [*own, *named]), "left out, as a split")
        require(
            splits or given is None or fitted is not None,
            f"{given!r} is a column of the edges, so it splits links only. Add --data.task link.",
        )
        return splits

    def _weights(self) -> Tensor | None:
        edges, given = self._joined.edges, self._options.weight_column
        if edges is None:
            require(given is None, "weight_column needs a table of edges.")
            return None
        name = edges.find_weights() if given is None else edges.table.name(given)
        if name is None or key(name) in self._options.named | self._features.fitted:
            return None
        self._roles["edges"][name] = "weight"
        return read_weights(edges.table, name)

    def _choose_features(self, level: Level, labels: dict[str, Any], of_edges: bool) -> None:
        options, choices = self._options, dict[str, FeatureChoice]()
        labelled = "graphs" if level == "graph" else "nodes"
        if (earlier := self._fitted_rows.get("nodes")) is not None:
            labels = labels | {"y": labels["y"][earlier]}
        sampled = [] if level == "link" else leaks.sample_targets(labels)
        for role, table in self._tables.items():
            own = self._roles[role]
            if name := table.find(options.time_column):
                own.setdefault(name, "left out, as the time")
            free = [n for n in table.header if n and n not in own and not options.role_of(n)]
            own |= {n: "left out, as the ids again" for n in free if self._copies_ids(role, n)}
            self._notes += [f"{table.path}: {len(table):,} {role}"] if table.header else []
            for what in dict.fromkeys(own.values()):
                names = some(name or "the first column" for name in own if own[name] == what)
                self._notes.append(f"  {what}: {names}")
            if role != "edges" or of_edges:
                aligned, alone = sampled if role == labelled else [], self._joined.edges is None
                rows = self._fitted_rows.get(role)
                table = table if rows is None else table.take(rows)
                choices[role] = FeatureChoice(table, own, options, aligned, role == "edges", alone)
                self._notes += choices[role].notes()
        self._features.adopt(choices)
        for role, choice in choices.items():
            if role == labelled:
                choice.refuse_copies(sampled)
            elif level == "graph" and self._many is not None:
                choice.refuse_copies(sampled, self._many.first_rows(role))

    def _refuse_totals(self, labels: dict[str, Any]) -> None:
        joined, many, y = self._joined, self._many, labels["y"]

        def is_node(row: int) -> bool:
            classed = labels.get("classes") and y[row] >= 0 and (y == y[row]).sum() > 1
            return bool(classed) or row in joined.edge_index

        if many is not None:
            last, where = many.ids[-1].as_py(), self._tables.get("graphs", joined.nodes)
            require(not totals.TOTALS.fullmatch(last), f"{where.path}: {totals.about_totals(last)}")
            if "graphs" in self._tables:
                totals.refuse_summaries(where, many.owners["nodes"].__contains__)
        elif joined.nodes.header:
            totals.refuse_summaries(self._tables["nodes"], is_node)

    def _structure(self, has_features: bool, usual: Structure) -> Structure:
        edges, asked = self._joined.edges, self._options.structure
        structure = (self._fitted or {}).get("structure") or asked
        structure = structure or ("none" if has_features else usual)
        if asked not in (None, structure):
            raise UsageError(f"structure was {structure} when this model was fitted.")
        left_out = "".join(f"\n{note}" for note in self._notes if note.startswith("  left out"))
        remedy = "\nTo use such a column, name it in --data.numeric or --data.categorical."
        require(
            has_features or (structure != "none" and edges is not None),
            f"{self._joined.nodes.path} has no column of numbers, categories or text to learn from."
            + (left_out and left_out + remedy),
        )
        require(structure == "none" or edges, f"structure {structure} needs --data.edges.")
        return structure
