"""The manual, followed from its first page to its last in one directory, with small runs and no downloads."""

import inspect
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import flowrun
from flowrun.config.compose import Composer
from flowrun.core.types import flatten_config
from flowrun.inference.images import TrainedImageFlow
from flowrun.inference.tables import TrainedTableFlow
from tests import reference
from tests.support import save_csv

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGE_NAMES = re.findall(r"^\| \[.+?\]\((docs/.+?)\)", README.read_text("utf-8"), re.M)
PAGES = [README, *(ROOT / name for name in PAGE_NAMES)]
EXAMPLE = re.compile(
    r"(?:`(?P<file>[^`]+\.(?:py|yaml))`[^`\n]*:\n\n)?```(?:python|yaml)\n(?P<code>(?s:.*?))```"
    r"|^ {4,}(?:torchrun .*-m )?flowrun (?P<command>.*?)(?: +#.*)?$",
    re.M,
)
SMALL_VALUES = {
    "trainer": {"steps": 2, "batch_size": 8, "snapshots": 0},
    "pairs": {"n": 16, "steps": 1},
    "field": {"width": 16, "multipliers": [1], "blocks": 1},
    "model": {"tolerance": 0.1},
    "task": {"classifier_steps": 2},
    "objective": {"lpips": False},
}


@pytest.fixture
def small_configs(monkeypatch):
    """Shrink every composed config."""
    compose = Composer.compose

    def compose_small(composer, overrides, *arguments, **options):
        if composer.command == "figure":
            overrides = overrides.with_values({"scale": "draft"})
        composition = compose(composer, overrides, *arguments, **options)
        config = composition.config
        for key, values in SMALL_VALUES.items():
            node = config.get(key) or {}
            node.update({name: value for name, value in values.items() if name in node})
        needs_metrics = config.get("name") == "a" or composition.choices.get("task") == "adapt"
        values = {"describe": needs_metrics, "n": 10, "frames": 2}
        values |= {"steps": 1} if config.get("steps") else {}
        return replace(composition, config=config | {key: values[key] for key in values.keys() & config})

    monkeypatch.setattr(Composer, "compose", compose_small)


@pytest.fixture
def docs_workspace(
    cli, small_configs, small_backbone, small_cifar10, small_fashion_mnist, ddpm_directory, monkeypatch
):
    """A `CliRunner` beside the user's files that the manual names."""
    random = np.random.default_rng(0)
    for network in ("Inception", "LPIPS"):
        monkeypatch.setattr(f"flowrun.models.pretrained.{network}", lambda *arguments: None)
    shutil.move(ddpm_directory, Path("google", "ddpm-cifar10-32"))
    for name in ("rows", "new"):
        save_csv(f"{name}.csv", random.normal(size=(40, 2)), "ab")
    for name in ("labeled", "shifted"):
        save_csv(f"{name}.csv", np.c_[random.normal(size=(40, 2)), np.arange(40) % 2], "aby")
    domains = (f"OfficeHome/{domain}/{label}" for domain in ("Product", "Clipart") for label in "ab")
    for directory in map(Path, ("winter", "summer", *domains)):
        directory.mkdir(parents=True)
        for name in ("lake", *"abcdefghi"):
            pixels = random.integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(directory / f"{name}.jpg")
    return cli


def test_every_command_and_example_runs(docs_workspace):
    namespace = {}
    commands = set()
    for example in (example for page in PAGES for example in EXAMPLE.finditer(page.read_text("utf-8"))):
        if example["command"]:  # in this process, because tests/cluster covers the launchers
            docs_workspace(re.sub(r"hydra[./]launcher\S+", "", example["command"]).replace("-j 4", "-m"))
            commands.add(example["command"].split()[0])
        elif example["file"]:
            Path(example["file"]).parent.mkdir(parents=True, exist_ok=True)
            Path(example["file"]).write_text(example["code"], encoding="utf-8")
        else:
            exec(example["code"], namespace)
    assert commands >= {
        "train",
        "reflow",
        "distill",
        "chain",
        "sample",
        "score",
        "report",
        "figure",
        "animate",
    }


def test_the_readme_lists_every_page_and_every_link_resolves():
    assert {*PAGES} == {README, *ROOT.glob("docs/*.md")}
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
                assert anchor in anchors, (page, anchor)


@pytest.mark.slow
def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text("utf-8") == reference.format_page(), "Run `make reference`."


def test_the_reference_describes_every_key_of_every_config_file():
    rows = re.findall(
        r"^\| `(.+?)` \| `.*` \| (.*) \|$", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
    )
    assert [key for key, description in rows if not re.fullmatch(r"[A-Z].+ .+\.", description)] == []
    for path in (ROOT / "conf").rglob("*.yaml"):
        directory = path.relative_to(ROOT / "conf").parts[0]
        is_group = directory in reference.GROUPS and "@package _global_" not in path.read_text("utf-8")
        prefix = f"{directory}." if is_group else "data." * path.stem.endswith("_format")
        keys = flatten_config(yaml.safe_load(path.read_bytes()) or {}, prefix)
        expected = {key for key in keys if not re.search(r"defaults$|_target_$|(^|\.)hydra\.", key)}
        if directory != "hydra":
            assert expected <= {key for key, _ in rows}, path


def test_the_documented_signatures_are_the_real_ones():
    sections = (ROOT / "docs/python.md").read_text("utf-8").split("\n## ")[1:4]
    for section, owner in zip(sections, (flowrun, TrainedTableFlow, TrainedImageFlow), strict=True):
        signatures = re.findall(r"^\| `(\w+)(\(.*?\))` \|", section, re.M)
        assert len(signatures) >= 5
        for name, documented in signatures:
            parameters = inspect.signature(getattr(owner, name)).parameters.values()
            actual = inspect.Signature(
                [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
            )
            assert documented == str(actual).replace("'", '"')
