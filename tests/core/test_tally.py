import pytest

from zoo.core.tally import Tally


def test_losses_are_averaged_by_nodes_scored_not_by_batch_or_graph_size():
    tally = Tally()
    tally.add(1, {"task": 4.0})
    tally.add(3, {"task": 0.0})
    assert tally.finish() == ({"task": 1.0}, [])


def test_what_an_own_step_adds_to_the_counted_terms_is_called_other():
    tally = Tally()
    tally.add(2, {"task": 1.0, "penalty": 0.5})
    tally.settle(2, 2.0)
    tally.settle(6, 4.0)  # a step that counted nothing itself
    assert tally.finish()[0] == pytest.approx({"task": 3.25, "penalty": 0.125, "other": 0.125})
