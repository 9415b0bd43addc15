"""Sweeps, chains as one job, requeueing, and the list of runs."""

import csv
import importlib
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from hydra.core.plugins import Plugins
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrun.config.compose import NO_ARGUMENTS, get_composer
from flowrun.config.overrides import Overrides
from flowrun.config.sweep import plan_sweep
from flowrun.core import devices, distributed
from flowrun.pipelines.composition import compose_command
from flowrun.runs.directory import RunDirectory
from flowrun.training.trainer import Trainer
from tests.cli.test_adaptation import ADAPT, generate_domain
from tests.support import SHORT_TRAINING, hash_files, list_choices, read_json, save_csv

SHORT_LATER_STAGES = (
    "reflow.pairs.n=500 reflow.trainer.steps=20 distill.pairs.n=500 distill.trainer.steps=20 evaluate.n=100"
)
SHORT_PLANAR = f"train model=planar {SHORT_TRAINING} describe=false"
SWEEPER_MODULE = '''
import json, pathlib
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class TrialSweeper(Sweeper):
    """Launches one trial at a time, as Optuna's sweeper does, and saves the objective values."""

    def __init__(self, direction, params):
        pass

    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        (swept,) = (argument for argument in arguments if "," in argument)
        key, _, choices = swept.partition("=")
        fixed = [argument for argument in arguments if argument != swept]
        values = []
        for index, choice in enumerate(choices.split(",")):
            (result,) = self.launcher.launch([[*fixed, f"{key}={choice}"]], initial_job_idx=index)
            values.append(result.return_value)
        pathlib.Path("values.json").write_text(json.dumps(values))
'''


@pytest.fixture
def sweeper_options(cli, monkeypatch, tmp_path):
    """The options that select the sweeper in `SWEEPER_MODULE`."""
    Path("hydra_plugins").mkdir()
    Path("hydra_plugins/trial_sweeper.py").write_text(SWEEPER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    Plugins.instance().register(importlib.import_module("hydra_plugins.trial_sweeper").TrialSweeper)
    Path("mine/hydra/sweeper").mkdir(parents=True)
    Path("mine/hydra/sweeper/trials.yaml").write_text(
        "_target_: hydra_plugins.trial_sweeper.TrialSweeper\ndirection: minimize\nparams: null\n"
    )
    return "--config-dir mine hydra/sweeper=trials"


@pytest.fixture
def fake_sbatch(cli, monkeypatch, tmp_path):
    """Put only an `sbatch` on PATH. It creates the file `submitted`, and fails."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("sbatch", "srun"):
        Path(name).write_text("#!/bin/sh\n: > submitted\nexit 1\n")
        Path(name).chmod(0o755)


def test_sweep_continues_after_failure_and_repeats_no_finished_job(cli):
    command = f"train model=planar -m model.depth=2,0,3 name=p {SHORT_TRAINING}"
    cli.assert_fails(command, "1 of 3 jobs failed")
    header, *rows = (line.split() for line in cli.stdout.splitlines()[-4:])
    assert header == ["JOB", "model.depth", "STATUS", "RUN", "validation", "kl"]
    assert [row[1:4] for row in rows] == [
        ["2", "finished", "p-depth_2"],
        ["0", "failed"],
        ["3", "finished", "p-depth_3"],
    ]
    assert float(rows[0][5]) == pytest.approx(read_json("outputs/p-depth_2", "metrics.json")["kl"], rel=1e-3)
    hashes = hash_files("outputs/p-depth_3")
    cli.assert_fails(command, "1 of 3 jobs failed")
    assert hash_files("outputs/p-depth_3") == hashes
    assert cli.stderr.count("already finished") == 2


@pytest.mark.parametrize("is_grid", [True, False])
@pytest.mark.slow
def test_swept_paths_with_same_file_name_give_distinct_runs(cli, sweeper_options, is_grid):
    for year in ("2024", "2025"):
        Path(year).mkdir()
        save_csv(f"{year}/x.csv", torch.randn(50, 2), "ab")
    sweep = "-m" if is_grid else sweeper_options
    command = f"{SHORT_PLANAR} {sweep} data=table data.path=2024/x.csv,2025/x.csv name=m"
    cli(command)
    runs = RunDirectory.list_all("outputs")
    assert sorted(Path(run.config["data"]["path"]).parent.name for run in runs) == ["2024", "2025"]
    assert all(run.name.startswith("m-path_x.csv") for run in runs)
    cli(command)
    assert cli.stderr.count("already finished") == 2


@pytest.mark.slow
def test_distill_and_evaluate_sweep_over_runs(cli_with_runs):
    cli_with_runs(f"distill -m run=a,b pairs.n=300 {SHORT_TRAINING}")
    assert sorted(read_json(run)["parent"] for run in Path("outputs").glob("distill1-*")) == ["a", "b"]
    cli_with_runs("evaluate -m run=c,cnf n=100")
    assert cli_with_runs.stdout.splitlines()[-3].split()[-2:] == ["sliced_w2", "kl"]


def test_interpolated_name_gets_no_suffix(cli):
    cli(f"{SHORT_PLANAR} -m seed=0,1 'name=m-${{seed}}'")
    assert [run.name for run in RunDirectory.list_all("outputs")] == ["m-0", "m-1"]


def test_sweep_requires_distinct_output_paths(cli_with_runs):
    cli_with_runs.assert_fails("sample -m run=c n=2 seed=0,1 out=s.csv", "${seed}")
    cli_with_runs("sample -m run=c n=2 seed=0,1 'out=s-${seed}.csv'")
    assert Path("s-0.csv").read_text() != Path("s-1.csv").read_text()


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_sweeper_receives_validation_loss_and_worst_value_for_failed_job(
    cli, sweeper_options, direction, sign
):
    command = f"{SHORT_PLANAR} {sweeper_options} hydra.sweeper.direction={direction} name=x seed=-1,0"
    cli.assert_fails(command, "1 of 2 jobs failed")
    validation_loss = RunDirectory(Path("outputs/x-seed_0")).read_history()[-1]["validation"]
    assert read_json(".", "values.json") == [sign * math.inf, sign * validation_loss]


@pytest.mark.slow
def test_sweeper_receives_best_value_for_highest_accuracy(cli, sweeper_options):
    generate_domain(1, is_shifted=False).write_csv("labeled.csv")
    generate_domain(2, is_shifted=True).write_csv("shifted.csv")
    cli(f"{ADAPT} {SHORT_TRAINING} name=a describe=false")
    for direction, sign in (("minimize", -1), ("maximize", 1)):
        cli(f"evaluate run=a steps=1,2 {sweeper_options} hydra.sweeper.direction={direction}")
        accuracies = [read_json("outputs/a", f"eval/best-steps{n}.json")["accuracy_flow"] for n in (1, 2)]
        assert min(accuracies) > 0
        assert read_json(".", "values.json") == [sign * accuracy for accuracy in accuracies]


@pytest.mark.parametrize("name", list_choices("sweep"))
def test_every_job_of_packaged_sweep_composes(cli, name):
    jobs = plan_sweep(get_composer("train"), [f"sweep={name}"], lambda overrides: NO_ARGUMENTS).jobs
    configs = {json.dumps(compose_command("train", Overrides(arguments)).config) for arguments in jobs}
    assert len(configs) == len(jobs) >= 3


def test_each_local_rank_makes_its_gpu_current(monkeypatch):
    current_devices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current_devices.append)
    monkeypatch.setattr(devices, "probe_device", lambda device: None)
    with distributed.override_context(local_rank=3):
        assert [devices.select_device("auto")] == current_devices == [torch.device("cuda:1")]


@pytest.mark.slow
def test_parallel_jobs_share_two_workers(spy_options):
    arguments = f"-m flowrun train -j 2 {spy_options} seed=0,1,2 trainer.steps=5".split()
    table = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout
    assert table.count("finished") == 3
    assert len(list(Path().glob("pid-*"))) <= 2


def test_chain_validates_every_stage_before_training(cli):
    cli.assert_fails(f"chain {SHORT_TRAINING} distill.trainer.stpes=5", "Did you mean 'trainer.steps'")
    cli.assert_fails(f"chain {SHORT_TRAINING} reflow.pairs.n=0", "reflow.pairs.n=0")
    cli.assert_fails("chain model=cnf", "model=rf")
    assert not Path("outputs").exists()


def test_chain_runs_four_stages_and_resolves_output_dir_once(cli):
    cli(rf"chain name=m 'output_dir=\${{x}}-${{seed}}' {SHORT_TRAINING} describe=false {SHORT_LATER_STAGES}")
    output_directory = Path("${x}-0")
    assert list(Path().iterdir()) == [output_directory]
    assert read_json(output_directory / "m-reflow")["parent"] == "m"
    assert read_json(output_directory / "m-distill")["parent"] == "m-reflow"
    assert read_json(output_directory / "m-distill", "eval/best-n100-default.json")["network_calls"] == 1


def test_paths_that_look_like_interpolations_are_not_resolved_again(cli, monkeypatch):
    """Absolute paths include the working directory, and runs and sweeps store them."""
    Path("${x}").mkdir()
    monkeypatch.chdir("${x}")
    save_csv("t.csv", torch.randn(50, 2), "ab")
    Path("mine").mkdir()
    options = f"--config-dir mine {SHORT_TRAINING} describe=false"
    cli(rf"train -m model=rf data=table data.path=t.csv seed=0,1 'name=\${{y}}' {options}")
    cli(rf"reflow 'run=\${{y}}-seed_1' pairs.n=100 {options}")
    assert [run.name[:4] for run in RunDirectory.list_all("outputs")] == ["${y}", "${y}", "rf2-"]


def test_slurm_launcher_requires_sbatch(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    cli.assert_fails("train hydra/launcher=slurm", "no sbatch")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train hydra/launcher=slurm_nodes model=rf objective.huber=null,0.1", "bias"),
        ("train hydra/launcher=slurm data=table data.path=missing.csv", "does not exist"),
        ("chain hydra/launcher=slurm reflow.pairs.origin=dta", "Did you mean 'data'"),
        ("evaluate hydra/launcher=slurm run=missing", "no run"),
    ],
)
def test_invalid_job_is_neither_submitted_nor_trained(cli, fake_sbatch, command, message):
    cli.assert_fails(command, message)
    assert sorted(path.name for path in Path().iterdir()) == ["sbatch", "srun"]


@pytest.mark.parametrize(
    ("options", "is_submitted"),
    [
        ("+experiment=a", True),
        ("-m +experiment=a seed=0,1", True),
        ("-m +experiment=a,b", False),
        ("-m +experiment=local,b", False),
        ("-m +experiment=a,b hydra/launcher=slurm", True),
    ],
)
def test_launcher_in_experiment_file_never_trains_locally(cli, fake_sbatch, options, is_submitted):
    Path("mine/experiment").mkdir(parents=True)
    launcher = "defaults:\n  - override /hydra/launcher: slurm\n"
    for name, defaults in {"a": launcher, "b": launcher, "local": ""}.items():
        Path(f"mine/experiment/{name}.yaml").write_text(f"# @package _global_\n{defaults}name: {name}\n")
    message = "jobs failed" if is_submitted else "Pass hydra/launcher=slurm"
    cli.assert_fails(f"{SHORT_PLANAR} --config-dir mine {options}", message)
    assert Path("submitted").exists() == is_submitted
    assert RunDirectory.list_all("outputs") == []


@pytest.mark.parametrize("requeue_step", [5, 8])
def test_sigterm_then_sigusr2_saves_and_requeues(cli, monkeypatch, request, requeue_step):
    """The handlers imitate those that submitit installs in a job."""
    saved_steps = []
    take_step = Trainer.take_step

    def take_step_and_signal(self):
        step = self.state.step + 1
        if step == 5:
            signal.raise_signal(signal.SIGTERM)
        if step == requeue_step:
            saved_steps.append(read_json("outputs/x")["step"])
            signal.raise_signal(signal.SIGUSR2)
        return take_step(self)

    def requeue(number, frame):
        saved_steps.append(read_json("outputs/x")["step"])
        sys.exit("requeued")

    for number, handler in ((signal.SIGTERM, lambda number, frame: None), (signal.SIGUSR2, requeue)):
        request.addfinalizer(partial(signal.signal, number, signal.signal(number, handler)))
    monkeypatch.setattr(Trainer, "take_step", take_step_and_signal)
    command = f"{SHORT_PLANAR} name=x trainer.checkpoint_seconds=1000"
    with pytest.raises(SystemExit, match="requeued"):
        cli.run(command)
    assert saved_steps == [5 if requeue_step > 5 else 0, requeue_step]
    cli(command)
    assert f"Resuming x from step {requeue_step}." in cli.stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal_numbers", [[signal.SIGUSR2], [signal.SIGTERM, signal.SIGUSR2]])
def test_requeued_job_of_two_tasks_resumes_and_overwrites_only_once(cli, spy_options, signal_numbers):
    launcher = "hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2"
    Path("throttle").touch()
    with cli.start_process(
        f"train {spy_options} name=x overwrite=true trainer.steps=300 {launcher}",
        lambda: len(list(Path().glob("pid-*"))) == 2,
    ) as process:
        process_ids = [int(path.name.split("-")[2]) for path in Path().glob("pid-*")]
        for number in signal_numbers:
            for process_id in process_ids:
                os.kill(process_id, number)
            time.sleep(0.5)
        Path("throttle").unlink()
        assert process.wait() == 0, process.stderr.read()
    logs = "".join(path.read_text() for path in Path("outputs/.sweeps").glob("*/.submitit/*/*_0_log.err"))
    assert "Resuming x from step" in logs
    assert read_json("outputs/x")["step"] == 300


def list_run_names(cli, options):
    cli(f"runs {options}")
    return [line.split()[0] for line in cli.stdout.splitlines()[1:]]


def test_runs_filters_and_sorts(cli_with_runs):
    assert list_run_names(cli_with_runs, "where=[trainer.steps>=300] sort=-name") == ["b", "a"]
    assert list_run_names(cli_with_runs, "where=[model=rf,command!=reflow]") == ["a"]
    *names, name_without_kl = list_run_names(cli_with_runs, "sort=kl show=[trainer.lr]")
    assert name_without_kl == "c"
    assert names == sorted(names, key=lambda name: read_json(f"outputs/{name}", "metrics.json")["kl"])
    cli_with_runs.assert_fails("runs sort=trainer.step", "Did you mean 'trainer.steps'")


def test_runs_writes_csv_and_json(cli_with_runs):
    Path("outputs/cnf").rename("outputs/=cnf")
    with cli_with_runs("runs out=r.csv").open() as file:
        rows = [(row["name"], row["trainer.steps"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("'=cnf", "20"), ("a", "300")]
    (record,) = json.loads(cli_with_runs("runs where=[name=a] out=r.json").read_text())
    assert record["kl"] == read_json("outputs/a", "metrics.json")["kl"]


def test_runs_distinguishes_running_from_interrupted_by_lock(cli_with_runs):
    run = RunDirectory(Path("outputs/planar"))
    run.update_manifest(status="running")
    with run.acquire_lock():
        assert list_run_names(cli_with_runs, "where=[status=running]") == ["planar"]
    assert list_run_names(cli_with_runs, "where=[status=interrupted]") == ["planar"]


def test_tensorboard_has_each_step_once_after_resuming(cli):
    for steps in (20, 40):
        cli(f"train model=planar name=x trainer.steps={steps} trainer.tensorboard=true")
    events = EventAccumulator("outputs/x/tensorboard").Reload()
    assert [event.step for event in events.Scalars("nll")] == [10, 20, 30, 40]


@pytest.mark.slow
def test_twenty_kills_lose_no_checkpoint(cli):
    """A checkpoint is written at every step, so most kills happen during a write."""
    rng = random.Random(0)
    command = "chain name=m reflow.pairs.n=70000 distill.pairs.n=70000 evaluate.n=100"
    for prefix in ("", "reflow.", "distill."):
        command += f" {prefix}trainer.steps=200 {prefix}trainer.checkpoint_seconds=0"

    def count_progress():
        """Count the saved steps, plus one for each started stage, so that pair generation is killed too."""
        return sum(1 + read_json(path.parent)["step"] for path in Path("outputs").glob("*/run.json"))

    for threshold in sorted([*rng.sample(range(1, 580), 18), 202, 403]):
        with cli.start_process(command, lambda threshold=threshold: count_progress() >= threshold):
            time.sleep(rng.uniform(0, 0.05))
            reported_progress = count_progress()
        saved_steps = [torch.load(path)["state"]["step"] for path in Path("outputs").glob("*/state.pt")]
        assert sum(saved_steps) + len(RunDirectory.list_all("outputs")) >= reported_progress
    for output_directory in ("outputs", "uninterrupted"):
        cli(f"{command.replace('seconds=0', 'seconds=5')} output_dir={output_directory}")
    for name in ("m", "m-reflow", "m-distill"):
        assert read_json(f"outputs/{name}")["weights"] == read_json(f"uninterrupted/{name}")["weights"]
