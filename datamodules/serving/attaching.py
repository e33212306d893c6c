from datamodules.serving.loaders import GRAPHS_PER_BATCH  # noqa: F401
