"""The built wheel has every file that the program needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_wheel_has_every_package_file_and_runs_outside_checkout(tmp_path):
    source_directory = tmp_path / "source"
    site_directory = tmp_path / "site"
    for name in ("flowrun", "conf"):
        shutil.copytree(ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    code = "from setuptools import build_meta; build_meta.build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", code], cwd=source_directory, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("dist/*.whl")), site_directory, "zip")
    for name, package in (("flowrun", "flowrun"), ("conf", "flowrun/conf")):
        for path in (source_directory / name).rglob("*.*"):
            assert (site_directory / package / path.relative_to(source_directory / name)).exists(), path

    command = [sys.executable, "-m", "flowrun", "train", "model=rf", "--cfg", "job"]
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    assert b"RectifiedFlow" in subprocess.check_output(command, cwd=tmp_path, env=environment)
