"""An exported file equals `transport`, at any batch size, without flowrun."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import flowrun
from tests.simulators import generate_mixed_table
from tests.support import SHORT_TRAINING


def run_exported_model(path, *inputs):
    if path.suffix == ".pt2":
        return torch.export.load(path).module()(*inputs)
    session = onnxruntime.InferenceSession(path)
    feed = {argument.name: x.numpy() for argument, x in zip(session.get_inputs(), inputs, strict=True)}
    return torch.from_numpy(session.run(None, feed)[0])


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
@pytest.mark.parametrize(("run", "steps"), [("c", None), ("cnf", 2)])
def test_exported_sampler_equals_transport(cli_with_runs, run, steps, suffix):
    path = cli_with_runs(f"export run={run} steps={steps or 'null'} out=s{suffix}")
    for noise in (torch.randn(1, 2), torch.randn(50, 2)):
        expected = flowrun.load(run).transport(noise, steps=steps)
        torch.testing.assert_close(run_exported_model(path, noise), expected, rtol=0, atol=1e-4)
    assert str(Path(flowrun.__file__).parent).encode() not in path.read_bytes()


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_exported_conditional_table_sampler_equals_quantized_transport(cli, suffix):
    generate_mixed_table().write_csv("t.csv")
    data = "data=table data.path=t.csv data.condition=[count]"
    cli(f"train model=rf {data} name=t describe=false {SHORT_TRAINING}")
    trained = flowrun.load("t")
    noise = torch.randn(200, 3)
    given = torch.randint(4, (200, 1)).double()
    expected = trained.transform.quantize(trained.transport(noise.double(), steps=2, given=given))
    actual = run_exported_model(cli(f"export run=t steps=2 out=s{suffix} rounded=true"), noise, given)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
    if suffix == ".onnx":
        metadata = onnxruntime.InferenceSession("s.onnx").get_modelmeta().custom_metadata_map["flowrun.json"]
        assert json.loads(metadata)["categories"] == trained.categories


@pytest.mark.slow
def test_exported_file_runs_without_flowrun(cli_with_runs):
    cli_with_runs("export run=c out=s.pt2")
    code = (
        "import sys; sys.modules['flowrun'] = None; import numpy, torch; "
        "numpy.save('x.npy', torch.export.load('s.pt2').module()(torch.ones(4, 2)).detach())"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_allclose(np.load("x.npy"), flowrun.load("c").transport(torch.ones(4, 2)), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("run=a", "steps=50"),
        ("run=c steps=2", "distilled for steps=1"),
        ("run=planar", "model=rf"),
        ("run=c out=s.pt", ".onnx"),
    ],
)
def test_export_rejects_invalid_options(cli_with_runs, options, message):
    cli_with_runs.assert_fails(f"export out=s.pt2 {options}", message)
