"""Export of an image generator."""

import pytest
import torch

import flowrun
from flowrun.core.precision import full_precision
from tests.cli.test_export import run_exported_model


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
@pytest.mark.slow
def test_exported_generator_equals_transport(image_cli, suffix):
    noise = torch.randn(5, 3, 8, 8)
    with full_precision():
        expected = flowrun.load("c").transport(noise, label=1)
    path = image_cli(f"export run=c out=s{suffix}")
    actual = run_exported_model(path, noise, torch.ones(5, dtype=torch.int64))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
