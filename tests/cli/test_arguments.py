"""A command's arguments come to its own options and the settings of a run."""

from pathlib import Path

import pytest
import yaml

from datamodules import UsageError
from datamodules.options import Options, option
from tests.support.helpers import WINE
from zoo.cli.arguments import parse


class Own(Options):
    names: list[str] = option([])
    """Some names."""
    count: int = option(1, at_least=1)
    """A count."""


def test_settings_keep_their_order_and_their_text():
    line = "-c a.yaml --names 007 b --model.lr=-1 --count 3 --config b.yaml --names [c,1e3] "
    own, settings = parse("fit", f"{line} --data.num_neighbors -1".split(), Own)
    assert own == Own(names=["007", "b", "c", "1e3"], count=3)
    assert settings == [
        *[("config", "a.yaml"), ("model.lr", "-1")],
        *[("config", "b.yaml"), ("data.num_neighbors", "-1")],
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("GCN", "'GCN' belongs to no option"),
        ("--data.drop a b", "'b' belongs to no option"),
        ("--cuont 2", "Did you mean '--count'"),
        ("--count many", "--count: Expected"),
        ("--count 0", "count must be at least 1"),
        ("--count", "--count lacks its value"),
        ("--names", "--names needs a value"),
        ("--names [a,[b]]", "is not a list"),
        ("--print_config=skip_default", "--print_config takes no value"),
        ("--print_config comments", "--print_config takes no value"),
        ("--data.drop a --data.init_args.drop b", "would replace the first"),
    ],
)
def test_a_mistake_is_named(line, message):
    with pytest.raises(UsageError, match=message):
        parse("fit", line.split(), Own)


def test_the_help_lists_what_the_command_takes(cli):
    fit, predict = cli("fit --help").out, cli("predict -h").out
    assert "--init_from" in fit and "--output" not in fit
    assert "--output" in predict and "--init_from" not in predict and "--run_dir" not in predict
    assert "--model.hidden_channels" in cli("fit --model.help GCN").out
    assert "--data.nodes" in cli("fit --data.help=GraphFiles").out


def test_a_printed_config_gives_the_same_one_back(cli):
    printed = cli(f"fit --model GCN {WINE} --optimizer SGD --patience 3 --print_config").out
    assert yaml.safe_load(printed)["patience"] == 3
    assert "lr" not in yaml.safe_load(printed)["optimizer"]["init_args"]  # the model's applies
    Path("printed.yaml").write_text(printed)
    assert cli("fit --config printed.yaml --print_config").out == printed


def test_a_config_is_printed_without_a_model_or_data(cli):
    printed = yaml.safe_load(cli("compare --models GCN --print_config --patience 3").out)
    assert (printed["model"], printed["data"], printed["patience"]) == (None, None, 3)
    assert (printed["trainer"]["max_epochs"], printed["trainer"]["max_steps"]) == (1000, -1)


def test_a_refused_print_config_is_forgotten(cli):
    cli(f"precompute --print_config --model GCN {WINE} --nonsense 1", status=2)
    assert "ready in" in cli(f"precompute --model GCN {WINE}").out
