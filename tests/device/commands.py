"""Run commands with the simulated device as the accelerator, and print a JSON report of each."""

import json
import sys
import traceback

import torch

from flowrun.core import devices
from tests.device.simulation import DeviceTensor, register_device
from tests.stored_runs.generate import create_backbone


def main(commands):
    device = register_device()
    devices.select_device = lambda name: devices.CPU if name == "cpu" else device
    # Imported late, so that they bind the replaced `select_device`.
    from flowrun.evaluation import plots, run_plots
    from flowrun.models import pretrained
    from tests.support import CliRunner

    pretrained.load_timm_model = create_backbone
    plots.plot_loss_history = run_plots.save_diagnostic_plots = lambda *arguments: None
    torch.set_num_threads(1)
    reports = {}
    for command in commands:
        DeviceTensor.operation_count = 0
        error = None
        try:
            CliRunner()(command)
        except Exception:
            error = traceback.format_exc()
        reports[command] = {"error": error, "operation_count": DeviceTensor.operation_count}
    print(json.dumps(reports))


if __name__ == "__main__":
    main(sys.argv[1:])
