"""Helpers that run flowrun and build its components."""

import contextlib
import hashlib
import io
import json
import math
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch

from flowrun.cli.main import main
from flowrun.config.compose import get_composer
from flowrun.config.instantiate import instantiate
from flowrun.config.overrides import Overrides
from flowrun.pipelines.sizing import DataSize, resolve_automatic_options

SHORT_TRAINING = "trainer.steps=20 trainer.batch_size=32"
TINY_UNET = "field.width=16 field.multipliers=[1] field.patch=2"


class CliRunner:
    """Runs commands, and keeps the `stdout` and `stderr` of the latest one."""

    def run(self, command):
        """Run `command` in this process, and return its exit status."""
        with (
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            status = main(shlex.split(command))
        self.stdout = stdout.getvalue()
        self.stderr = stderr.getvalue()
        return status

    def __call__(self, command):
        """Run a `command` that must succeed, and return the last line of its output as a path."""
        assert self.run(command) == 0, self.stderr
        return Path(self.stdout.splitlines()[-1]) if self.stdout else None

    def assert_fails(self, command, *fragments):
        """Assert that `command` exits with status 1 and an error that contains all `fragments`."""
        assert self.run(command) == 1, self.stderr
        message = self.stderr.splitlines()[-1]
        assert message.startswith("error: ") and all(fragment in message for fragment in fragments), message

    @contextlib.contextmanager
    def start_process(self, command, is_ready):
        """Run `command` in a subprocess, yield that once `is_ready()` is true, and kill it afterwards."""
        arguments = [sys.executable, "-m", "flowrun", *shlex.split(command)]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            try:
                while not is_ready():
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.002)
                yield process
            finally:
                process.kill()


def read_json(run, file_name="run.json"):
    return json.loads((Path(run) / file_name).read_text("utf-8"))


def hash_files(directory):
    """Return the hash of each file below `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).digest() for path in paths}


def list_choices(group):
    return get_composer("train").list_choices(group)


def compose_config(*arguments):
    """Return the config of `flowrun train` with the overrides in `arguments`, sized for 2-D data."""
    config = get_composer("train").compose(Overrides(arguments)).config
    return resolve_automatic_options(config, DataSize(2, 0, math.inf))


def build_component(group, choice, *arguments, **context):
    return instantiate(compose_config(f"{group}={choice}", *arguments)[group], group, **context)


def perturb_parameters(module, scale=0.1):
    """Add noise to the parameters, because a new flow is the identity, which would pass most tests."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(scale * torch.randn_like(parameter))
    return module


def compute_jacobians(function, x):
    """Return the Jacobian of `function` at each row of `x`."""
    return torch.autograd.functional.jacobian(lambda x: function(x).sum(0), x).swapaxes(0, 1)


def create_grid(low, high, size):
    """Return the cell centers of a square grid of `size` cells a side, and the area of one cell."""
    centers = low + (torch.arange(size, dtype=torch.float64) + 0.5) * (high - low) / size
    return torch.cartesian_prod(centers, centers), ((high - low) / size) ** 2


def save_csv(path, rows, names):
    lines = [",".join(names), *(",".join(map(repr, row)) for row in rows.tolist())]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
