"""Preemption of one job of a sweep on a real one-node Slurm. `make test-slurm` runs this, as root."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import read_json

pytestmark = pytest.mark.slurm

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=requeue_delay=0,sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=immediate Nodes={host} Default=YES PriorityTier=1
PartitionName=graceful Nodes={host} PriorityTier=1 GraceTime=10
PartitionName=urgent Nodes={host} PriorityTier=2
"""
TIMEOUT_SECONDS = 150


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_command(command):
    return subprocess.run(command.split(), capture_output=True, text=True).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def read_job_logs():
    return "".join(path.read_text() for path in Path("outputs/.sweeps").glob("*/.submitit/*/*_log.err"))


@pytest.fixture
def slurm(cli, monkeypatch):
    """Start Slurm on loopback, with its logs in the working directory of `cli`."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    assert os.geteuid() == 0 and shutil.which("slurmctld"), "As root: apt-get install slurm-wlm"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = socket.gethostname().split(".")[0]
        ports = [find_free_port(), find_free_port()]
        (directory / "slurm.conf").write_text(
            SLURM_CONFIG.format(directory=directory, host=host, ports=ports)
        )
        (directory / "munge.key").write_bytes(os.urandom(128))
        (directory / "munge.key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        munge_files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
        for daemon in (
            ["munged", "-F", "-f", f"--socket={directory}/munge.socket", *munge_files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            log_file = stack.enter_context(open(f"{daemon[0]}.log", "w"))
            process = stack.enter_context(subprocess.Popen(daemon, stderr=log_file))
            stack.callback(process.terminate)
            wait_until((directory / "munge.socket").exists)
        wait_until(lambda: "idle" in run_command("sinfo -h"))
        yield
        run_command("scancel --user=root")
        wait_until(lambda: not run_command("squeue -h"))


@pytest.mark.parametrize("partition", ["immediate", "graceful"])
def test_preempted_job_gives_same_weights_as_uninterrupted_job(cli, slurm, spy_options, partition):
    """With a GraceTime, Slurm sends SIGTERM early, and does not requeue a job that then exits."""
    command = f"train {spy_options} trainer.steps=3000 trainer.checkpoint_seconds=1 describe=false"
    resources = ("gpus_per_node=null", "cpus_per_task=1", "mem_gb=1", f"partition={partition}")
    launcher = "hydra/launcher=slurm " + " ".join(f"hydra.launcher.{option}" for option in resources)
    runs = [Path(f"outputs/s-seed_{seed}") for seed in (0, 1)]
    Path("throttle").touch()
    with cli.start_process(
        f"{command} seed=0,1 name=s {launcher}", lambda: all((run / "state.pt").exists() for run in runs)
    ) as sweep:
        subprocess.run(["sbatch", "--partition=urgent", "--mem=1", "--wrap=touch preempted"], check=True)
        wait_until(Path("preempted").exists)
        Path("throttle").unlink()
        assert sweep.wait(600) == 0, sweep.stderr.read()
    assert "PREEMPTION" in read_job_logs()
    assert "Resuming s-seed_" in read_job_logs()
    for seed, run in enumerate(runs):
        assert read_json(run)["weights"] == read_json(cli(f"{command} seed={seed}"))["weights"]
