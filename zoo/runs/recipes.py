"""Find the shipped recipes from any folder."""

from pathlib import Path

import zoo
from datamodules import UsageError
from datamodules.errors import suggest


def _root() -> Path:
    """The folder that holds `configs/`: the package in a wheel, or else the checkout."""
    package = Path(zoo.__file__).parent
    return package if (package / "configs").is_dir() else package.parent


def names() -> list[str]:
    files = {p.relative_to(_root()).as_posix() for p in _root().glob("configs/**/*.yaml")}
    return sorted(files - {"configs/sweep.yaml"})  # which is W&B's to read, not `--config`'s


def resolve(config: str) -> str:
    """Return the user's own file if there is one, and the shipped recipe of that name otherwise."""
    if config.lstrip().startswith("{") or Path(config).expanduser().exists():
        return config
    if Path(config).as_posix() in names():
        return str(_root() / config)
    hint = suggest(config, names()) if "configs" in Path(config).parts else ""
    raise UsageError(f"There is no config file {config}. {hint}".strip())
