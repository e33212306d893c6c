"""Molecules in the files that chemists have: SD files, lists, and tables with repeats."""

import gzip
import shutil
from pathlib import Path

import pytest
import torch
from rdkit import Chem

from datamodules import Benchmark, Molecules, UsageError
from datamodules.benchmarks import raw_files
from tests.support.helpers import read_rows, write_rows
from tests.support.molecules import COMMON

ALANINE = "N[C@@H](C)C(=O)O"


def fitted(**options):
    write_rows("m.csv", [["smiles", "y"], *([s, i + 0.5] for i, s in enumerate(COMMON))])
    return Molecules("m.csv", **options).spec


def under(spec, path, **options):
    data = Molecules(path, **options)
    data.use_spec(spec)
    return data.graph


def records(strings, version=Chem.MolToMolBlock, **properties):
    text = ""
    for row, string in enumerate(strings):
        molecule = Chem.MolFromSmiles(string, sanitize="(C)(C)(C)(C)" not in string)
        molecule.SetProp("_Name", f"cpd{row}")
        fields = (f">  <{name}>\n{cells[row]}\n\n" for name, cells in properties.items())
        text += f"{version(molecule)}{''.join(fields)}$$$$\n"
    return text


@pytest.mark.parametrize("name", ["id", "Molecule ChEMBL ID", "Name", "PUBCHEM_CID"])
def test_repeated_and_blank_ids_stay_as_typed(name):
    ids = ["007", "007", "", *(f"c{i}" for i in range(3, len(COMMON)))]
    rows = [[s, "plate1", ids[i], i + 0.5] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "plate id", name, "y"], *rows])
    assert Molecules("m.csv").graph.ids == ids


def test_repeated_ids_come_back_from_a_run(cli):
    ids = [f"c{i // 2}" for i in range(len(COMMON))]
    write_rows(
        "m.csv", [["id", "smiles", "y"], *zip(ids, COMMON, torch.rand(48).tolist(), strict=True)]
    )
    line = "fit --model GIN --data Molecules --data.path m.csv --trainer.max_epochs 1"
    cli(line, "--run_dir=run", "--diagnostics=0")
    cli("predict --ckpt_path run/best.ckpt --output out.csv")
    assert [row["id"] for row in read_rows("out.csv")] == ids
    again = Molecules("m.csv", split="run/split.csv").split
    assert all(map(torch.equal, again, Molecules("m.csv").split))


@pytest.mark.parametrize("version", [Chem.MolToMolBlock, Chem.MolToV3KMolBlock])
@pytest.mark.parametrize("name", ["m.sdf", "M.SDF.gz"])
def test_an_sd_file_gives_what_its_smiles_give(name, version):
    strings = [ALANINE, "C(C)(C)(C)(C)C", "C/C=C/Cl", "c1ccccc1O"]
    text = records(strings, version, y=[0.5, 1.5, "", 3.5], SMILES="CCCC")
    data = text.replace("cpd0", "").replace("\n", "\r\n").encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    write_rows("m.csv", [["smiles", "y"], *([s, i + 0.5] for i, s in enumerate(strings))])
    graph, plain = Molecules(name).graph, Molecules("m.csv").graph
    assert graph.ids == ["", "cpd1", "cpd2", "cpd3"] and graph.keys == plain.keys
    assert graph.ptr.diff().tolist() == [6, 0, 4, 7]
    assert graph.y[:, 0].nan_to_num(-1).tolist() == [0.5, -1, -1, 3.5]


def test_an_sd_file_with_its_own_ids_split_and_encoding():
    text = records(COMMON[:4], ID="éabc", y=[0.5, 1, 2, 3], Set=["train", "val", "test", "train"])
    Path("m.sdf").write_text(text, "cp1252")
    with pytest.raises(UsageError, match=r"--data\.text_encoding"):
        _ = Molecules("m.sdf").graph
    data = Molecules("m.sdf", text_encoding="cp1252")
    assert data.graph.ids == list("éabc")
    assert [part.tolist() for part in data.split] == [[0, 3], [1], [2]]
    Path("m.sdf").write_text("smiles,y\nCCO,1\n")
    with pytest.raises(UsageError, match="cannot be read as an SD file"):
        _ = Molecules("m.sdf").graph


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("a.smi", "CCO cpd0\nC1 cpd1\n\nCN 007\n", ["cpd0", "cpd1", "007"]),
        (
            "a.SMI",
            "# deck 2\nCCO\tethyl alcohol\t3\r\nC1\tb\t4\r\nCN\n",
            ["ethyl alcohol", "b", ""],
        ),
        ("a.smi", "CCO 1,2-x\nC1 b c\nCN |$;$| smiles3\n", ["1,2-x", "b c", "smiles3"]),
        ("a.smi", "SMILES Name\nCCO a\nC1 b\nCN c\n", ["a", "b", "c"]),
        ("a.smi", "smiles zinc_id\nCCO a 1\nC1 b\nCN c\n", ["a 1", "b", "c"]),
        ("a.txt", "CCO\nC1\nCN\n", ["0", "1", "2"]),
        ("a.txt", "id\tsmiles\na\tCCO\nb\tC1\nc\tCN\n", ["a", "b", "c"]),
    ],
)
def test_a_list_of_smiles_keeps_every_line_and_its_name(name, text, ids):
    Path(name).write_bytes(text.encode())
    graph = under(fitted(), name)
    assert (graph.ids, graph.ptr.diff().tolist()) == (ids, [3, 0, 2])


@pytest.mark.parametrize("options", [{}, {"split_column": "model"}])
def test_a_split_column_under_any_name(options):
    parts = ["Train", "Train", "Valid", "Test"]
    rows = [[s, i + 0.5, parts[i % 4]] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "y", "Model"], *rows])
    split = Molecules("m.csv", **options).split
    assert [(part % 4).unique().tolist() for part in split] == [[0, 1], [2], [3]]


@pytest.mark.parametrize("split", [None, "fold:1/4", "20/10", "scaffold:50/25/25", "0"])
def test_the_spellings_of_a_molecule_stay_in_one_part(split):
    def respelled(text):
        molecule = Chem.MolFromSmiles(text)
        molecule.GetAtomWithIdx(0).SetAtomMapNum(7)
        return Chem.MolToSmiles(molecule, rootedAtAtom=2, kekuleSmiles=True)

    strings, parts = [*COMMON, *map(respelled, COMMON)], ["train", "val", "test", "test", "test"]
    rows = [[s, i + 0.5, parts[i % 5] * (split == "0")] for i, s in enumerate(strings)]
    write_rows("m.csv", [["smiles", "y", "part"], *rows])
    molecules = [set((part % 48).tolist()) for part in Molecules("m.csv", split=split).split]
    assert all(molecules) and sum(map(len, molecules)) == 48


def test_mirror_images_are_not_duplicates():
    strings = [ALANINE, "C[C@@H](N)C(=O)O", "C1", "C1", "C[C@H](N)C(=O)O"]
    write_rows("m.csv", [["smiles", "y"], *([s, i + 0.5] for i, s in enumerate(strings))])
    assert Molecules("m.csv").graph.groups.tolist() == [0, 1, 2, 3, 0]


def test_scaffolds_ignore_chirality_and_the_order_of_fragments():
    forms = ["c1ccccc1[C@H]1CCCN1", "c1ccccc1[C@@H]1CCCN1", "C1CC1.C1CO1", "C1CO1.C1CC1"]
    write_rows("m.csv", [["smiles", "p_np"], *([s, i % 2] for i, s in enumerate(forms))])
    assert Molecules("m.csv", "p_np").graph.scaffolds().tolist() == [0, 0, 1, 1]
    (folder := raw_files.data_dir() / "MoleculeNet/bbbp/raw").mkdir(parents=True)
    shutil.copy("m.csv", folder)
    data = Benchmark("BBBP", split="100/0/0")
    assert data.graph.scaffolds().tolist() == [0, 0, 1, 1]
    data.use_spec(data.spec | {"encoding": {"scaling": "none"}})  # as the first release stored it
    assert data.graph.scaffolds().tolist() == [0, 1, 2, 2]


def test_a_column_that_is_mostly_not_smiles_is_not_trained_on():
    rows = [[s if i < 9 else f"compound {i}", i + 0.5] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "y"], *rows])
    with pytest.raises(UsageError, match=r"most of column 'smiles' does not parse.*line 11"):
        _ = Molecules("m.csv").split


def test_a_word_for_a_missing_target():
    rows = [[s, ["yes", "no", "NA"][i % 3]] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "y"], *rows])
    with pytest.raises(UsageError, match=r"--data\.missing"):
        _ = Molecules("m.csv").split
    assert Molecules("m.csv", missing=["NA"]).graph.y[:3].tolist() == [1, 0, -1]
    assert len(Molecules("m.csv", missing=[]).graph.classes) == 3


def test_rows_of_units_and_totals_add_no_class():
    rows = [[s, i % 2] for i, s in enumerate(COMMON)]
    write_rows("m.csv", [["smiles", "y"], ["", "(0/1)"], *rows, ["Total", 24]])
    graph = Molecules("m.csv").graph
    assert graph.classes == ["0", "1"] and graph.y[[0, 1, 2, -1]].tolist() == [-1, 0, 1, -1]
