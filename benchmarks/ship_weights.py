"""Put a pretraining run's best weights into the package.

python -m zoo fit --config configs/agentgfm/base.yaml --run_dir runs/base
python benchmarks/ship_weights.py runs/base agentgfm-base
"""

import argparse
from pathlib import Path

import torch

from zoo.core import checkpoint_format

KEPT = ("state_dict", "hyper_parameters", "hparams_name", "pytorch-lightning_version", "zoo")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    options = parser.parse_args()
    checkpoint = checkpoint_format.load(options.run / "best.ckpt")
    target = Path(checkpoint_format.__file__).parents[1] / "weights" / f"{options.name}.ckpt"
    torch.save({key: checkpoint[key] for key in KEPT}, target)
    print(f"wrote {target}, from epoch {checkpoint['epoch']}")
