"""`zoo.fit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.api.run import Run
from zoo.core.method import Method
from zoo.runs import fitting
from zoo.runs.building import build
from zoo.runs.launching import on_devices
from zoo.runs.process import library_call
from zoo.runs.resolving import resolve
from zoo.runs.settings import from_keywords

Config = str | Path | Mapping[str, Any]


def fit(
    model: str | type[Method] | None = None,
    data: Any = None,
    *,
    max_epochs: int | None = None,
    seed: int | None = None,
    run_dir: str | Path | None = None,
    config: Config | Sequence[Config] | None = None,
    ckpt_path: str | Path | None = None,
    init_from: str | Path | None = None,
    model_options: Mapping[str, Any] | None = None,
    data_options: Mapping[str, Any] | None = None,
    trainer_options: Mapping[str, Any] | None = None,
    optimizer: Any = None,
    optimizer_options: Mapping[str, Any] | None = None,
    lr_scheduler: Any = None,
    lr_scheduler_options: Mapping[str, Any] | None = None,
    **run_options: Any,
) -> Run:
    """Train a model, test its best checkpoint once, and write a run folder.

    It is the `fit` command, and makes the same folder. The config of a checkpoint applies first,
    then `config`, then the other arguments.

    ```python
    run = zoo.fit("GCN", GraphFiles(nodes=nodes, edges=edges, target="label"), seed=1)
    run = zoo.fit(config="configs/idgl/wine.yaml", model_options={"heads": 2})
    run = zoo.fit(ckpt_path=run.folder / "last.ckpt", max_epochs=2000)
    ```

    Args:
        model: A method's name, its class, or the path to its class.
        data: A datamodule; a PyG `Data`, or a list or dataset of them; or a source's name or class.
            A datamodule is left unchanged, as the run builds its own from the same arguments.
            Data that is held in memory is stored in the run's folder.
        max_epochs: The most epochs to train for. The default is 1000.
        seed: Seeds the weights, dropout, edge attacks and random splits, unless the data has a
            `seed` of its own. The default is 0.
        run_dir: The run's folder. By default a new one is made under `runs/`.
        config: A recipe, a run's `config.yaml` or a dict of the same keys, or a list of these.
        ckpt_path: A checkpoint to resume from. `last.ckpt` goes on in its own folder.
        init_from: A checkpoint to fine-tune, or `agentgfm-base`. The model gets a new head.
        model_options: The method's options, such as `{"hidden_channels": 128}`.
        data_options: The source's options, which win over those of `data` and of `config`.
        trainer_options: Arguments of Lightning's `Trainer`. Callbacks and loggers may be objects,
            but `config.yaml` cannot hold those, so pass them again to resume. Several `devices`
            work in new processes, on copies of the objects, and do not run your script again.
        optimizer: An optimiser's name or class, or a `functools.partial` of the class.
        optimizer_options: Its arguments. `lr` and `weight_decay` are also the model's options.
        lr_scheduler: The same for a scheduler.
        lr_scheduler_options: Its arguments.
        **run_options: `patience`, `diagnostics`, `freeze_encoder`, `trust` and `allow_drift`, as
            the command has them.

    Returns:
        The finished run. Under torchrun or SLURM, every process but the first gets None.

    Raises:
        UsageError: For a mistake in the options or the data, with the command's message.
        KeyboardInterrupt: On Ctrl-C. The run can be resumed from its `last.ckpt`.
    """
    keywords = {k: v for k, v in locals().items() if v is not None and k != "run_options"}
    with library_call():
        resolved = resolve(from_keywords(**keywords, **run_options))
        outcome = on_devices(resolved, lambda: fitting.fit(build(resolved)))
        return outcome and Run(outcome[1].best, trust=True, config=resolved)  # type: ignore[return-value]
