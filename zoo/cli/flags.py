"""The commands' own options, beside those of the model, the data and the trainer."""

import argparse
from typing import Literal

from pytorch_lightning.cli import LightningArgumentParser, LRSchedulerTypeTuple
from torch.optim import Optimizer

_PREDICT_FILES = {
    "output": "A CSV, Parquet or XLSX file for the predictions.",
    "embeddings": "A .npy file for the embeddings, in the predictions' order; or a CSV, Parquet or "
    "XLSX file, which has the ids too.",
    "learned_graph": "A CSV, Parquet or XLSX file for the weighted edges of the learned graph.",
    "patterns": "A CSV, Parquet or XLSX file for each item's most attended walks.",
    "pairs": "A CSV of source,target to score. Without it, links are each node's best new ones.",
}
_PREDICT_COUNTS = {
    "learned_graph_top": (20, "Learned edges to list per node."),
    "patterns_top": (9, "Walks to list per item."),
    "links_top": (10, "New links to list per node."),
}
TRAINING = ("fit", "precompute")
# These belong to one invocation, so no stored config repeats them.
UNSTORED = (
    *("config", "ckpt_path", "run_dir", "trust", "allow_drift"),
    *_PREDICT_COUNTS,
    *_PREDICT_FILES,
)


def add_flags(parser: LightningArgumentParser, command: str) -> None:
    parser.add_optimizer_args((Optimizer,))
    parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
    add = parser.add_argument
    add(
        "--ckpt_path",
        type=str | None,
        help="A checkpoint, or agentgfm-base; its config comes before all others.",
    )
    add(
        "--trust",
        type=bool,
        default=False,
        help="Import whichever classes the checkpoint names. That runs their code.",
    )
    add(
        "--allow_drift",
        type=bool,
        default=False,
        help="Go on although a column is blank, or far outside what the model was fitted on.",
    )
    # Every command takes these two from a run's config.yaml.
    trains = command in TRAINING
    add(
        "--init_from",
        type=str | None,
        help="Fine-tune a checkpoint, or agentgfm-base: keep its encoder and make a new head."
        if trains
        else argparse.SUPPRESS,
    )
    add(
        "--freeze_encoder",
        type=bool,
        default=False,
        help="With --init_from, train the new head only." if trains else argparse.SUPPRESS,
    )
    add(
        "--patience",
        type=int | Literal["auto"] | None,
        default="auto",
        help="Stop after so many validations without a better one. auto is 100, or less for "
        "the slowest methods on a large graph.",
    )
    add("--diagnostics", type=int, default=100, help="Epochs between diagnostics; 0 for none.")
    if command == "predict":
        for option, text in _PREDICT_FILES.items():
            add(f"--{option}", type=str | None, help=text)
        for option, (default, text) in _PREDICT_COUNTS.items():
            add(f"--{option}", type=int, default=default, help=text)
    elif command != "precompute":
        add("--run_dir", type=str | None, help="The folder for this run's files.")
