"""What a run folder holds, for a report or a `Run`. A file that is missing leaves its part out."""

import json
import logging
import struct
from base64 import b64encode
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from zoo.records.folder import RunFolder
from zoo.records.ranking import Ranking

log = logging.getLogger(__name__)


class StoredRun:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)

    @cached_property
    def result(self) -> dict[str, Any]:
        return _read(self.folder.result, _mapping) or {}

    @cached_property
    def errors(self) -> dict[str, Any]:
        return _read(self.folder.test_errors, _mapping) or {}

    @cached_property
    def training(self) -> RunFolder:
        """Where the weights were trained: a search's result comes from its best trial."""
        trial = self.result.get("trial")
        return self.folder if trial is None else RunFolder(self.folder.path / f"trial{trial}")

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read(self.training.config, _mapping) or {}

    @cached_property
    def history(self) -> pd.DataFrame:
        table = _read(self.training.metrics, _history)
        return pd.DataFrame({"epoch": []}, dtype=int) if table is None else table

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """Each column's finite values, as [N, 2] beside their epochs."""
        names, table = list(self.history), self.history.to_numpy()
        curves = {name: table[:, [names.index("epoch"), n]] for n, name in enumerate(names)}
        return {name: kept for name, c in curves.items() if len(kept := c[np.isfinite(c[:, 1])])}

    def pictures(self) -> list[tuple[str, int, int, str]]:
        """Return each diagnostic figure's name, width, height and Base64."""
        paths = sorted((self.training.path / "figures").glob("*.png"))
        return [picture for path in paths if (picture := _read(path, _picture))]

    def data_name(self) -> str:
        """The benchmark's or the main file's name, or else the source's."""
        data = self.config.get("data") or {}
        given = data.get("init_args") or {}
        keys = ("name", "path", "nodes", "edges", "target")
        name = next((given[key] for key in keys if isinstance(given.get(key), str)), "")
        name = Path(name).name if Path(name).is_absolute() else name
        name = name or data.get("class_path", "").rpartition(".")[2]
        return f"the links of {name}" if given.get("task") == "link" else name

    def settings(self) -> dict[str, Any]:
        """The model's options. The rest of a config, such as a logger's, may be private."""
        given = (self.config.get("model") or {}).get("init_args") or {}
        return {name: value for name, value in given.items() if value is not None}


def finished_runs(ranking: Ranking) -> dict[str, StoredRun]:
    """Return the runs that did not fail, by their folders."""
    return {r.folder: StoredRun(ranking.folder / r.folder) for r in ranking.runs if not r.error}


def _read(path: Path, parse: Callable[[Path], Any]) -> Any:
    try:
        return parse(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        log.warning("%s is left out, as it cannot be read: %s", path, error)
        return None


def _mapping(path: Path) -> dict[str, Any]:
    parse = json.loads if path.suffix == ".json" else yaml.safe_load
    return dict(parse(path.read_bytes()) or {})


def _history(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=float).astype({"epoch": int})


def _picture(path: Path) -> tuple[str, int, int, str]:
    content = path.read_bytes()
    if not (content.startswith(b"\x89PNG") and content.endswith(b"IEND\xaeB`\x82")):
        raise ValueError("it is not a whole PNG file")
    width, height = struct.unpack(">II", content[16:24])
    return path.stem, width, height, b64encode(content).decode("ascii")
