"""Print docs/reference.md, from the config files and their comments."""

from flowrun.cli import help
from flowrun.config.compose import get_composer

COMMON_KEYS = ("output_dir", "device")
# For each group, a command and the arguments under which it has that group.
GROUPS = {
    "data": ("train", ["model=rf", "preset=rf_vector"]),
    **{group: ("train", []) for group in ("task", "model", "field", "solver", "objective", "coupling")},
    "embedding": ("train", []),
    "method": ("distill", []),
    "interpolant": ("train", ["model=rf"]),
    "trainer": ("train", []),
    "pairs": ("reflow", []),
    "student": ("reflow", ["preset=reflow_small_image"]),
    "recipe": ("train", []),
    "scale": ("figure", []),
    "sweep": ("train", []),
}


def format_options(options):
    lines = [f"| `{option.key}` | `{option.default}` | {option.description} |" for option in options]
    return "\n".join(["| Option | Default | Description |", "| --- | --- | --- |", *lines])


def iter_command_sections(command):
    yield f"### {command}"
    yield help.read_header(command)[0]
    if command == "chain":
        yield "It takes the options of `train`, and others after `reflow.`, `distill.` and `evaluate.`."
        return
    composer = get_composer(command)
    groups = (
        ("objective", "trainer", "pairs", "scale")
        if command not in ("train", "import")
        else (*GROUPS, "source")
    )
    options = [option for option in help.list_options(composer, []) if option.key not in COMMON_KEYS]
    yield format_options(option for option in options if option.key.partition(".")[0] not in groups)


def iter_group_sections(group):
    command, arguments = GROUPS[group]
    composer = get_composer(command)
    yield f"### {group}"
    choices = composer.list_choices(group)
    if len(choices) > 1:
        summaries = (
            f"- `{group}={choice}`: {' '.join(help.read_header(f'{group}/{choice}'))}" for choice in choices
        )
        yield "\n".join(summaries)
    listed = []
    prefix = "model." if group == "method" else f"{group}."
    for choice in choices if group not in ("recipe", "sweep") else []:
        options = help.list_options(composer, [*arguments, f"{group}={choice}"])
        options = [option for option in options if option.key.startswith(prefix)]
        new_options = [option for option in options if option not in listed]
        listed += options
        if new_options:
            if len(choices) > 1:
                is_partial = len(new_options) < len(options)
                yield f"`{group}={choice}`{' changes or adds' * is_partial}:"
            yield format_options(new_options)


def iter_sections():
    yield "# Reference"
    yield "`make reference` writes this page from `conf/`. `--cfg job` prints a command's composed config."
    yield "## Commands"
    yield "Every command takes these options:"
    yield format_options(help.list_options(get_composer("runs"), [])[: len(COMMON_KEYS)])
    for command in help.COMMANDS:
        yield from iter_command_sections(command)
    yield "## Groups"
    yield (
        "`group=choice` selects a file, and `group.option=` changes a value. "
        "Each file in `conf/preset/` has the "
        "choices and values of one model or recipe, and `--help` shows those that apply."
    )
    for group in GROUPS:
        yield from iter_group_sections(group)


def format_page():
    return "\n\n".join(iter_sections()) + "\n"


if __name__ == "__main__":
    print(format_page(), end="")
