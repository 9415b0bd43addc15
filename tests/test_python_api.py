"""Training, reflowing, distilling and evaluating from Python."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import flowrun
from flowrun.config.compose import get_composer
from flowrun.pipelines.in_memory import get_data_overrides
from tests.support import read_json

SHORT = {"trainer.steps": 10, "trainer.batch_size": 16}


@pytest.fixture
def frame(cli):
    random = np.random.default_rng(0)
    columns = {
        "kind": pd.Categorical(random.choice(["a", "b"], 200)),
        "flag": random.random(200) < 0.3,
        "count": random.poisson(30, 200),
        "x": random.normal(size=200),
        "y": random.normal(size=200),
    }
    return pd.DataFrame(columns)


def test_a_chain_from_a_data_frame_returns_its_types(frame, capsys):
    flowrun.train(frame, model="rf", name="a", condition=["x"], overrides=SHORT, describe=False)
    assert "10/10" in capsys.readouterr().err
    flowrun.reflow("a", name="b", overrides=SHORT | {"pairs.n": 50}, describe=False)
    flow = flowrun.distill("b", name="c", overrides=SHORT | {"pairs.n": 50}, describe=False)
    samples = flow.sample_frame(5, seed=0, given={"x": [0.0, 1.0]})
    assert samples.dtypes.astype(str).to_dict() == frame.dtypes.astype(str).to_dict()
    assert samples["x"].tolist() == [0] * 5 + [1] * 5
    assert isinstance(flow.sample_frame(1, given=[0.0], backend="polars"), pl.DataFrame)
    assert flowrun.evaluate("c")["n"] == 20


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, np.ndarray.tolist, pl.DataFrame, pd.DataFrame])
def test_every_container_trains_the_same_flow(cli, convert):
    rows = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32).astype(float)
    np.save("rows.npy", rows)
    expected = flowrun.train("rows.npy", overrides=SHORT, describe=False).sample(3, seed=0)
    actual = flowrun.train(convert(rows), name="other", overrides=SHORT, describe=False).sample(3, seed=0)
    torch.testing.assert_close(actual, expected)


def test_python_and_the_command_line_make_the_same_run(cli):
    flowrun.train("circles", model="rf", seed=3, overrides=SHORT, describe=False)
    cli("train data=circles model=rf seed=3 trainer.steps=10 trainer.batch_size=16 describe=false")
    assert "already finished" in cli.stderr


@pytest.mark.slow
def test_a_later_process_continues_a_run_from_memory_in_a_moved_directory(frame):
    flowrun.train(frame, model="rf", name="a", overrides=SHORT, describe=False)
    frame.to_pickle("frame.pickle")
    shutil.move("outputs", "moved")
    code = """if True:
        import flowrun, pandas
        options = {"output_dir": "moved", "describe": False}
        flowrun.reflow("a", name="b", overrides={"trainer.steps": 2, "pairs.n": 8}, **options)
        overrides = {"trainer.steps": 20, "trainer.batch_size": 16}
        frame = pandas.read_pickle("frame.pickle")
        flowrun.train(frame, model="rf", name="a", overrides=overrides, **options)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    assert read_json("moved/a")["continued"] == [{"from": 10, "to": 20}]
    assert read_json("moved/b")["status"] == "finished"


def get_process_settings():
    return (
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        torch.backends.cudnn.benchmark,
        torch.is_grad_enabled(),
        np.random.get_state()[1].tolist(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        dict(os.environ),
        list(sys.path),
        list(logging.getLogger().handlers),
    )


@pytest.mark.plots
def test_training_changes_no_process_wide_setting(cli):
    flowrun.train("moons", overrides=SHORT, name="first")  # libraries set variables when they are imported
    torch.set_num_threads(2)
    expected = get_process_settings()
    flowrun.train("moons", model="rf", overrides=SHORT)
    assert get_process_settings() == expected


def test_concurrent_threads_train_the_same_weights_as_the_main_thread(cli):
    def train(name):
        flowrun.train("moons", model="rf", name=name, overrides={"trainer.steps": 100}, describe=False)
        return read_json(Path("outputs", name))["weights"]

    with ThreadPoolExecutor(2) as executor:
        assert set(executor.map(train, "ab")) == {train("c")}


def test_errors_are_typed(frame):
    with pytest.raises(flowrun.ConfigError, match=r"Did you mean 'trainer\.steps'"):
        flowrun.train("moons", overrides={"trainer.stpes": 1})
    with pytest.raises(flowrun.ConfigError, match=r"trainer\.steps=-1"):
        flowrun.train("moons", overrides={"trainer.steps": -1})
    with pytest.raises(flowrun.DataError, match="no column 'z'"):
        flowrun.train(frame, condition=["z"])
    with pytest.raises(flowrun.DataError, match="data must be"):
        flowrun.train(object())
    with pytest.raises(flowrun.RunNotFoundError):
        flowrun.reflow("missing")
    flowrun.train("moons", name="a", overrides=SHORT, describe=False)
    with pytest.raises(flowrun.RunConflictError, match="overwrite"):
        flowrun.train("circles", name="a", overrides=SHORT)
    with pytest.raises(flowrun.UnsupportedOperationError, match="not a rectified flow"):
        flowrun.distill("a")


def test_values_are_never_interpolated(cli):
    flowrun.train("moons", name="${seed}", output_dir="a${b}", overrides=SHORT, describe=False)
    assert Path("a${b}/${seed}/flow.pt").exists()


def test_a_directory_named_after_a_choice_is_a_path_unless_that_is_a_built_in_data_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    composer = get_composer("train")
    for name in ("images", "table", "domain"):
        (tmp_path / name).mkdir()
        assert get_data_overrides(name, composer, "outputs") == {"data": "images", "data.path": name}
    (tmp_path / "cifar10").mkdir()
    assert get_data_overrides("cifar10", composer, "outputs") == {"data": "cifar10"}
