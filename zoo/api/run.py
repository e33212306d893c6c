from zoo.api.results import Run

__all__ = ["Run"]
