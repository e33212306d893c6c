"""A fit or a comparison as a page with nothing to fetch, as figures, and in a notebook."""

from zoo.report.figures import comparison_figures, run_figures
from zoo.report.pages import comparison_html, run_html, write_comparison, write_fit

__all__ = [
    "comparison_figures",
    "comparison_html",
    "run_figures",
    "run_html",
    "write_comparison",
    "write_fit",
]
