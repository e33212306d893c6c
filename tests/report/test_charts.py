"""What the charts show, and that they leave matplotlib as it was."""

import math
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.helpers import write_rows
from tests.support.reports import crowded_comparison, errors, stored_run
from zoo.records.ranking import Ranking
from zoo.report import charts, figures
from zoo.report.charts import Axis
from zoo.report.stored_run import StoredRun

pytestmark = pytest.mark.draws


def texts_of(chart):
    svg = ElementTree.fromstring(chart._repr_svg_())
    return [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=3), st.booleans())
@example([0.0], True)
@example([0.95, 0.95 + 1e-16], False)
@example([-0.0011251, -0.0011259], False)
@example([1e6, 1e6 + 0.01], False)
@example([1e-9, 3e7], True)
@example([3.1, 99.0], True)
def test_an_axis_holds_its_values_and_its_ticks_say_where_they_are(values, may_log):
    axis = Axis.around("loss", values, may_log)
    assert all(0 < axis.place(value) < 100 for value in values)
    ticks = axis.ticks()
    assert 2 <= len(set(ticks.values())) == len(ticks) <= 7 and ("log" in axis.title) == axis.log
    for value, label in ticks.items():
        said = float(label.replace("−", "-").replace(",", ""))
        assert axis.place(said) == pytest.approx(axis.place(value), abs=0.5)
        assert -0.5 <= axis.place(value) <= 100.5


def test_a_path_starts_at_the_top_left_and_follows_a_log_scale():
    x, y = Axis("", 0, 4, False, True), Axis("", -2, 2, True, False)
    chart, points = charts.Chart("", x, y, []), np.array([(0, 100), (1, 1), (4, 0.1)])
    assert chart.path(charts.Mark(points, "")) == "M0,0 25,50 100,75"
    assert chart.path(charts.Mark(points[1:], "", dot=5)) == "M25,50h.01M100,75h.01"


def test_thinning_keeps_spikes_and_ends():
    values = [math.sin(x / 900) + 9 * (x == 4321) - 9 * (x == 77) for x in range(20_000)]
    epochs, kept = charts.thinned(np.array([*enumerate(values)])).T
    assert len(kept) <= 302 and (np.diff(epochs) > 0).all()
    assert {0, 77, 4321, 19_999} <= set(epochs) and list(kept) == [values[int(x)] for x in epochs]


def test_a_runs_figures_hold_its_curves_its_best_epoch_and_its_residuals():
    tested = errors("regression", 1, "price")
    stored_run(".", "A", "A", 0, 0.9, 1, epochs=5, tested=tested)
    drawn = figures.of_run(StoredRun(Path("A/seed0")))
    assert list(drawn) == ["score", "loss", "residuals/price 0"]
    curve, dot = drawn["score"].axes[0].lines
    assert curve.get_ydata() == pytest.approx([0.27, 0.459, 0.5913, 0.68391, 0.748737])
    assert dot.get_xydata().tolist() == [[2, pytest.approx(0.5913)]]
    assert {"loss", "validation", "training", "epoch"} <= set(texts_of(drawn["loss"]))
    x, y = drawn["residuals/price 0"].axes[0].lines[1].get_data()
    (target,) = tested["residuals"]
    assert (list(x), list(y)) == (target["predicted"], target["residual"])


def test_a_comparisons_figures_place_each_model_and_share_a_scale():
    runs = [stored_run(".", "A", "A", 0, 0.9, 70), stored_run(".", "B", "B", 0, 0.6, 2)]
    drawn = figures.of_comparison(Ranking(Path(), "accuracy", runs, "", []))
    [plot], [a], [b] = (figure.axes for figure in drawn.values())
    ranks = [(rank.get_text(), rank.get_position()) for rank in plot.texts]
    assert ranks == [("1", (70, 0.9)), ("2", (2, 0.6))]
    assert texts_of(drawn["score_against_time"])[-2:] == ["1 A", "2 B"]
    low, high = plot.get_xlim()
    assert plot.get_xscale() == "log" and 1.5 < low < 2 and 70 < high < 90
    assert a.get_ylim() == b.get_ylim()


def test_the_legend_of_a_dozen_names_stays_within_the_figure():
    figure = figures.of_comparison(crowded_comparison("all"))["score_against_time"]
    figure.draw_without_rendering()
    boxes = [name.get_window_extent() for name in figure.legends[0].get_texts()]
    assert len(boxes) == 12 and all(0 <= box.x0 < box.x1 <= figure.bbox.width for box in boxes)


@pytest.mark.filterwarnings("error")
def test_names_stay_text_whatever_the_users_settings_which_stay_too():
    names = ["$a^b$", r"$\nonsense$", "_hidden", "<b>&", "名前", "bell\a"]
    header = ["epoch", *(f"train/loss/{name}" for name in names)]
    write_rows("metrics.csv", [header, [0] * 7, [1] * 7])
    plain = figures.of_run(StoredRun(Path()))["loss_terms"]._repr_svg_()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        before, open_figures = matplotlib.rcParams.copy(), plt.get_fignums()
        figure = figures.of_run(StoredRun(Path()))["loss_terms"]
        assert figure._repr_svg_() == plain
        assert matplotlib.rcParams.copy() == before and plt.get_fignums() == open_figures
    assert texts_of(figure)[-6:] == [*names[:-1], "bell "]
