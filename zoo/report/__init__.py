"""`report.html`: one page, with nothing to fetch, on a fit or a comparison."""

from zoo.report.pages import write_comparison, write_fit

__all__ = ["write_comparison", "write_fit"]
