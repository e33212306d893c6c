"""Find the shipped recipes from any folder."""

from pathlib import Path

from datamodules.errors import UsageError, require, suggest

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def names() -> list[str]:
    files = {p.relative_to(_ROOT).as_posix() for p in _ROOT.glob("configs/**/*.yaml")}
    return sorted(files - {"configs/sweep.yaml"})  # which is W&B's to read, not `--config`'s


def locate(name: str, folder: Path = Path()) -> Path:
    """Return the user's own file if there is one, and the shipped recipe of that name otherwise."""
    if (own := folder / Path(name).expanduser()).exists():
        require(not own.is_dir(), f"{name} is a folder. Name a file, such as a run's config.yaml.")
        return own
    if Path(name).as_posix() in names():
        return _ROOT / name
    hint = suggest(name, names()) if "configs" in Path(name).parts else ""
    raise UsageError(f"There is no config file {name}. {hint}".strip())
