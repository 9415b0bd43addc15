"""Migration of stored files from format 1 to format 2, with one pure function for each file type.

Each file records its own format, and is migrated in memory when it is read. Keys of a `state_dict` are never
renamed: they determine the weight hashes, and through those the staleness of children and the pair seeds.
"""

import copy
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from flowrun.core.types import Config, flatten_config
from flowrun.runs.identity import RunSpec, compare_configs
from flowrun.runs.manifest import FORMAT_VERSION, IMPORTED_WEIGHTS_HASH, PARENT_WEIGHTS_HASH, Manifest

# A component is found by its class name, so only renamed classes need an entry.
RENAMED_TARGETS = {
    "flowrun.data.table.Table": "flowrun.data.tables.dataset.TableDataset",
    "flowrun.data.images.Folder": "flowrun.data.images.folder.ImageFolder",
    "flowrun.flows.rectified.Distilled": "flowrun.models.flows.rectified.DistilledFlow",
    "flowrun.objectives.Matching": "flowrun.training.objectives.FlowMatchingLoss",
    "flowrun.plans.ClassPlan": "flowrun.data.couplings.class_ot.ClassRegularizedOT",
}
FORMAT_1_IMAGE_SUFFIXES = [
    "avif", "bmp", "gif", "heic", "jfif", "jpeg", "jpg", "png", "ppm", "pgm", "tif", "tiff", "webp",
]  # fmt: skip
# Options added since format 1, with the values that reproduce its behavior.
ADDED_OPTIONS: dict[str, Config] = {
    "flowrun.data.table.Table": {"min_category_count": 1, "sheet": None, "day_first": None, "discrete": None},
    "flowrun.data.domains.Domain": {
        "sheet": None,
        "day_first": None,
        "bit_depth": 16,
        "suffixes": FORMAT_1_IMAGE_SUFFIXES,
    },
    "flowrun.fields.planar.GatedPlanar": {"input_scale": 1.5, "output_scale": 8.0},
    "flowrun.objectives.Matching": {"references": 0},
    "flowrun.solvers.rk4.RK4": {"jitter": 0.0},
    "flowrun.data.images.Folder": {"bit_depth": 16, "suffixes": FORMAT_1_IMAGE_SUFFIXES},
}
RENAMED_INPUTS = {
    "the data's rows": "data_hash",
    "the data's images": "data_hash",
    "the source's rows": "source_hash",
    "the source's images": "source_hash",
    "the parent's weights": PARENT_WEIGHTS_HASH,
    "the imported weights": IMPORTED_WEIGHTS_HASH,
}
RENAMED_MANIFEST_FIELDS = {"subject": "dataset_name", "kept_step": "best_step"}
RENAMED_TRAINER_FIELDS = {
    "steps": "total_steps",
    "kept": "best_weights",
    "kept_step": "best_step",
    "waited": "validations_since_best",
    "setbacks": "rollback_count",
    "pending": "pending_losses",
    "curve": "history",
}
NADE_WEIGHT_NAMES = ("inputs", "hidden_biases", "outputs", "output_biases")


def rename_keys(record: dict[str, Any], renames: dict[str, str]) -> dict[str, Any]:
    return {renames.get(key, key): value for key, value in record.items()}


def is_current(record: dict[str, Any]) -> bool:
    """Return whether a stored `record` has the current format. Only run.json had the key in format 1."""
    return record.get("format", 1) == FORMAT_VERSION


def migrate_manifest(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of run.json in the current format."""
    if is_current(record):
        return record
    migrated = rename_keys(record, RENAMED_MANIFEST_FIELDS)
    migrated["inputs"] = rename_keys(record.get("inputs", {}), RENAMED_INPUTS)
    if record.get("request") == "":  # format 1 stored a hash under this key unless `recipe` was explicit
        migrated["choices"] = {"recipe": record["recipe"]}
    return migrated | {"format": FORMAT_VERSION, "request": None}


def migrate_config(record: Config) -> Config:
    """Return the content of config.yaml in the current format, without its `format` key."""
    config = {key: copy.deepcopy(node) for key, node in record.items() if key != "format"}
    if is_current(record):
        return config
    for node in config.values():
        if isinstance(node, dict) and isinstance(node.get("_target_"), str):
            target = node["_target_"]
            node |= ADDED_OPTIONS.get(target, {}) | {"_target_": RENAMED_TARGETS.get(target, target)}
    return config


def migrate_trainer_state(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of state.pt in the current format."""
    if is_current(record):
        return record
    return {
        "format": FORMAT_VERSION,
        "weights": record["weights"],
        "ema_weights": record["average"],
        "optimizers": record["optimizers"],
        "state": rename_keys(record["progress"], RENAMED_TRAINER_FIELDS),
    }


def migrate_flow_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of flow.pt in the current format."""
    if is_current(record):
        return record
    space = record["space"]
    return {
        "format": FORMAT_VERSION,
        "weights": record["weights"],
        "transform": migrate_image_transform(space) if "shape" in space else migrate_table_transform(space),
        "source": record["source"],
    }


def migrate_image_transform(space: dict[str, Any]) -> dict[str, Any]:
    return {"kind": "image", **rename_keys(space, {"latent": "is_latent"})}


def migrate_table_transform(space: dict[str, Any]) -> dict[str, Any]:
    columns = [migrate_column(column) for column in space["schema"]]
    conditions = [column for column in columns if column["is_condition"]]
    numeric_conditions = [column for column in conditions if "categories" not in column]
    for index, column in enumerate(numeric_conditions):
        column["observed_range"] = estimate_observed_range(column, space["given_scaling"], index)
    categorical = space["categories"]
    return {
        **{name: space[name] for name in ("scaling", "trend", "whitening", "log_scale")},
        "kind": "vector",
        "schema": {"columns": columns, "version": 1, "hashed_fields": space["schema"]},
        "condition_scaling": space["given_scaling"],
        "is_float64": space["double"],
        "state_features": {},
        "discrete": {
            "number_count": len(numeric_conditions),
            "given_sizes": [len(column["categories"]) for column in conditions if "categories" in column],
            "sizes": categorical["sizes"],
            "weights": dict(zip(NADE_WEIGHT_NAMES, categorical["weights"], strict=False)),
        },
    }


def migrate_column(column: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the column type that the flags of a format 1 `column` stand for."""
    fields = {"name": column["name"], "is_condition": column["given"]}
    if column["categories"]:
        return fields | {"type": "CategoricalColumn", "categories": column["categories"]}
    constant = column["constant"]
    numbers = (column["step"] or 0.5, column["origin"]) if constant is None else (constant,)
    fields["is_integer"] = all(float(number).is_integer() for number in numbers)
    if constant is not None:
        return fields | {"type": "DiscreteColumn", "point_masses": [constant]}
    grid = {name: column[name] for name in ("step", "origin", "low", "high", "warp")}
    return fields | grid | {"type": "ContinuousColumn"}


def estimate_observed_range(
    column: dict[str, Any], scaling: dict[str, Any], index: int
) -> tuple[float, float]:
    """Return the range of condition number `index`, which format 1 did not store, from its scaling."""
    low, high = -6.0, 6.0  # standard deviations; a column with longer tails is warped
    if index in scaling["warped"]:
        low, high = scaling["knots"][0, scaling["warped"].index(index), [0, -1]].tolist()
    mean = float(scaling["mean"][index])
    scale = float(scaling["scale"][index])
    return max(column["low"], mean + low * scale), min(column["high"], mean + high * scale)


@cache
def load_format_1_defaults() -> dict[str, Any]:
    return yaml.safe_load(files(__package__).joinpath("format1_defaults.yaml").read_bytes())


def infer_spec(manifest: Manifest, config: Config, parent_model: str | None) -> RunSpec:
    """Return the spec of a format 1 run, which stored no request, from its migrated `config`.

    The request is the smallest set of choices and values that turns format 1's defaults into `config`.
    `parent_model` is the `model` in the parent's manifest, or None if the parent is missing.
    """
    defaults = load_format_1_defaults()
    task_name = config.get("task", {}).get("name")
    presets = [
        preset
        for preset in defaults["presets"]
        if preset["command"] == manifest.command
        and preset.get("recipe") == manifest.recipe
        and preset["choices"].get("task", task_name) == task_name
    ]
    model = manifest.model if manifest.command in ("train", "import") else parent_model
    presets = [preset for preset in presets if preset["model"] == model] or presets
    candidates = [infer_spec_from_preset(config, preset, defaults["groups"]) for preset in presets]
    spec = min(candidates, key=lambda candidate: len(candidate.request))
    spec.request.update(manifest.choices)
    spec.choices["task"] = task_name or "generate"
    if manifest.recipe:
        spec.choices["recipe"] = manifest.recipe
    return spec


def infer_spec_from_preset(config: Config, preset: Config, groups: dict[str, Config]) -> RunSpec:
    """Return the spec that explains `config` as overrides of one format 1 `preset`."""
    choices = {}
    request = {"seed": config["seed"]}
    for group, default_choice in preset["choices"].items():
        node = config.get(group) or {}
        nodes_by_choice = groups["data" if group == "source" else group]
        requests_by_choice = {}
        for choice in [default_choice, *nodes_by_choice] if "_target_" in node else [default_choice]:
            default_node = nodes_by_choice.get(choice, {}) | preset.get("values", {}).get(group, {})
            differences = compare_configs({group: node}, migrate_config({group: default_node}))
            overrides = {difference.key: difference.stored for difference in differences}
            if f"{group}._target_" not in overrides:
                requests_by_choice[choice] = overrides | ({} if choice == default_choice else {group: choice})
        if requests_by_choice:
            choices[group] = min(requests_by_choice, key=lambda choice: len(requests_by_choice[choice]))
            request |= requests_by_choice[choices[group]]
        else:  # a component from the user's --config-dir
            request |= flatten_config({group: node})
    return RunSpec(config, {group: choice for group, choice in choices.items() if choice}, request)
