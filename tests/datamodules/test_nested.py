"""The graphs of `DomainShift` and `FewShot`, as folders and as DataFrames."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from datamodules import DomainShift, FewShot, UsageError
from tests.support.helpers import write_folder
from tests.support.tables import assert_same_data


def frames(name, size, **options):
    write_folder(name, size, **options)
    read = {"float_precision": "round_trip"}
    return {role: pd.read_csv(f"{name}/{role}.csv", **read) for role in ("nodes", "edges")}


def test_domains_in_memory_equal_their_folders_and_are_stored():
    source, target = frames("a", 30), frames("b", 45)
    data = DomainShift(source, target)
    source["nodes"]["f000"] = 0.0
    stored = data.store_inputs(Path("kept"))
    assert stored == {role: str(Path("kept", role).absolute()) for role in ("source", "target")}
    for each in (data, data.replace(), data.replace(**stored)):
        assert_same_data(each, DomainShift("a", "b"))


def test_sources_in_memory_equal_their_folders_and_are_stored():
    first, _, target = frames("a", 30, labelled=False), frames("b", 36), frames("c", 45)
    data, folders = FewShot([first, "b"], target), FewShot(["a", "b"], "c")
    first["nodes"]["f000"] = 0.0
    stored = data.store_inputs(Path("kept"))
    assert stored["sources"] == [str(Path(name).absolute()) for name in ("kept/source1", "b")]
    for each in (data, data.replace(), data.replace(**stored)):
        assert_same_data(each, folders)
        assert each.record_fit(None) == folders.record_fit(None)
        for ours, theirs in zip(each.val_dataloader(), folders.val_dataloader(), strict=True):
            assert torch.equal(ours.x, theirs.x)


def test_folders_are_inputs_and_benchmarks_are_not():
    write_folder("a", 30)
    data = FewShot(["cora", "a", "gone"], "Texas")
    assert data.input_paths() == [Path("a").absolute()]
    assert data.portable_arguments() == {"sources": ["cora", str(Path("a").absolute()), "gone"]}


def test_a_target_in_memory_may_not_be_a_source():
    graph = frames("a", 30)
    with pytest.raises(UsageError, match="or has its features"):
        FewShot([graph], graph).source_fingerprints()


def test_a_dict_needs_both_tables():
    with pytest.raises(UsageError, match="the source needs two DataFrames"):
        DomainShift({"nodes": frames("a", 30)["nodes"]}, "a")
