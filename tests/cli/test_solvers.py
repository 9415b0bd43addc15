"""`solver=` in the commands that take `steps=`."""

import numpy as np
import pytest
import torch

import flowrun
from flowrun.runs.directory import RunDirectory
from tests.support import SHORT_TRAINING, read_json


@pytest.mark.parametrize("solver", ["midpoint", "multistep"])
def test_commands_use_the_solver(cli_with_runs, solver):
    cli = cli_with_runs
    trained = flowrun.load("a")
    x0 = torch.randn(200, 2)
    np.save("x0.npy", x0)
    exact = trained.transport(x0)
    expected = trained.transport(x0, steps=10, solver=solver)
    assert (expected - exact).norm() < 0.5 * (trained.transport(x0, steps=10) - exact).norm()
    options = f"run=a steps=10 solver={solver}"
    np.testing.assert_allclose(
        np.load(cli(f"transport {options} input=x0.npy out=x1.npy")), expected, atol=1e-5
    )
    np.testing.assert_allclose(
        np.load(cli(f"sample {options} n=9 out=s.npy")), trained.sample(9, 0, 10, solver=solver), atol=1e-5
    )
    exported = torch.export.load(cli(f"export run=a steps=3 solver={solver} out=s.pt2")).module()
    torch.testing.assert_close(exported(x0), trained.transport(x0, steps=3, solver=solver), rtol=0, atol=1e-4)


def test_evaluations_and_pairs_use_the_solver(cli_with_runs):
    cli = cli_with_runs
    for solver in ("euler", "multistep"):
        cli(f"evaluate run=a n=200 steps=4 solver={solver}")
    euler, multistep = (
        read_json("outputs/a/eval", f"best-n200-steps4{end}.json") for end in ("", "-multistep")
    )
    assert euler["network_calls"] == multistep["network_calls"] == 4
    assert multistep["transport_cost"] != euler["transport_cost"]
    run = cli(f"reflow run=a pairs.n=50 pairs.steps=4 pairs.solver=midpoint describe=false {SHORT_TRAINING}")
    shard = torch.load(run / "pairs" / "00000.pt")
    options = flowrun.load("a").create_solve_options(steps=4, solver="midpoint")
    torch.testing.assert_close(shard["x1"], flowrun.load("a").transport_standardized(shard["x0"], options))


def test_invalid_solvers_are_rejected(cli_with_runs):
    cli = cli_with_runs
    cli.assert_fails("sample run=a solver=multistep", "steps=10")
    cli.assert_fails("sample run=a steps=4 solver=rk4", "no solver 'rk4'", "multistep")
    cli.assert_fails("train solver=midpoint", "no solver 'midpoint'")
    cli.assert_fails("sample run=c solver=midpoint", "Remove solver=midpoint")
    cli.assert_fails("reflow run=a pairs.solver=midpoint pairs.steps=null", "pairs.steps=")


@pytest.mark.parametrize(
    ("option", "steps"),
    [("seed=0", 32), ("pairs.tolerance=0.01", None), ("pairs.tolerance=0.01 pairs.steps=3", 3)],
)
def test_explicit_tolerance_selects_adaptive_pairs(cli_with_runs, option, steps):
    run = cli_with_runs(f"reflow run=a pairs.n=20 describe=false trainer.steps=1 {option}")
    assert RunDirectory(run).config["pairs"]["steps"] == steps
