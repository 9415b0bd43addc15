"""The first stage of a translation with a feature loss: fine-tuning a classifier of the two domains."""

from dataclasses import replace

import torch
from torch.nn.functional import softplus

from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Config, Metrics
from flowrun.core.validation import call_with_options
from flowrun.data.couplings.base import Batch, Independent
from flowrun.data.transforms import TrainingData
from flowrun.models.external import get_target_name
from flowrun.models.pretrained import DomainClassifier
from flowrun.pipelines import checkpoints
from flowrun.pipelines.builders import combine_training_parts
from flowrun.pipelines.composition import RunOptions
from flowrun.pipelines.datasets import RunInputs
from flowrun.pipelines.execution import RunPlan, RunWorkflow
from flowrun.pipelines.lookup import ResolvedRun
from flowrun.runs.directory import RunDirectory
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import PARENT_WEIGHTS_HASH, Manifest
from flowrun.training.objectives import FeatureMetric, Losses

TRAINER_OPTIONS = {
    "batch_size": 32,
    "accumulate": 1,
    "optimizer": "adam",
    "lr": 3e-4,
    "warmup": 0.1,
    "decay": 0.9,
    "ema": 0.99,
    "keep": "last",
    "validate_every": 100,
    "snapshots": 0,
    "compile_above": None,
}
TEST_IMAGE_COUNT = 256  # of each domain
MAX_CALIBRATION_PAIRS = 64


class CrossEntropy:
    """The binary cross-entropy of a classifier whose logit is negative for x0 and positive for x1."""

    reverse = False

    def __call__(self, flow: DomainClassifier, batch: Batch, progress: float) -> Losses:
        assert batch.x0 is not None and batch.x1 is not None
        source_logits, data_logits = flow(torch.cat([batch.x0, batch.x1])).chunk(2)
        return {"cross_entropy": (softplus(source_logits) + softplus(-data_logits)).mean() / 2}


class ClassifierWorkflow(RunWorkflow):
    """A run of its own, which all translations between the same two image sets share."""

    def __init__(self, spec: RunSpec, template: Manifest, options: RunOptions, inputs: RunInputs) -> None:
        super().__init__(spec, template, options)
        self.inputs = inputs

    def load_inputs(self, config: Config, stored_run: RunDirectory | None) -> RunInputs:
        return self.inputs

    def build_classifier(self, config: Config) -> DomainClassifier:
        options = {"backbone": config["model"]["backbone"]}
        with use_random_stream(config["seed"], "weights"):
            classifier = call_with_options(
                DomainClassifier, options, "task.", shape=self.inputs.data.transform.shape
            )
        return classifier.to(self.device)

    def load_classifier(self, run: RunDirectory) -> DomainClassifier:
        classifier = self.build_classifier(run.config)
        classifier.load_state_dict(checkpoints.load_flow_record(run)["weights"])
        return classifier

    def create_plan(self, resolved: ResolvedRun) -> RunPlan:
        data = self.inputs.data
        config = resolved.spec.config
        coupling = Independent(data.source, data.data)
        return RunPlan(
            combine_training_parts(
                config, self.build_classifier(config), coupling, CrossEntropy(), data.transform.dim
            )
        )

    def check_integrity(self, run: RunDirectory) -> None:
        checkpoints.load_flow_record(run)

    @torch.no_grad()
    def summarize(self, run: RunDirectory, data: TrainingData) -> Metrics:
        classifier = self.load_classifier(run)
        source_logits, data_logits = (
            torch.cat(
                [classifier(x.to(self.device)) for x in domain.get_points("test", TEST_IMAGE_COUNT).split(32)]
            )
            for domain in (data.source, data.data)
        )
        is_correct = torch.cat([source_logits < 0, data_logits > 0])
        return {"accuracy": float(is_correct.float().mean()), "n": len(is_correct)}


def train_domain_classifier(
    translation: ResolvedRun, dataset_name: str, options: RunOptions
) -> tuple[RunDirectory, FeatureMetric]:
    """Train or find the classifier of `translation`, and return its run and the metric of its features."""
    spec = translation.spec
    task = spec.config["task"]
    config = {key: spec.config[key] for key in ("data", "source", "seed")}
    config["model"] = {"_target_": get_target_name(DomainClassifier), "backbone": task["backbone"]}
    config["trainer"] = spec.config["trainer"] | TRAINER_OPTIONS | {"steps": task["classifier_steps"]}
    request = {
        key: value
        for key, value in spec.request.items()
        if key.partition(".")[0] in ("data", "source", "seed")
    }
    request |= {"model.backbone": task["backbone"], "trainer.steps": task["classifier_steps"]}
    choices: dict[str, str] = {
        group: spec.choices[group] for group in ("data", "source") if group in spec.choices
    }
    hashes = translation.inputs.hashes if translation.is_new else translation.run.manifest.inputs
    data = translation.inputs.data
    workflow = ClassifierWorkflow(
        RunSpec(config, choices, request),
        Manifest(
            status="running",
            model="classifier",
            dataset_name=dataset_name,
            label=f"classifier-{dataset_name}",
        ),
        replace(options, name=None, overwrite=False, describe=True),
        RunInputs(data, {key: value for key, value in hashes.items() if key != PARENT_WEIGHTS_HASH}),
    )
    run = workflow.execute()
    with use_random_stream(0, "features"):
        pair_count = min(MAX_CALIBRATION_PAIRS, spec.config["trainer"]["batch_size"])
        x0, x1, _ = Independent(data.source, data.data).sample_batch(pair_count).to(workflow.device)
    assert x0 is not None and x1 is not None
    return run, FeatureMetric(workflow.load_classifier(run).freeze().extract_features, x0, x1)
