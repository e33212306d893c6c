from zoo.api.results import Comparison

__all__ = ["Comparison"]
