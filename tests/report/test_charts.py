"""What the charts show, and that they leave matplotlib as it was."""

import math
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.text import Text

from tests.support.reports import crowded_comparison, errors, stored_run
from zoo.records.ranking import Ranking
from zoo.report import charts, comparison_figures, run_figures
from zoo.report.stored_run import StoredRun


def texts_of(chart):
    svg = ElementTree.fromstring(chart._repr_svg_())
    return [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]


@settings(max_examples=10)
@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=3), st.booleans())
@example([0.0], True)
@example([0.95, 0.95 + 1e-16], False)
@example([-0.0011251, -0.0011259], False)
@example([1e6, 1e6 + 0.01], False)
@example([1e-9, 3e7], True)
@example([3.1, 99.0], True)
def test_a_plot_holds_its_values_and_has_room_for_its_ticks(values, may_log):
    chart = charts.named_curves("loss", {"a": pd.Series(values)}, None, may_log)
    chart.draw_without_rendering()
    low, high = chart.plot.get_ylim()
    assert low < min(values) <= max(values) < high
    labels = [t for t in chart.plot.get_yticklabels() if low <= t.get_position()[1] <= high]
    assert 2 <= len({label.get_text() for label in labels}) == len(labels) <= 8
    assert all(label.get_window_extent().x0 >= 0 for label in labels)
    assert ("log" in chart.quantity) == (chart.plot.get_yscale() == "log")


def test_thinning_keeps_spikes_and_ends():
    curve = pd.Series([math.sin(x / 900) + 9 * (x == 4321) - 9 * (x == 77) for x in range(20_000)])
    kept = charts.thinned(curve)
    assert len(kept) <= 302 and kept.index.is_monotonic_increasing
    assert {0, 77, 4321, 19_999} <= set(kept.index) and kept.equals(curve[kept.index])


def test_a_runs_figures_hold_its_curves_its_best_epoch_and_its_residuals():
    tested = errors("regression", 1, "price")
    stored_run(".", "A", "A", 0, 0.9, 1, epochs=5, tested=tested)
    figures = run_figures(StoredRun(Path("A/seed0")))
    assert list(figures) == ["score", "loss", "residuals/price 0"]
    dot, curve = figures["score"].plot.lines
    assert curve.get_ydata() == pytest.approx([0.27, 0.459, 0.5913, 0.68391, 0.748737])
    assert dot.get_xydata().tolist() == [[2, pytest.approx(0.5913)]]
    assert {"loss", "validation", "training", "epoch"} <= set(texts_of(figures["loss"]))
    x, y = figures["residuals/price 0"].plot.lines[1].get_data()
    (target,) = tested["residuals"]
    assert (list(x), list(y)) == (target["predicted"], target["residual"])


def test_a_comparisons_figures_place_each_model_and_share_a_scale():
    runs = [stored_run(".", "A", "A", 0, 0.9, 50), stored_run(".", "B", "B", 0, 0.6, 2)]
    figures = comparison_figures(Ranking(Path(), "accuracy", runs, "", []))
    names = figures["score_against_time"].plot.texts
    assert [(name.get_text(), name.xy) for name in names] == [("A", (50, 0.9)), ("B", (2, 0.6))]
    assert figures["curves/A"].plot.get_ylim() == figures["curves/B"].plot.get_ylim()


@pytest.mark.parametrize("width", [360, 940])
def test_a_dozen_names_neither_meet_nor_leave_the_figure(width):
    chart = charts.score_against_time(crowded_comparison("all").standings(), "accuracy", width)
    chart.draw_without_rendering()
    boxes = [Text.get_window_extent(name) for name in chart.plot.texts]
    assert len(boxes) == 12 and all(0 <= box.x0 < box.x1 <= width for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.filterwarnings("error")
def test_names_stay_text_whatever_the_users_settings_which_stay_too():
    names = ["$a^b$", r"$\nonsense$", "_hidden", "<b>&", "名前", "bell\a"]
    curves = {name: pd.Series([1.0, 2.0]) for name in names}
    plain = charts.named_curves("loss", curves, 1, False)._repr_svg_()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        before, open_figures = matplotlib.rcParams.copy(), plt.get_fignums()
        chart = charts.named_curves("loss", curves, 1, False)
        assert chart._repr_svg_() == plain
        assert matplotlib.rcParams.copy() == before and plt.get_fignums() == open_figures
    assert texts_of(chart)[-6:] == [*names[:-1], "bell "]
