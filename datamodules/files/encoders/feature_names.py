"""Name the columns of `x` and of `edge_attr` in the user's own terms."""

from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.chemistry.codes import ATOM_CATEGORIES, BOND_CATEGORIES
from datamodules.edges import DEGREES
from datamodules.files.encoders import structure
from datamodules.spec import Spec

_ATOMS = (
    *("atomic number", "chirality", "neighbours", "charge", "hydrogens", "radicals"),
    *("hybridisation", "aromatic", "in a ring"),
)
_BONDS = ("bond", "bond stereo", "conjugated")
_VALUES: dict[str, Sequence[object]] = {
    "atomic number": range(1, 119),
    "chirality": ("none", "R or CW", "S or CCW"),
    "neighbours": range(11),
    "charge": range(-5, 6),
    "hydrogens": range(9),
    "radicals": range(5),
    "hybridisation": ("sp", "sp2", "sp3", "sp3d", "sp3d2"),
    "bond": ("single", "double", "triple", "aromatic"),
    "bond stereo": ("none", "Z", "E", "cis", "trans"),
}


def feature_names(spec: Spec) -> list[str]:
    """Return a name for each column of `x`, such as `income` or `city = rome`, or else `x[3]`."""
    encoding = spec["encoding"]
    names = [*_of_columns([*encoding.get("columns", ()), *encoding.get("graph_columns", ())])]
    made = structure.width_in(encoding)
    names += [f"degree = {j}" if j < DEGREES else f"position {j - DEGREES}" for j in range(made)]
    names = names or _of_fields(spec["node_categories"], ATOM_CATEGORIES, _ATOMS, "x")
    width = spec["num_features"]
    return names if len(names) == width else [f"x[{j}]" for j in range(width)]


def edge_feature_names(spec: Spec) -> list[str]:
    """The same for `edge_attr`."""
    names = [*_of_columns(spec["encoding"].get("edge_columns", ()))]
    names = names or _of_fields(spec["edge_categories"], BOND_CATEGORIES, _BONDS, "edge_attr")
    width = spec["num_edge_features"]
    return names if len(names) == width else [f"edge_attr[{j}]" for j in range(width)]


def graph_feature_names(spec: Spec) -> list[str]:
    """The same for `graph_attr`."""
    names = [*_of_columns(spec["encoding"].get("extra_columns", ()))]
    width = spec.get("num_graph_features", 0)
    return names if len(names) == width else [f"graph_attr[{j}]" for j in range(width)]


def _of_columns(encodings: Sequence[dict[str, Any]]) -> Iterator[str]:
    for encoding in encodings:
        name = encoding["name"]
        if "fill" in encoding:
            yield name
        elif "categories" in encoding:  # a rare one stands as its digest
            yield from (f"{name} = {category}" for category in encoding["categories"])
        elif "words" in encoding:
            yield from (f"{name} has {word}" for word in encoding["words"])
        else:
            yield from (f"{name}[{j}]" for j in range(encoding["width"]))


def _of_fields(
    sizes: Sequence[int], of_molecules: Sequence[int], fields: Sequence[str], tensor: str
) -> list[str]:
    if tuple(sizes) != of_molecules:
        return [f"{tensor}[{j}] = {code}" for j, size in enumerate(sizes) for code in range(size)]
    values = [[*_VALUES[f], "other"] if f in _VALUES else ["no", "yes"] for f in fields]
    return [
        f"{field} = {own[min(code, len(own) - 1)]}"
        for field, own, size in zip(fields, values, sizes, strict=True)
        for code in range(size)
    ]
