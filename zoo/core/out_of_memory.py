"""What to say when memory runs out although the estimate let the work begin."""

import re
from contextvars import ContextVar

from datamodules.memory import causes

GENERAL_ADVICE = (
    "Use a smaller model, lower --data.batch_size, or take subgraphs of a single graph with "
    "--data.num_neighbors or --data.num_parts."
)
_OF_READING = "Leave out wide columns, such as text, with --data.drop, or use fewer rows or edges."
_advice: ContextVar[str | None] = ContextVar("advice", default=None)


def advise(advice: str | None) -> None:
    """Set what `explain` says from now on: the model's options, or None until there is a model."""
    _advice.set(advice)


def explain(error: BaseException) -> str:
    """Return one line for an error that `is_out_of_memory`."""
    advice = _advice.get() or _OF_READING
    if any(re.search(r"CUDA|CUBLAS|CUDNN|CUSOLVER|CUSPARSE", str(e)) for e in causes(error)):
        return f"The GPU ran out of memory. {advice} --trainer.accelerator cpu uses main memory."
    return f"The machine ran out of memory. {advice}"
