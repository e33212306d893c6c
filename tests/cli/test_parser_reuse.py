"""Commands share a parser, and nothing else."""

from tests.support.helpers import WINE
from zoo.cli.parser import Command


def test_a_command_keeps_nothing_of_the_one_before():
    plain = f"--model GCN {WINE}".split()
    first = Command("fit", plain)
    other = "--model MLP --data Benchmark --data.name Cancer --model.dropout 0.1 --patience 3"
    second = Command(
        "fit",
        [*other.split(), "--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=x"],
    )
    third = Command("fit", plain)
    assert first.parser is second.parser is third.parser
    assert third.resolved_config() == first.resolved_config() != second.resolved_config()
    first.instantiate_classes()
    assert [each.model.spec["num_features"] for each in (first, second, third)] == [13, 30, 13]


def test_a_refused_print_config_is_forgotten(cli):
    cli(f"precompute --print_config --model GCN {WINE} --nonsense 1", status=2)
    assert "ready in" in cli(f"precompute --model GCN {WINE}").out
