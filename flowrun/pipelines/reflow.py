"""Reflow and distillation: child runs, which start from their parent's weights."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

from flowrun.config.compose import Composition
from flowrun.config.instantiate import check_trust, find_builtin_target
from flowrun.core.errors import ConfigError, RunConflictError
from flowrun.core.logging import logger
from flowrun.core.types import Config, Fraction, Size
from flowrun.core.validation import call_with_options, convert_option
from flowrun.data.couplings.base import Independent
from flowrun.data.transforms import TrainingData
from flowrun.interpolants import Linear
from flowrun.models.external import get_target_name
from flowrun.pipelines import checkpoints, datasets
from flowrun.pipelines.builders import build_training_setup, has_normal_source
from flowrun.pipelines.composition import RunOptions, create_spec, split_config
from flowrun.pipelines.datasets import RunInputs
from flowrun.pipelines.execution import RunPlan, RunWorkflow
from flowrun.pipelines.lookup import ResolvedRun
from flowrun.pipelines.pairs import PairGenerator, PairOptions
from flowrun.runs.directory import RunDirectory
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import PARENT_SIGNATURE, PARENT_WEIGHTS_HASH, Manifest

COMMAND_KEYS = ("run", "data", "source", "pairs", "objective", "trainer", "student")
REFLOW_KEYS = (*COMMAND_KEYS, "k")
DISTILL_KEYS = (*COMMAND_KEYS, "steps", "model", "field")
Rank = Annotated[int, Meta(ge=1, le=100)]


@dataclass(frozen=True)
class StudentOptions:
    """The `student.` options. conf/student/default.yaml describes each one."""

    weights: Literal["average", "raw"]
    dropout: Fraction
    lift: Fraction

    def update_field(self, field: Config) -> Config:
        """Return the parent's `field` node, with the student's value for each option that it has."""
        return field | {key: getattr(self, key) for key in ("dropout", "lift") if key in field}


class ChildWorkflow(RunWorkflow):
    def __init__(self, spec: RunSpec, template: Manifest, options: RunOptions, parent: RunDirectory) -> None:
        super().__init__(spec, template, options)
        check_parent(parent, options)
        self.parent = parent
        self.teacher = checkpoints.load_flow(
            parent, options.trust, str(self.device), allow_copies=options.allow_copies
        )
        # A translation stores only a few source images, and an adaptation's evaluation reads source labels.
        data = datasets.reload_data(
            parent, spec.config, self.device, with_source=parent.task_name != "generate"
        )
        parent_hashes = {
            PARENT_WEIGHTS_HASH: str(parent.manifest.weights),
            PARENT_SIGNATURE: parent.manifest.signature,
        }
        self.inputs = RunInputs(data, parent.manifest.inputs | parent_hashes)
        if "pairs" in spec.config:
            self.limit_pair_count(data)
        elif not data.data.has_samples:
            raise ConfigError(
                f"method=consistency trains on real data, and '{parent.name}' was imported without any. "
                "Import it again with data=cifar10 or data=images."
            )

    def limit_pair_count(self, data: TrainingData) -> None:
        spec = self.spec
        pair_options: PairOptions = call_with_options(PairOptions, spec.config["pairs"], "pairs.")
        pair_count = pair_options.count_pairs(data)
        if pair_count < pair_options.n:
            logger.info(f"Each training row gives one pair, so there are {pair_count:,}.")
        if "pairs" in spec.config["model"]:  # a kernel flow stores all of them
            self.spec = replace(
                spec, config=spec.config | {"model": spec.config["model"] | {"pairs": pair_count}}
            )

    def load_inputs(self, config: Config, stored_run: RunDirectory | None) -> RunInputs:
        return self.inputs

    def create_plan(self, resolved: ResolvedRun) -> RunPlan:
        config = resolved.spec.config
        data = self.inputs.data
        generator = None
        if "pairs" in config:
            pair_options = call_with_options(PairOptions, config["pairs"], "pairs.")
            generator = PairGenerator(
                self.teacher, data, pair_options, config["seed"], resolved.run.path / "pairs"
            )
        setup = build_training_setup(
            config, data, self.device, generator.dataset if generator else None, teacher=self.teacher.flow
        )
        if config.get("student", {}).get("weights") == "raw" and self.parent.manifest.step:
            setup.model.load_state_dict(
                checkpoints.load_trainer_state(self.parent, "Pass student.weights=average.")["weights"]
            )
        elif not self.teacher.flow.is_nonparametric:
            setup.model.load_state_dict(self.teacher.flow.state_dict())
        return RunPlan(setup, generator)


def check_parent(parent: RunDirectory, options: RunOptions) -> None:
    status = parent.get_status()
    if status != "finished":
        raise RunConflictError(
            f"'{parent.name}' is {status}, not finished. Let its own command finish first."
        )
    if parent.is_stale():
        raise RunConflictError(
            f"'{parent.name}' is stale: one of its ancestors has changed. "
            "Create it again with overwrite=true, or copy it to another directory to use it as it is."
        )
    if options.name is not None:
        path = RunDirectory.from_name(options.name, options.output_dir).path
        if path.exists() and any(path.samefile(run.path) for run in [parent, *parent.list_ancestors()]):
            raise RunConflictError(f"'{options.name}' is an ancestor of the new run. Choose another name=.")


def create_child_config(
    parent: RunDirectory, nodes: Config, inherited_groups: tuple[str, ...], seed: int
) -> Config:
    """Return the parent's data and its `inherited_groups`, with the child's own `nodes`."""
    parent_config = datasets.relocate_data(parent, nodes["data"], nodes["source"])
    config = {
        key: parent_config[key]
        for key in ("task", "data", "source", *inherited_groups)
        if key in parent_config
    }
    config |= {
        key: nodes[key]
        for key in ("model", "field", "pairs", "objective", "trainer", "student")
        if key in nodes
    }
    if "student" in config:
        config["field"] = call_with_options(StudentOptions, config["student"], "student.").update_field(
            config["field"]
        )
    return config | {"seed": seed}


def has_linear_interpolant(run: RunDirectory) -> bool:
    return find_builtin_target(run.config["interpolant"]["_target_"]) == get_target_name(Linear)


def select_pair_solve(nodes: Config, composition: Composition, parent: RunDirectory) -> Config:
    """Return `nodes` with an adaptive solve of the pairs where the preset's number of steps does not apply.

    That is where the user set a tolerance, or where the speed varies as much as on the paths of diffusion.
    """
    explicit_keys = composition.explicit_keys
    if "pairs" not in nodes or "pairs.steps" in explicit_keys or "pairs.solver" in explicit_keys:
        return nodes
    if "pairs.tolerance" in explicit_keys or not has_linear_interpolant(parent):
        return nodes | {"pairs": nodes["pairs"] | {"steps": None}}
    return nodes


def create_child_template(
    parent: RunDirectory, options: RunOptions, command: str, model: str, rank: int, prefix: str
) -> Manifest:
    return Manifest(
        status="running",
        command=command,
        model=model,
        rank=rank,
        dataset_name=parent.manifest.dataset_name,
        label=f"{prefix}-{parent.manifest.dataset_name}",
        parent=parent.get_relative_path(options.output_dir),
        frame_backend=parent.manifest.frame_backend,
    )


def reflow_run(composition: Composition, dry_run: bool = False) -> list[RunDirectory]:
    """Create or resume each stage up to the k-rectified flow that the config of `reflow` describes."""
    options, nodes = split_config(composition, REFLOW_KEYS, dry_run)
    parent = RunDirectory.find(nodes["run"], options.output_dir)
    nodes = select_pair_solve(nodes, composition, parent)
    model = parent.manifest.model
    first_rank = parent.manifest.rank + 1
    last_rank = convert_option(nodes.get("k"), Rank | None, "k") or first_rank
    if last_rank < first_rank:
        raise ConfigError(
            f"'{parent.name}' is already a {first_rank - 1}-rectified flow. k must be at least {first_rank}, "
            f"got {last_rank}."
        )
    if options.name is not None:
        RunDirectory.from_name(options.name, options.output_dir)  # rejects an invalid name before any work
    config = create_child_config(parent, nodes, ("model", "embedding", "field", "interpolant"), options.seed)
    spec = create_spec(composition, config, ("seed",))
    runs = []
    for rank in range(first_rank, first_rank + 1 if dry_run else last_rank + 1):
        stage_options = options if rank == last_rank else replace(options, name=None, overwrite=False)
        template = create_child_template(parent, options, "reflow", model, rank, f"{model}{rank}")
        parent = ChildWorkflow(spec, template, stage_options, parent).execute()
        runs.append(parent)
    return runs


def add_consistency_nodes(config: Config, parent: RunDirectory) -> Config:
    """Return `config` with the coupling of `parent`, along whose lines alone its velocity is valid."""
    if parent.manifest.rank > 1 or not has_linear_interpolant(parent):
        raise ConfigError(
            "method=consistency requires a first flow with interpolant=linear, "
            f"which '{parent.name}' is not. Start from such a run, or pass method=pairs."
        )
    if not has_normal_source(config):
        config = config | {"model": config["model"] | {"second_time": None}}
    return config | {"coupling": parent.config.get("coupling") or {"_target_": get_target_name(Independent)}}


def distill_run(composition: Composition, dry_run: bool = False) -> RunDirectory:
    """Create or resume the generator that the config of `distill` describes."""
    options, nodes = split_config(composition, DISTILL_KEYS, dry_run)
    parent = RunDirectory.find(nodes["run"], options.output_dir)
    nodes = select_pair_solve(nodes, composition, parent)
    steps = convert_option(nodes.get("steps"), Size, "steps")
    nodes["model"] = nodes["model"] | {"start": parent.config["model"].get("start", 0.0)}
    if steps > 1 and composition.choices.get("objective") == "distill_lpips":
        # The paper uses LPIPS for one step only.
        nodes["objective"] = nodes["objective"] | {"lpips": False}
    config = create_child_config(parent, nodes, ("embedding", "field"), options.seed)
    requested_keys: tuple[str, ...] = ("seed", "model.steps")
    prefix = "distill"
    if composition.choices["method"] == "consistency":
        check_trust(parent.config, options.trust)  # before its source is imported
        config = add_consistency_nodes(config, parent)
        requested_keys += ("model._target_",)
        prefix = "consistency"
    spec = create_spec(composition, config, requested_keys)
    template = create_child_template(
        parent, options, "distill", "distilled", parent.manifest.rank, f"{prefix}{steps}"
    )
    return ChildWorkflow(spec, template, options, parent).execute()
