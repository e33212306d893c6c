"""What to say when memory runs out although the estimate let the work begin."""

import re
import traceback
from contextvars import ContextVar

from datamodules import GraphDataModule
from datamodules.memory import causes

GENERAL_ADVICE = (
    "Use a smaller model, lower --data.batch_size, or take subgraphs of a single graph with "
    "--data.num_neighbors or --data.num_parts."
)
_OF_READING = (
    "Leave out wide columns, such as text or many categories, with --data.drop, or use fewer rows "
    "or edges."
)
_ASKED = re.compile(r"(?:allocate|alloc of size) ([\d.]+) ?([KMGTPE]iB)?", re.IGNORECASE)
_UNITS = ("", "kib", "mib", "gib", "tib", "pib", "eib")
_advice: ContextVar[str | None] = ContextVar("advice", default=None)


def advise(advice: str | None) -> None:
    """Set what `explain` says from now on: the options of the model that is at work."""
    _advice.set(advice)


def explain(error: BaseException) -> str:
    """Return one line for an error that `is_out_of_memory`."""
    text = " ".join(map(str, causes(error)))
    if re.search(r"CUDA|CUBLAS|CUDNN|CUSOLVER|CUSPARSE", text):
        where, last = "The GPU ran out of memory", " --trainer.accelerator cpu uses main memory."
    else:
        where, last = "The machine ran out of memory", ""
    if asked := _ASKED.search(text):
        size = float(asked[1]) * 1024 ** _UNITS.index((asked[2] or "").lower())
        where += f" when {size / 1e9:,.1f} GB more was asked for" * (size >= 1e8)
    advice = _OF_READING if _while_reading(error) else _advice.get() or GENERAL_ADVICE
    return f"{where}. {advice}{last}"


def _while_reading(error: BaseException) -> bool:
    frames = (frame for e in causes(error) for frame, _ in traceback.walk_tb(e.__traceback__))
    return any(
        frame.f_code.co_name == "read" and isinstance(frame.f_locals.get("self"), GraphDataModule)
        for frame in frames
    )
