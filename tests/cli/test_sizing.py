"""Options that follow the size of the data."""

import math

import numpy as np
import yaml

from flowrun.config.overrides import Overrides
from flowrun.pipelines import sizing
from flowrun.pipelines.composition import compose_command
from flowrun.pipelines.sizing import DataSize, resolve_automatic_options


def test_larger_data_gets_a_wider_field_and_more_steps():
    config = compose_command("train", Overrides(["model=cnf"])).config
    small, toy, large = (
        resolve_automatic_options(config, DataSize(*size))
        for size in ((43, 0, 300), (2, 0, math.inf), (43, 0, 30_000))
    )
    assert small["field"]["width"] == toy["field"]["width"] < large["field"]["width"]
    assert small["trainer"]["steps"] < toy["trainer"]["steps"] < large["trainer"]["steps"]


def test_run_stores_automatic_values_and_outlives_a_changed_rule(cli, monkeypatch):
    np.save("t.npy", np.random.default_rng(0).normal(size=(50, 2)))
    monkeypatch.setitem(sizing.RULES, ("trainer", "steps"), lambda size, config: 3)
    command = "train model=rf data=table data.path=t.npy describe=false"
    run = cli(command)
    assert yaml.safe_load((run / "config.yaml").read_bytes())["trainer"]["steps"] == 3
    monkeypatch.setitem(sizing.RULES, ("trainer", "steps"), lambda size, config: 4)
    assert cli(command) == cli(f"{command} trainer.steps=auto") == run
    assert "already finished" in cli.stderr and "keeps the defaults" not in cli.stderr


def test_automatic_value_does_not_match_one_that_the_user_chose(cli):
    command = "train model=rf name=a trainer.steps=2 describe=false"
    cli(f"{command} field.width=8")
    cli.assert_fails(command, "field.width is 8, not auto")
    cli(f"{command} field=mlp_wide field.depth=3 overwrite=true")
    cli.assert_fails(f"{command} field.depth=3", "field.width is 256, not auto")
