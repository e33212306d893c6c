from zoo.api.results import load

__all__ = ["load"]
