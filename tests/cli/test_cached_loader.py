"""The cache of composed groups, against Hydra's own composition."""

import shutil

import pytest
from omegaconf import OmegaConf

from flowrun.config.compose import Composer, get_composer
from flowrun.config.instantiate import get_packaged_config_directory


def convert_to_options(composed):
    config = OmegaConf.to_container(composed)
    return config | {"hydra": config["hydra"]["runtime"]["choices"]}


def test_cached_configs_equal_those_of_hydra():
    composer = get_composer("train")
    for arguments in (
        ["trainer.steps=3", "model=rf", "+data.extra=[1,2]", "~trainer.clip", "name=a${seed}"],
        ["model=rf"],  # the same choices, without the earlier options
        ["data.noise=0.3", "data={noise:0.2}", "model=rf"],
        ["data@source=gaussians", "source.deviations=2", "model=rf"],
    ):
        expected = convert_to_options(composer.load_config(arguments))
        assert convert_to_options(composer.load_cached_config(arguments)) == expected


def test_an_edited_packaged_file_is_read_again(tmp_path, monkeypatch):
    directory = shutil.copytree(get_packaged_config_directory(), tmp_path / "conf")
    for module in ("compose", "cached_loader"):
        monkeypatch.setattr(f"flowrun.config.{module}.get_packaged_config_directory", lambda: directory)
    composer = Composer("train", None)
    assert composer.load_cached_config(["data=moons"]).data.noise == pytest.approx(0.1)
    path = directory / "data/moons.yaml"
    path.write_text(path.read_text("utf-8").replace("noise: 0.1", "noise: 0.3"), "utf-8")
    assert composer.load_cached_config(["data=moons"]).data.noise == pytest.approx(0.3)
