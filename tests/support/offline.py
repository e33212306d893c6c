"""Read W&B's offline runs, for which it ships protobufs but no reader."""

import json
import struct
from pathlib import Path

WANDB = "--config configs/wandb.yaml"


def _records(path):
    """The file is a LevelDB log of 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    raw, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(raw):
        if (left := -at % 32768) < 7:
            at += left
        _, length, part = struct.unpack_from("<IHB", raw, at)
        pending += raw[at + 7 : at + 7 + length]
        at += 7 + length
        if part in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pending)
            pending = b""


def _as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class OfflineRun:
    def __init__(self, path):
        self.files, self.exit_code = path.parent / "files", None
        self.config, self.summary, self.axes, self.history, self.artifacts = {}, {}, {}, [], []
        for record in _records(path):
            match record.WhichOneof("record_type"):
                case "run":
                    self.header = record.run
                    self.config |= _as_dict(record.run.config.update)
                case "config":
                    self.config |= _as_dict(record.config.update)
                case "summary":
                    self.summary |= _as_dict(record.summary.update)
                case "history":
                    self.history.append(_as_dict(record.history.item))
                case "metric":
                    metric = record.metric
                    self.axes[metric.name or metric.glob_name] = metric.step_metric
                case "artifact":
                    self.artifacts.append(record.artifact)
                case "exit":
                    self.exit_code = record.exit.exit_code
        self.latest = {key: value for row in self.history for key, value in row.items()}

    def curve(self, key):
        return [(row["epoch"], row[key]) for row in self.history if key in row]

    def table(self, key):
        table = json.loads((self.files / self.latest[f"{key}.path"]).read_text())
        return [table["columns"], *table["data"]]


def offline_runs(folder):
    """Return the runs under `folder` by name."""
    runs = [OfflineRun(path) for path in Path(folder).rglob("offline-run-*/*.wandb")]
    named = {run.header.display_name: run for run in runs}
    assert len(named) == len(runs)
    return named
