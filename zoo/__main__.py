"""`python -m zoo`."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _SiblingFinder:
    """Pins `callbacks` and `datamodules` to the packages beside `zoo`.

    `python -m` puts the current folder first on the import path, and many projects have a
    `callbacks.py` of their own. The folder stays on the path, for `--model my_model.Net`.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in ("callbacks", "datamodules"):
            return PathFinder.find_spec(name, [str(Path(__file__).parents[1])])
        return None


if __name__ == "__main__":
    sys.meta_path.insert(0, _SiblingFinder())
    for stream in (sys.stdout, sys.stderr):  # on Windows, a pipe is cp1252 and lacks most letters
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from zoo.cli.main import main

    sys.exit(main(sys.argv[1:]))
