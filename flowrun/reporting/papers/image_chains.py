"""The chains of runs that the figures of images show, and the metrics of those runs."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from flowrun.config.overrides import Overrides
from flowrun.core.devices import count_parameters, select_device
from flowrun.core.errors import ConfigError, DataError, RunConflictError, RunNotFoundError
from flowrun.core.types import Checkpoint, Config, flatten_config
from flowrun.data.images.transform import Rounding
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import metrics
from flowrun.evaluation.feature_metrics import (
    FeatureStatistics,
    compute_frechet_distance,
    compute_knn_coverage,
)
from flowrun.evaluation.images import compute_reference_statistics, compute_sample_statistics
from flowrun.inference.images import TrainedImageFlow
from flowrun.models.flows.base import SolveOptions
from flowrun.models.pretrained import DINOv2, FeatureExtractor, Inception
from flowrun.pipelines import datasets
from flowrun.pipelines.checkpoints import load_flow
from flowrun.reporting.papers.estimates import Estimate
from flowrun.reporting.papers.experiments import ExperimentCache, get_run_key
from flowrun.runs.directory import RunDirectory

BASELINE_INTERPOLANTS = {"VE": "ve", "VP": "vp", "sub-VP": "sub_vp"}
BASELINE_CONFIG_KEYS = ("seed", "model", "field", "coupling", "objective", "trainer")
MAX_STRAIGHTNESS_SAMPLES = 64


PUBLIC_DATASETS = {"CIFAR10": ("cifar10", "CIFAR-10"), "FashionMNIST": ("fashion_mnist", "Fashion-MNIST")}


def identify_dataset(node: Config) -> tuple[str, str]:
    """Return the `data` choice and the title of a `data` or `source` node of images."""
    return PUBLIC_DATASETS.get(node["_target_"].rpartition(".")[2]) or ("images", Path(node["path"]).name)


@dataclass(frozen=True)
class SampleQuality:
    distance: Estimate
    recall: float
    inception_score: float | None
    network_calls: int


class ImageChain:
    """The chain that ends in the user's run `reference`, or one on the scale's data if that is None.

    Flows have the paper's names: "1-RF", "2-RF" and so on, or a key of `BASELINE_INTERPOLANTS`. One that
    does not exist is trained on first use.
    """

    task_name = "generate"
    run_kind = "image"  # the key of its overrides in `scale.options`
    data_roles: tuple[str, ...] = ("data",)

    def __init__(self, cache: ExperimentCache, reference: str | None) -> None:
        self.cache = cache
        self.is_user_chain = reference is not None
        self.runs_by_rank: dict[int, RunDirectory] = {}
        self.distilled_runs: dict[str, RunDirectory] = {}  # by the name of the parent flow
        if reference is None:
            self.runs_by_rank[1] = self.create_first_run()
        else:
            self.add_user_runs(RunDirectory.find(reference, cache.output_dir))
        self.first_run = self.runs_by_rank[1]
        self.first_flow = cache.load_image_flow(self.first_run)
        self.image_shape = self.first_flow.transform.shape
        self.is_imported = self.first_run.manifest.command == "import"
        self.data_location: Config = {}
        if "root" in self.first_run.config["data"]:
            self.data_location["root"] = cache.inputs.data["root"]
        self.config = datasets.relocate_data(self.first_run, self.data_location, {})

    def add_user_runs(self, last_run: RunDirectory) -> None:
        """Use `last_run` and its ancestors as the stages of this chain, after validating them."""
        name = last_run.name
        kind = load_flow(last_run, self.cache.trust, self.cache.device).transform.kind
        if kind != "image" or last_run.task_name != self.task_name:
            raise ConfigError(
                f"This figure requires a flow of images with task={self.task_name}, and '{name}' has {kind} "
                f"data with task={last_run.task_name}. Name another run, or none to train one."
            )
        if last_run.is_stale() or last_run.get_status() != "finished":
            raise RunConflictError(
                f"'{name}' is stale or unfinished. Repeat its command, with overwrite=true if it is stale."
            )
        if not last_run.config["data"]:
            raise DataError(f"'{name}' has no data. Import it again with data=cifar10 or data=images.")
        for run in (last_run, *last_run.list_ancestors()):
            if run.manifest.model == "rf":
                self.runs_by_rank[run.manifest.rank] = run
        if 1 not in self.runs_by_rank:
            raise RunNotFoundError(
                f"The 1-rectified flow that '{name}' descends from is missing. Move the runs of its chain "
                "back into one directory."
            )
        is_distilled_on_pairs = last_run.manifest.model == "distilled" and "coupling" not in last_run.config
        if is_distilled_on_pairs and last_run.config["model"]["steps"] == 1:
            self.distilled_runs[f"{last_run.manifest.rank}-RF"] = last_run

    def get_task_options(self) -> Config:
        return {"model": "rf"}

    def create_first_run(self) -> RunDirectory:
        return self.cache.train_flow(self.create_default_overrides())

    def create_default_overrides(self) -> Overrides:
        """Return the overrides of a first flow on the scale's data set."""
        options = self.get_task_options() | {
            "data": self.cache.scale.dataset,
            "data.root": self.cache.inputs.data["root"],
        }
        return self.cache.scale.create_overrides(self.run_kind, options)

    def create_baseline_overrides(self) -> Overrides:
        """Return overrides that repeat the first flow's training, or the scale's if that was imported."""
        if not self.is_user_chain:
            return self.create_default_overrides()
        nodes = {"data": self.config["data"]}
        if "path" in nodes["data"]:  # without the option, the files alone would decide
            nodes["data"] = nodes["data"] | {"channels": self.image_shape[0]}
        choices = self.get_task_options() | {"data": identify_dataset(nodes["data"])[0]}
        if self.is_imported:
            overrides = self.cache.scale.create_overrides(self.run_kind, choices)
        else:
            overrides = Overrides(values=choices | {"recipe": self.first_run.manifest.recipe})
            nodes |= {key: self.config[key] for key in BASELINE_CONFIG_KEYS}
        # The plus sign also sets the options that the recipe's own choices lack.
        return overrides.with_values(flatten_config(nodes, prefix="+"))

    def create_child_overrides(self, command: str) -> Overrides:
        """Return the overrides of `command`, which is reflow or distill."""
        location = flatten_config(self.data_location, prefix="data.")
        return self.cache.scale.create_overrides(f"{self.run_kind}_{command}", location)

    def get_or_train_run(self, name: str) -> RunDirectory:
        """Return the run of the flow `name`."""
        if name in BASELINE_INTERPOLANTS:
            interpolant = {"interpolant": BASELINE_INTERPOLANTS[name]}
            return self.cache.train_flow(self.create_baseline_overrides().with_values(interpolant))
        rank = int(name.removesuffix("-RF"))
        if rank not in self.runs_by_rank:
            parent = self.get_or_train_run(f"{rank - 1}-RF")
            self.runs_by_rank[rank] = self.cache.reflow_flow(parent, self.create_child_overrides("reflow"))
        return self.runs_by_rank[rank]

    def get_or_distill_run(self, name: str) -> RunDirectory:
        """Return the run that distills the flow `name` to one step."""
        if name not in self.distilled_runs:
            parent = self.get_or_train_run(name)
            self.distilled_runs[name] = self.cache.distill_flow(
                parent, self.create_child_overrides("distill")
            )
        return self.distilled_runs[name]

    def load_flow(self, name: str) -> TrainedImageFlow:
        return self.cache.load_image_flow(self.get_or_train_run(name))

    @cached_property
    def training_data(self) -> TrainingData:
        return datasets.reload_data(self.first_run, self.config, with_source="source" in self.data_roles)

    @property
    def step_count(self) -> int:
        """The number of Euler steps for the images that a figure shows."""
        return max(self.cache.scale.euler_steps)

    def describe_dataset(self, role: str) -> str:
        node = self.config[role]
        _, name = identify_dataset(node)
        return f"{name} ({', '.join(node['classes'])})" if node.get("classes") else name

    def describe_setup(self) -> str:
        """Return the sentences of a caption that name the data and the first flow."""
        dataset_names = " to ".join(self.describe_dataset(role) for role in self.data_roles)
        details = [repr(self.first_run.name)] if self.is_user_chain else []
        details.append(f"{count_parameters(self.first_flow.flow) / 1e6:.3g} million parameters")
        if self.is_imported:
            details.append("imported")
        else:
            batch_size = self.config["trainer"]["batch_size"]
            details.append(f"{self.first_run.manifest.step:,} steps of {batch_size}")
        return f"Data: {dataset_names} at {self.image_shape[1]} pixels. First flow: {', '.join(details)}."

    @property
    def uses_inception(self) -> bool:
        return self.cache.scale.features == "inception"

    @property
    def distance_title(self) -> str:
        return "FID" if self.uses_inception else "DINOv2 distance"

    @cached_property
    def extractor(self) -> FeatureExtractor:
        device = select_device(self.cache.device)
        return Inception(None, device) if self.uses_inception else DINOv2(self.image_shape[1], device)

    def measure_quality(
        self, run: RunDirectory, checkpoint: Checkpoint = "best", steps: int | None = None
    ) -> SampleQuality:
        """Return the sample quality of `run` in `steps` Euler steps, by default with the flow's own solve."""
        n = self.cache.scale.images
        rounding: Rounding = "truncate" if run.manifest.recipe == "paper" else "round"

        def compute_quality() -> Config:
            trained = self.cache.load_image_flow(run, checkpoint)
            real = compute_reference_statistics(self.extractor, self.training_data.data, self.image_shape, n)
            (generated,), call_count = compute_sample_statistics(
                trained, [self.extractor], n, SolveOptions(steps=steps), 0.0, rounding
            )

            def compute_distance(features: Tensor) -> float:
                statistics = FeatureStatistics()
                statistics.update(features)
                return compute_frechet_distance(real, statistics)

            # Beyond the number of stored features, this overestimates the error.
            replicates = Estimate.from_statistic(compute_distance, generated.stored_features).replicates
            distance = Estimate(compute_frechet_distance(real, generated), replicates)
            recall = compute_knn_coverage(real.stored_features, generated.stored_features)
            return asdict(SampleQuality(distance, recall, generated.inception_score, call_count))

        key = ("sample quality", get_run_key(run), checkpoint, steps, n, self.cache.scale.features)
        return msgspec.convert(self.cache.get_or_compute(compute_quality, *key), SampleQuality)

    def measure_straightness(self, run: RunDirectory, checkpoint: Checkpoint = "best") -> Estimate:
        """Return the straightness of `run`, divided by the number of values in an image."""
        n = min(MAX_STRAIGHTNESS_SAMPLES, self.cache.scale.images)
        steps = self.step_count

        def compute_straightness() -> list[float]:
            trained = self.cache.load_image_flow(run, checkpoint)
            x0, cond = trained.sample_source(n, seed=0)
            trajectories = trained.compute_trajectories(x0, steps + 1, SolveOptions(steps=steps), cond)
            terms = metrics.compute_straightness_terms(trajectories.swapaxes(0, 1))
            return (terms.mean(1) / trained.transform.dim).tolist()

        key = ("straightness of each sample", get_run_key(run), checkpoint, steps, n)
        return Estimate.from_mean(torch.tensor(self.cache.get_or_compute(compute_straightness, *key)))


class TranslationChain(ImageChain):
    """A chain that translates images, by default between the scale's `translation_classes`."""

    task_name = "translate"
    run_kind = "translation"
    data_roles = ("source", "data")

    def get_task_options(self) -> Config:
        source_class, data_class = self.cache.scale.translation_classes
        return {"task": "translate", "source.classes": [source_class], "data.classes": [data_class]}


class TeacherChain(ImageChain):
    """The scale's pretrained `teacher`, imported with CIFAR-10 as its data."""

    def create_first_run(self) -> RunDirectory:
        values = {
            "from": self.cache.scale.teacher,
            "data": "cifar10",
            "data.root": self.cache.inputs.data["root"],
        }
        return self.cache.import_flow(Overrides(values=values))
