"""Read an edge table as events, beside the tables of its nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from pandas.util import hash_array
from torch import Tensor

from datamodules.cache import fingerprint
from datamodules.errors import require, some
from datamodules.events import EventTable, TimeCut
from datamodules.files.columns import targets, times
from datamodules.files.columns.id_column import find_ids
from datamodules.files.columns.split_columns import spare_splits
from datamodules.files.edges import bipartite, spellings
from datamodules.files.edges.edge_table import read_weights
from datamodules.files.edges.end_names import thing_comes_first
from datamodules.files.edges.listed_pairs import PairColumns
from datamodules.files.encoders.feature_choice import FeatureChoice, refuse_faults
from datamodules.files.graphs.features import TableFeatures
from datamodules.files.graphs.input_tables import InputTables
from datamodules.files.graphs.joining import GRAPH_IDS, JoinedTables
from datamodules.files.options import GraphOptions
from datamodules.files.tables import Table, matching
from datamodules.files.tables.table import key, keys, text_cells
from datamodules.graph import no_labels
from datamodules.spec import Spec

SIDES = ("source_nodes", "target_nodes")
_KEYS = {"nodes": "node_columns", SIDES[0]: "source_columns", SIDES[1]: "target_columns"}
_EDGE_KEYS = {"edges": "edge_columns"}


def names_edge_column(tables: InputTables, options: GraphOptions) -> bool:
    """Whether the target is a column of one graph's edges."""
    if tables.edges is None or tables.graphs or options.graph_column or not options.targets:
        return False
    name, edges = options.targets[0], tables.edges
    if tables.nodes is not None and tables.nodes.find(name):
        return False
    top = edges.row(0) if edges.header_line is None and len(edges) else []
    header = keys([*edges.header, *top])
    of_many = not header.isdisjoint(GRAPH_IDS) and (
        tables.nodes is None or tables.nodes.find(*GRAPH_IDS)
    )
    return key(name) in header and not of_many


class EventReader:
    """Reads the tables once. With a `spec`, it follows that model's encoding."""

    def __init__(
        self,
        inputs: InputTables,
        sides: dict[str, Table],
        options: GraphOptions,
        spec: Spec | None,
        by_time: bool,
    ) -> None:
        self._options, self._spec, self._by_time = options, spec, by_time
        self._fitted = fitted = None if spec is None else spec["encoding"]
        fixed = targets.fixing_target(spec)
        self._has_values = names_edge_column(inputs, options)
        self._has_values = fixed["encoding"]["events"]["values"] if fixed else self._has_values
        two_kinds = fitted["events"]["two_kinds"] if fitted else bool(sides) or options.bipartite
        # Joining adds prefixes only where ids clash, and later rows must not decide on them.
        before = spec and spec | {"encoding": spec["encoding"] | {"id_prefixes": ["", ""]}}
        joining = replace(options, bipartite=two_kinds)
        joined = JoinedTables(inputs, joining, before, "link")
        settled = fitted or options.source_column or options.target_column
        if joined.edges and not settled and thing_comes_first(*(ends := joined.edges.ends)):
            # Films are suggested to users, in any order of the columns.
            joining = replace(joining, source_column=ends[1], target_column=ends[0])
            joined = JoinedTables(inputs, joining, before, "link")
        self._joined = joined
        require(
            joined.edges and not joined.many, "Link prediction needs a single graph with edges."
        )
        assert joined.edges is not None
        self._edges, self._table = joined.edges, joined.edges.table
        self._roles = dict(zip(self._edges.ends, ("from", "to"), strict=True))
        self._encoding: dict[str, Any] = {"id_column": joined.id_column, "ends": self._edges.ends}
        self._side_tables, self._notes = sides, list[str]()

    def read(self, directed: bool) -> EventTable:
        joined, options = self._joined, self._options
        values, moments = self._values(), self._times()
        said = PairColumns(self._edges, options, True, self._fitted, [*self._roles])
        self._roles |= said.roles
        self._weight_column = self._find_weights()
        sides = joined.sides(self._edges, said.linked)
        sides = sides if sides is not None and sides.any() else None
        require(
            sides is not None or not (options.bipartite or self._side_tables),
            f"{self._table.path}: some nodes stand at both ends, though they are two kinds. Give "
            "each kind's table as --data.source_nodes or --data.target_nodes.",
        )
        nodes, drift = self._nodes(sides)
        two_kinds = sides is not None
        cut: TimeCut = options.time_cut or ("source" if two_kinds and not values else "global")
        require(
            cut == "global" or two_kinds or directed,
            "time_cut source needs links that have a source: give --data.directed true.",
        )
        usual = "none" if nodes["x"].size(1) and not two_kinds else "positions"
        structure = (self._fitted or {}).get("structure") or options.structure or usual
        require(options.structure in (None, structure), f"structure was {structure} in the fit.")
        require(structure != "none" or nodes["x"].size(1), "structure none needs nodes' features.")
        about = {"two_kinds": two_kinds, "values": values is not None, "timed": moments is not None}
        self._encoding |= said.encoding | {"events": about, "structure": structure}
        if options.missing_cells is not None:
            self._encoding["missing"] = options.missing_cells
        self._notes.append(f"{self._table.path}: {len(self._table):,} edges")
        self._notes += [f"  {role}: {name}" for name, role in self._roles.items()]
        rows = joined.edge_index.T.astype(np.int64)
        linked = np.ones(len(rows), bool) if said.linked is None else said.linked
        edges = self._weights(np.flatnonzero(linked))
        return EventTable(
            **nodes,
            **no_labels(len(nodes["x"])),
            edge_index=torch.from_numpy(rows[linked].T.copy()),
            edge_weight=edges,
            links_only=True,
            encoding=self._encoding,
            drift=drift,
            notes=self._notes,
            rows=rows,
            linked=linked,
            times=moments,
            time_cut=cut,
            parts=None if said.part is None else said.part.clip(min=0),
            values=values,
            edges_of=self._edges_of,
            digest=self._digest(rows),
        )

    def _values(self) -> dict[str, Any] | None:
        options, table = self._options, self._table
        if not self._has_values:
            require(options.target_kind is None, "target_kind needs an edge column as the target.")
            return None
        ends = [name for name in options.targets if table.find(name) in self._edges.ends]
        require(not ends, f"{some(ends)} is an end of the edges. Leave out --data.target.")
        labels = options.read_labels(table, self._spec)
        self._roles |= dict.fromkeys(filter(None, map(table.find, labels["targets"])), "target")
        return labels

    def _times(self) -> np.ndarray | None:
        options, table, fitted = self._options, self._table, self._fitted or {}
        given = options.time_column or fitted.get("time_column")
        if not (self._by_time or fitted.get("time_column")):
            self._roles |= {table.name(given): "left out, as the time"} if given else {}
            return None
        name = times.find_times(table, given, {*self._roles, *map(table.find, options.named)})
        require(name, times.no_times(table, given))
        assert name is not None
        self._roles[name], self._encoding["time_column"] = "time", name
        moments = times.read_times(table, name, options.day_first)
        if (blank := np.isnan(moments)).any():
            raise table.error(int(blank.argmax()), f"the time in column {name!r} is missing.")
        return moments

    def _find_weights(self) -> str | None:
        given, fitted = self._options.weight_column, self._fitted or {}
        name = self._edges.find_weights() if given is None else self._table.name(given)
        read = {key(column["name"]) for column in fitted.get("edge_columns", ())}
        if name is None or name in self._roles or key(name) in {*self._options.named, *read}:
            return None
        self._roles[name] = "weight"
        return name

    def _weights(self, rows: np.ndarray) -> Tensor | None:
        name = self._weight_column
        return None if name is None else read_weights(self._table.take(rows), name)

    def _nodes(self, sides: Tensor | None) -> tuple[dict[str, Any], list[str]]:
        """Return the nodes' fields, and how their columns have drifted."""
        joined, edges = self._joined, self._edges
        names, size = joined.ids.to_pylist(), len(joined.ids)
        for prefix, end in zip(edges.prefixes, joined.edge_index, strict=True):
            for node in np.unique(end).tolist() if prefix else ():
                names[node] = names[node].removeprefix(prefix)
        tables, taken, places = {}, dict[str, list[str]](), {}
        if joined.nodes.header:
            places["nodes"] = np.flatnonzero(np.asarray(joined.nodes.lines) != 0)
            tables["nodes"] = joined.nodes.take(places["nodes"])
            left_out = [] if self._has_values or self._fitted else self._options.targets
            taken["nodes"] = [joined.id_column or "", *map(joined.nodes.name, left_out)]
        side = np.zeros(size, np.int8) if sides is None else sides.numpy()
        for role, table in self._side_tables.items():
            tables[role], column = self._side_table(role, table)
            ids, sign = tables[role].cells(column), 1 - 2 * SIDES.index(role)
            own = np.flatnonzero(side == sign)
            found = matching.positions(ids, text_cells([names[node] for node in own]))
            new = found < 0
            places[role] = np.where(new, len(names) + new.cumsum() - 1, own[found])
            names += ids.filter(new).to_pylist()
            side, taken[role] = np.append(side, np.full(new.sum(), sign, np.int8)), [column]
            if lacking := len(own) - int((~new).sum()):
                self._notes.append(f"{lacking:,} ids are not in {table.path}, and have no features")
        blocks, drift = self._features(tables, taken)
        x, in_table = [torch.empty(len(names), 0)], np.zeros(len(names), bool)
        for role, rows in places.items():
            in_table[rows] = True
            if (block := blocks.get(role)) is not None:
                x.append(block.new_zeros(len(names), block.size(1)))
                x[-1][rows] = block
        fields = {"x": torch.cat(x, 1), "names": names, "ids": names, "in_table": in_table}
        if sides is not None:
            prefixes = (self._fitted or {}).get("id_prefixes") or bipartite.prefixes(edges)
            marks = ["", *prefixes]
            fields["ids"] = [marks[s] + name for s, name in zip(side.tolist(), names, strict=True)]
            fields["sides"], self._encoding["id_prefixes"] = torch.from_numpy(side), prefixes
        return fields, drift

    def _side_table(self, role: str, table: Table) -> tuple[Table, str]:
        """Return one kind's table without repeats, and its column of ids."""
        end = self._edges.ends[SIDES.index(role)]
        used = pc.unique(self._table.cells(end))
        table.require_rows()
        name = find_ids(table, None, [end, "id"], [], used[:5000])
        require(name is not None, f"{table.path} needs a column of ids, named {end} or id.")
        assert name is not None
        table.require_filled(name, "id")
        spellings.require_exact(table, name)
        unknown = used.filter(matching.positions(used, table.cells(name)) < 0)
        hint = spellings.respelled(unknown, table.cells(name)) if len(unknown) else ""
        require(
            len(unknown) < len(used) and not hint,
            f"{table.path}: column {name!r} does not hold the ids of {end!r}, such as "
            f"{some(map(repr, unknown[:3].to_pylist()))}.{hint}",
        )
        return matching.merge_repeats(table, table.cells(name), name), name

    def _features(
        self, tables: dict[str, Table], taken: dict[str, list[str]]
    ) -> tuple[dict[str, Tensor], list[str]]:
        options = self._options
        features = TableFeatures(tables | {"edges": self._table}, options, self._fitted, _KEYS)
        if self._fitted is None:
            choices = {}
            for role, table in tables.items():
                others = [*taken[role], *spare_splits(table, [*taken[role], *options.named])]
                choices[role] = FeatureChoice(table, others, options, [], False, False)
                self._notes += [f"{table.path}: {len(table):,} nodes", *choices[role].notes()]
            features.adopt(choices)
        blocks = features.encode()
        drift = features.compare_with_training(blocks, targets.fixing_target(self._spec) is None)
        self._encoding |= {_KEYS[role]: own for role, own in features.encodings.items()}
        self._encoding["columns"] = [
            column for own in features.encodings.values() for column in own
        ]
        return blocks, drift

    def _edges_of(self, rows: np.ndarray) -> dict[str, Any]:
        table, notes, encoding = self._table.take(rows), list[str](), self._fitted
        if encoding is None:
            choice = FeatureChoice(table, self._roles, self._options, [], True, False)
            refuse_faults([choice], self._options)
            notes, encoding = choice.notes(), {"edge_columns": choice.encodings}
        features = TableFeatures({"edges": table}, GraphOptions(), encoding, _EDGE_KEYS)
        return {
            "edge_weight": self._weights(rows),
            "edge_attr": features.encode().get("edges"),
            "encoding": {"edge_columns": features.encodings["edges"]},
            "notes": notes,
        }

    def _digest(self, rows: np.ndarray) -> str:
        sums = []
        for name in self._table.others(self._edges.ends):
            cells = self._table.cells(name)
            distinct = pc.unique(cells)
            hashes = hash_array(distinct.to_numpy(zero_copy_only=False), categorize=False)
            sums.append(hashes.view(np.int64)[pc.index_in(cells, distinct).to_numpy()])
        return fingerprint(*map(torch.from_numpy, (rows.copy(), *sums)))
