"""Download data and weights, for machines that have no network."""

from flowrun.core.devices import CPU
from flowrun.core.types import Config
from flowrun.core.validation import call_with_options
from flowrun.data.images.cifar10 import CIFAR10
from flowrun.data.images.fashion_mnist import FashionMNIST
from flowrun.models import pretrained


def main(what: list[str], data: Config, output_dir: str, device: str) -> None:
    loaders = {
        "cifar10": lambda: call_with_options(CIFAR10, data, "data."),
        "fashion_mnist": lambda: call_with_options(FashionMNIST, data, "data."),
        "dinov2": lambda: pretrained.DINOv2(32, CPU),
        "inception": lambda: pretrained.Inception(None, CPU),
        "lpips": lambda: pretrained.LPIPS((3, 32, 32)),
    }
    for name in what:
        if name in loaders:
            loaders[name]()
        else:
            pretrained.load_timm_model(name)
        print(f"{name} is downloaded.")
