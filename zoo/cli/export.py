"""`export`."""

import argparse
from collections.abc import Sequence

from zoo.api.run import Run
from zoo.cli import COMMANDS


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m zoo export", description=COMMANDS["export"], allow_abbrev=False
    )
    add = parser.add_argument
    add("--ckpt_path", required=True, help="A checkpoint, or the folder of a run.")
    add("--output", required=True, help="The .pt2 file to write, which torch.export.load opens.")
    add("--trust", choices=("true", "false"), help="Import the classes that the checkpoint names.")
    flags = parser.parse_args(arguments)
    example = Run(flags.ckpt_path, flags.trust == "true").export(flags.output)
    print(f"wrote {flags.output}. Its inputs, with the shapes of its example:")
    for name, tensor in example.items():
        print(f"  {name}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")
