"""Sampling, scoring, transport and evaluation of trained runs, and the help."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import flowrun
from flowrun.cli.help import COMMANDS
from tests.support import SHORT_TRAINING, create_grid, read_json, save_csv


@pytest.mark.parametrize("name", ["cnf", "planar", "a"])
def test_density_integrates_to_one_and_transport_inverts(trained_runs, name):
    trained = flowrun.load(trained_runs / name)
    centers, cell_area = create_grid(-4, 5, 90)
    assert float(trained.log_prob(centers).exp().sum() * cell_area) == pytest.approx(1, abs=0.01)
    x = trained.sample(200, seed=0)
    torch.testing.assert_close(trained.transport(trained.transport(x, reverse=True)), x, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", ["cnf", "planar"])
def test_log_prob_is_differentiable(trained_runs, name):
    trained = flowrun.load(trained_runs / name)
    x = torch.tensor([[0.3, 0.2]], requires_grad=True)
    (gradient,) = torch.autograd.grad(trained.log_prob(x), x)
    shift = 0.01 * torch.eye(2)
    expected = (trained.log_prob(x.detach() + shift) - trained.log_prob(x.detach() - shift)) / 0.02
    torch.testing.assert_close(gradient[0], expected, rtol=0.02, atol=0.02)


def test_seed_determines_samples_and_preserves_global_random_state(trained_runs):
    state = torch.get_rng_state()
    trained = flowrun.load(trained_runs / "cnf")
    assert torch.equal(trained.sample(5, seed=1), trained.sample(5, seed=1))
    assert not torch.equal(trained.sample(5, seed=1), trained.sample(5, seed=2))
    assert torch.equal(torch.get_rng_state(), state)


def test_table_outputs_keep_column_names_and_units(cli):
    rows = torch.randn(2000, 3).double() * torch.tensor([1e-3, 0, 500]) + torch.tensor([5, 7, 1e9])
    path = "my data (v=2), é.csv"
    names = ["Länge", "fixed", "=cost"]
    save_csv(path, rows, names)
    run = cli(f"train data=table 'data.path={path}' {SHORT_TRAINING} trainer.lr=1e-4")
    shutil.move(run, "moved_run")
    Path(path).unlink()

    samples = pl.read_csv(cli("sample run=moved_run n=3000 out=s.csv log_prob=true"))
    assert samples.columns == ["Länge", "fixed", "'=cost", "log_prob"]
    np.testing.assert_allclose(samples.to_numpy()[:, :3].std(0), [1e-3, 0, 500], rtol=0.1)
    assert samples["fixed"].unique().to_list() == [7]

    Path("in.csv").write_text("note,=COST,fixed,länge\n=1+1,1e9,7,5\nincomplete,,7,5\n", encoding="utf-8")
    scored = pl.read_csv(cli("score run=moved_run input=in.csv out=o.csv"))
    assert scored["note"].to_list() == ["'=1+1", "incomplete"]
    assert scored["log_prob"][0] == pytest.approx(-np.log(2 * np.pi * 1e-3 * 500), abs=0.1)
    assert scored["log_prob"][1] is None

    cli("transport run=moved_run input=s.csv out=latent.npy reverse=true")
    round_trip = pl.read_csv(cli("transport run=moved_run input=latent.npy out=round_trip.csv"))
    assert np.abs(round_trip.to_numpy() - samples.to_numpy()[:, :3]).max(0)[2] < 2e-3 * 500

    cli.assert_fails("evaluate run=moved_run", "data.path=")
    save_csv("moved.csv", rows, names)
    cli("evaluate run=moved_run data.path=moved.csv")
    expected_nll = read_json("moved_run", "metrics.json")["nll"]
    assert read_json("moved_run", "eval/best-n10000-default.json")["nll"] == expected_nll


def test_evaluate_counts_network_calls_and_keeps_one_file_for_each_step_count(cli_with_runs):
    for steps in (7, 61):
        cli_with_runs(f"evaluate run=a steps={steps} n=200")
    for steps in (7, 61):
        assert read_json("outputs/a", f"eval/best-n200-steps{steps}.json")["network_calls"] == steps


def test_metrics_are_printed_with_units(cli_with_runs):
    cli_with_runs("evaluate run=cnf n=100")
    lines = {line.split()[0]: line for line in cli_with_runs.stdout.splitlines()}
    assert lines["nll"].endswith(" nats")
    assert lines["kl"].endswith(" nats")
    assert lines["sliced_w2"].endswith(" standardized units")
    assert [name for name, line in lines.items() if not line[-1].isalpha()] == []


def test_sample_writes_to_stdout_or_png(cli_with_runs):
    cli_with_runs("sample run=c n=3")
    header, *rows = cli_with_runs.stdout.splitlines()
    assert header == "x0,x1"
    assert len(rows) == 3
    assert cli_with_runs("sample run=c out=s.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("out", "expected"),
    [
        ("${seed}.csv", "3.csv"),
        (r"\${seed}.csv", "${seed}.csv"),
        ("${oc.env:FILE_STEM}.csv", "${seed}.csv"),
        ("$seed.csv", "$seed.csv"),
    ],
)
def test_out_is_interpolated_once_by_hydra_rules(cli_with_runs, monkeypatch, out, expected):
    monkeypatch.setenv("FILE_STEM", "${seed}")
    assert cli_with_runs(f"sample run=c n=2 seed=3 'out={out}'") == Path(expected)
    assert [path.name for path in Path().glob("*.csv")] == [expected]


def test_unknown_interpolation_key_is_rejected(cli_with_runs):
    cli_with_runs.assert_fails("sample run=c 'out=${sed}.csv'", "sed")
    assert not list(Path().glob("*.csv"))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_config_flags(cli, command):
    cli("--help")
    assert f"flowrun {command}" in cli.stdout
    assert "[cnf]" in cli.stdout
    cli(f"{command} --help")
    assert "output_dir=" in cli.stdout
    cli(f"{command} --cfg job")
    assert "output_dir: outputs" in cli.stdout


def test_help_and_runs_do_not_import_torch(cli_with_runs):
    Path("outputs/corrupt").mkdir()
    Path("outputs/corrupt/run.json").write_text("{}")
    commands = ["--help", "train --help", "reflow --help", "reflow run=a --help", "runs", "runs out=runs.csv"]
    code = (
        "import sys\n"
        "from flowrun.cli.main import main\n"
        "for command in sys.argv[1:]:\n"
        "    assert main(command.split()) == 0 and 'torch' not in sys.modules, command\n"
    )
    process = subprocess.run([sys.executable, "-c", code, *commands], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
