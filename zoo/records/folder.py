"""The run folder: its name, its claim, and its small files."""

import json
import secrets
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from datamodules import GraphDataModule
from datamodules.atomic import atomic_path
from datamodules.errors import require
from datamodules.events import EventGraph
from datamodules.graph import LinkGraph
from zoo.core.migrations import FORMAT
from zoo.records.tables import write_csv

_INPUTS = "stored_data"


@dataclass(frozen=True)
class _Entry:
    name: str

    def __get__(self, folder: "RunFolder", owner: object = None) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    """The places of one run's files."""

    path: Path

    config = _Entry("config.yaml")
    best = _Entry("best.ckpt")
    last = _Entry("last.ckpt")
    metrics = _Entry("metrics.csv")
    split = _Entry("split.csv")
    result = _Entry("result.json")
    test_errors = _Entry("test_errors.json")
    report = _Entry("report.html")
    inputs = _Entry(_INPUTS)
    """The folder for data that was given in memory."""
    marker = _Entry(".starting")
    """It exists from a fit's claim until its first `last.ckpt`."""

    @classmethod
    def new_under(cls, root: Path, label: str) -> "RunFolder":
        return cls(root / f"{datetime.now():%Y%m%d-%H%M%S}-{label}-{secrets.token_hex(2)}")

    def files(self) -> list[Path]:
        of_training = [self.config, self.best, self.last, self.metrics, self.split]
        return [*of_training, self.result, self.test_errors, self.report]

    def holds_a_fit(self) -> bool:
        return self.metrics.is_file() and self.split.is_file()

    def unstarted(self) -> bool:
        """Whether a fit has claimed it, and has no more than its first epoch to lose."""
        return self.marker.exists() and not (self.last.exists() or self.result.exists())

    def can_start_again(self) -> bool:
        return self.unstarted() and self.config.is_file() and self.config.stat().st_size > 0

    def can_go_on(self) -> bool:
        return self.last.exists() or self.can_start_again()

    def clear(self) -> None:
        for path in (*self.files(), self.marker):
            path.unlink(missing_ok=True)

    def require_free(self) -> None:
        resume = f", or resume with --ckpt_path {self.last}" if self.can_go_on() else ""
        load = " In Python, zoo.load opens it." if self.best.exists() else ""
        require(
            not any(path.exists() for path in self.files()),
            f"{self.path} already holds a run's files. Choose another --run_dir{resume}.{load}",
        )

    def claim(self) -> None:
        """Make the folder this run's own. Of two runs that try at once, one fails."""
        self.require_free()
        self.path.mkdir(parents=True, exist_ok=True)
        self.config.touch(exist_ok=False)

    def store_inputs(self, data: GraphDataModule, config: dict[str, Any]) -> None:
        """Keep the data that is in memory or in another run's folder. Point `config` to it."""
        options = config["data"]["init_args"]
        options |= data.store_inputs(self.inputs)
        options |= {name: self._own(value, name) for name, value in options.items()}

    def _own(self, value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [self._own(item, f"{name}{number}") for number, item in enumerate(value)]
        if not isinstance(value, str) or (source := Path(value)).parent.name != _INPUTS:
            return value
        if self.path.resolve().is_relative_to(source.parent.parent.resolve()):  # or its study's
            return value
        copy(source, target := self.inputs.absolute() / (name + source.suffix))
        return str(target)

    def write_config(self, config: dict[str, Any]) -> None:
        stamped = {"format": FORMAT, **config}
        _write(self.config, yaml.safe_dump(stamped, sort_keys=False, allow_unicode=True))

    def write_result(self, result: dict[str, Any]) -> None:
        strict = json.loads(json.dumps(result), parse_constant=lambda _: None)  # JSON has no NaN
        _write(self.result, json.dumps(strict, indent=2) + "\n")

    def write_test_errors(self, errors: dict[str, Any]) -> None:
        text = json.dumps(errors, separators=(",", ":"), allow_nan=False)
        _write(self.test_errors, text + "\n")

    def write_split(self, data: GraphDataModule) -> None:
        parts = {row: name for name, rows in data.split._asdict().items() for row in rows.tolist()}
        if isinstance(graph := data.graph, EventGraph):
            own = graph.ends[graph.is_link]
            ends = ([graph.names[node] for node in side] for side in own.T.tolist())
            links = zip(*ends, (parts.get(row, "") for row in range(len(own))), strict=True)
            return write_csv(self.split, ["source", "target", "split"], links)
        if isinstance(graph, LinkGraph):
            ends = ([graph.ids[node] for node in side] for side in graph.pairs.T.tolist())
            listed = zip(*ends, map(parts.get, range(len(parts))), graph.y.tolist(), strict=True)
            return write_csv(self.split, ["source", "target", "split", "label"], listed)
        rows = ((node, parts.get(row, "")) for row, node in enumerate(data.graph.ids))
        write_csv(self.split, ["id", "split"], rows)


def copy(source: Path, target: Path) -> None:
    """Copy a file, or the files of a folder, if it exists."""
    if source.is_dir():
        for file in source.iterdir():
            copy(file, target / file.name)
    elif source.exists():
        with atomic_path(target) as scratch:
            shutil.copyfile(source, scratch)


def _write(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def with_moved_inputs(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a config that lies in `folder`, pointing to the data that was moved along with it."""

    def found(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(found, value))
        if not isinstance(value, str) or (stored := Path(value)).parent.name != _INPUTS:
            return value
        # A study holds the data of all its runs.
        places = [folder.absolute(), *([] if stored.exists() else folder.absolute().parents)]
        copies = (place / _INPUTS / stored.name for place in places)
        return next((str(copy) for copy in copies if copy.exists()), value)

    data = config.get("data")
    if not (isinstance(data, dict) and isinstance(options := data.get("init_args"), dict)):
        return config
    return config | {"data": data | {"init_args": {k: found(v) for k, v in options.items()}}}
