"""Install packages with plug-ins into the folder `site`, and forget them."""

import sys
from pathlib import Path

from zoo import plugins


def declare(package, **groups):
    folder = Path("site", f"{package}-1.0.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
    lines = []
    for group, points in groups.items():
        lines += [f"[lightning_graph_zoo.{group}]", *(f"{k} = {v}" for k, v in points.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))


def forget(package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    plugins._load.cache_clear()
    plugins._report.cache_clear()
