"""The commands. Each parses its arguments, calls the library, and prints."""

started = 0.0
"""When the running command began, before the libraries were imported."""

COMMANDS = {
    "auto": "Try models for --minutes, and combine them into the best predictor.",
    "fit": "Train a model, or resume with --ckpt_path; then test the best checkpoint.",
    "validate": "Score a checkpoint on the validation split.",
    "test": "Score a checkpoint on the test split.",
    "predict": "Write a checkpoint's predictions, links, embeddings, patterns or learned graph.",
    "compare": "Run models or recipes on the same splits; rank them and write a report.",
    "tune": "Search a model's settings on validation; test the best and write it as a recipe.",
    "export": "Write a checkpoint's network as a program that plain torch runs.",
    "precompute": "Fill the cache for a model and its data, without training.",
    "dashboard": "Save a W&B workspace with panels for the scores and the diagnostics.",
    "list": "Show the models, data sources, benchmarks, callbacks and recipes.",
    "cache": "Show what the cache holds; --clear empties it.",
}
