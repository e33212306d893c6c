"""A fit or a comparison as a page with nothing to fetch, as figures, and in a notebook."""

from zoo.report.pages import write_fit

__all__ = ["write_fit"]
