"""Write the stored-run fixtures of one format version.

Run this file with the release that introduced the format, in an empty directory:

    python generate.py

It uses only the documented interface. Copy the directory to tests/stored_runs/format<N>, and never
regenerate it: the fixtures stand for what users have stored.
"""

import json
import shlex
import shutil
import signal
import sys
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from io import StringIO
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import nn
from tqdm import tqdm

import flowrun

SHORT = "trainer.steps=30 trainer.batch_size=16 describe=false"
MLP = "field.width=16 field.depth=2"
TABLE = "data=table data.path=people.csv data.condition=[age,site]"
UNET = "field.width=8 field.multipliers=[1] trainer.snapshots=0 trainer.steps=6 trainer.batch_size=4"
IMAGES = f"data=images data.resolution=8 {UNET} device=cpu describe=false"
IMAGE_CHILD = "pairs.n=12 pairs.steps=2 trainer.snapshots=0 trainer.steps=4 trainer.keep=last"
TRANSLATE = f"train task=translate {IMAGES} data.path=photos/bright source.path=photos/dark"
COMMANDS = {
    "cnf": f"train model=cnf data=moons field.width=8 field.hidden=8 {SHORT}",
    "adjoint": f"train field=mlp solver=adjoint solver.tolerance=0.01 {MLP} {SHORT} name=adjoint",
    "planar": f"train model=planar data=u1 model.depth=4 {SHORT} name=planar",
    "rf": f"train model=rf data=circles coupling=ot {MLP} {SHORT} name=rf",
    "reflow": f"reflow run=rf pairs.n=100 {SHORT} name=reflow",
    "unnamed_reflow": f"reflow run=rf pairs.n=60 seed=1 {SHORT}",
    "distilled": f"distill run=reflow steps=2 pairs.n=100 {SHORT} name=distilled",
    "kernel": "train model=kernel model.pairs=200 model.steps=10 describe=false name=kernel",
    "kernel_distilled": f"distill run=kernel pairs.n=50 {MLP} {SHORT} name=kernel_distilled",
    "table": f"train model=rf {TABLE} {MLP} {SHORT} trainer.keep=last",
    "custom": f"train --config-dir custom model=rf data=wave {MLP} {SHORT} name=custom",
    "adaptation": "train task=adapt data=table data.path=labelled.csv source.path=shifted.csv "
    f"field.width=16 {SHORT} name=adaptation",
    "image": f"train model=rf {IMAGES} data.path=photos data.labels=true",
    "image_reflow": f"reflow run={{image}} {IMAGE_CHILD} device=cpu describe=false name=image_reflow",
    "imported": "import from=ddpm device=cpu name=imported",
    "translation": f"{TRANSLATE} task.classifier_steps=4 name=translation",
}
INTERRUPTED_COMMANDS = {
    "interrupted": f"train model=cnf {TABLE} field.width=8 field.hidden=8 {SHORT} trainer.validate_every=5 "
    "trainer.keep=last name=interrupted",
    "interrupted_reflow": f"reflow run=rf pairs.n=100 {SHORT} trainer.validate_every=5 trainer.keep=last "
    "name=interrupted_reflow",
}
INTERRUPT_STEP = 12
WAVE_MODULE = """import torch

from flowrun.data import Distribution


class Wave(Distribution):
    def sample(self, n):
        x = 3 * torch.randn(n)
        return torch.stack([x, x.sin() + 0.1 * torch.randn(n)], dim=1)
"""


def create_backbone(name, **options):
    """Return a small, fixed network that replaces a download from timm."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Conv2d(3, 8, 4, 4),
            nn.BatchNorm2d(8),
            nn.Conv2d(8, 8, 1),
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
    network.pretrained_cfg = {"mean": [0.5] * 3, "std": [0.25] * 3}
    return network.eval()


def write_inputs():
    import diffusers

    random = np.random.default_rng(0)
    lines = ["id,day,site,kind,age,income,visits,score,voltage"]
    for index in range(120):
        kind = "unique" if index == 7 else random.choice(["a", "b", "c"])
        income = "" if index % 30 == 3 else f"{random.lognormal(10, 0.6):.2f}"
        site = random.choice(["north", "south"])
        numbers = f"{random.uniform(20, 70):.1f},{income},{random.poisson(2)},{random.normal():.6f}"
        lines.append(f"{index},2024-01-{1 + index % 28:02},{site},{kind},{numbers},230")
    Path("people.csv").write_text("\n".join(lines) + "\n")
    for name, shift in (("labelled", 0), ("shifted", 2)):
        rows = np.c_[random.normal(size=(40, 2)) + shift, np.arange(40) % 2]
        np.savetxt(f"{name}.csv", rows, "%.4g", ",", header="a,b,y", comments="")
    for name, level in (("dark", 40), ("bright", 215)):
        Path("photos", name).mkdir(parents=True)
        for index in range(10):
            pixels = level + random.integers(-20, 20, (8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{index}.png")
    Path("custom/data").mkdir(parents=True)
    Path("custom/data/wave.yaml").write_text("_target_: wave_data.Wave\n")
    Path("wave_data.py").write_text(WAVE_MODULE)
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "layers_per_block": 1}
    diffusers.UNet2DModel(
        8, block_out_channels=[4], norm_num_groups=2, attention_head_dim=4, **blocks
    ).save_pretrained("ddpm/unet")
    diffusers.DDPMScheduler(100).save_pretrained("ddpm/scheduler")


def run_command(command, expected_status=0):
    """Run a command in this process, and return the name of the run that it prints."""
    (entry_point,) = entry_points(group="console_scripts", name="flowrun")
    with redirect_stdout(StringIO()) as output:
        assert entry_point.load()(shlex.split(command)) == expected_status
    return Path(output.getvalue().strip()).name


def interrupt_command(command):
    update = tqdm.update

    def update_and_signal(bar, count=1):
        update(bar, count)
        if bar.unit == "step" and bar.n == INTERRUPT_STEP:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(tqdm, "update", update_and_signal):
        run_command(command, expected_status=130)


def record_outputs(directory):
    """Return seeded samples of a run, and the transports and densities of fixed inputs."""
    flow = flowrun.load(directory, trust=True, device="cpu")
    options = {"steps": None if "planar" in directory or "distilled" in directory else 3}
    context = {}
    if getattr(flow, "conditions", None):
        context = {"given": {"age": 45.0, "site": "south"}}
    elif getattr(flow, "classes", None):
        context = {"label": "dark"}
    samples = flow.sample(2, seed=0, **options, **context)
    context.pop("given", None)
    record = {"options": options | context, "samples": samples.tolist()}
    if "distilled" in directory or "translation" in directory:
        latents = samples
    else:
        latents = flow.transport(samples, reverse=True, **options, **context)
    record["latents"] = latents.tolist()
    record["transported"] = flow.transport(latents, **options, **context).tolist()
    if not any(
        word in directory for word in ("distilled", "kernel", "translation", "adaptation", "imported")
    ):
        record["log_prob"] = flow.log_prob(samples, **context).tolist()
    return record


def main():
    write_inputs()
    fixtures = {}
    names = {}
    with mock.patch("timm.create_model", create_backbone):
        for key, template in COMMANDS.items():
            command = template.format(**names)
            names[key] = run_command(command)
            fixtures[key] = {
                "command": command,
                "name": names[key],
                **record_outputs(f"outputs/{names[key]}"),
            }
    for key, command in INTERRUPTED_COMMANDS.items():
        interrupt_command(command)
        fixtures[key] = {"command": command, "name": key, **record_outputs(f"outputs/{key}")}
        run_command(f"{command} name=uninterrupted")
        fixtures[key]["resumed"] = record_outputs("outputs/uninterrupted")
        shutil.rmtree("outputs/uninterrupted")
    entries = (f"{json.dumps(key)}: {json.dumps(fixture)}" for key, fixture in fixtures.items())
    Path("expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    for path in Path("outputs").glob("*/.lock"):
        path.unlink()


if __name__ == "__main__":
    sys.exit(main())
