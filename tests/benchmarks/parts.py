"""The parts of `make bench`, in the order of their rows on the page."""

from pathlib import Path

from tests.benchmarks.runner import Part

LIKELIHOOD_DATA = ("moons", "circles", "9-clusters", "4-clusters-6d", "wave-table")
RECTIFIED_CASES = (  # the coupling, the data, and a peer's largest budget in seconds
    ("independent", "moons", 16),
    ("independent", "9-clusters", 16),
    ("independent", "4-clusters-6d", 16),
    ("ot", "9-clusters", 16),
    ("ot", "4-clusters-6d", 64),
)
POSTERIOR_OPTIONS = {
    **{task: f"--tasks {task}" for task in ("two_moons", "gaussian_mixture", "slcp", "lotka_volterra")},
    "noise": "--tasks two_moons --noise-columns 98 --peers",
}
SOLVE_MINUTES = {2: 2, 16: 4, 256: 8}  # by column count
# No default was tuned on these.
SYNTHESIS_TABLES = ("survival/flchain", "Ecdat/Computers", "modeldata/mlc_churn")


def create_part(name, command, expected_minutes=1, paths=(), uses_all_cores=False):
    """Return the part that runs the benchmark module and options in `command`, followed by `paths`."""
    module, *arguments = command.split()
    arguments = ["-m", f"tests.benchmarks.{module}", *arguments, *paths]
    return Part(name, arguments, expected_minutes, uses_all_cores)


def list_training_parts():
    return [
        *(create_part(f"nsf-{name}", f"likelihood --only nsf --data {name}", 3) for name in LIKELIHOOD_DATA),
        create_part("nsf-curved-6d-table", "likelihood --only nsf --data curved-6d-table --targets 0.03", 3),
        create_part("cnf-peers", "likelihood --only cnf-peers --data moons 9-clusters --targets 0.03", 3),
        create_part("cnf-defaults", "likelihood --only defaults --data moons 9-clusters --seeds 0", 3),
        create_part("planar", "likelihood --only planar", 2),
        *(
            create_part(
                f"rf-{coupling}-{name}",
                f"rectified --couplings {coupling} --data {name} --max-seconds {max_seconds}",
                2,
            )
            for coupling, name, max_seconds in RECTIFIED_CASES
        ),
    ]


def list_posterior_parts(directory):
    return [
        create_part(f"posterior-{name}", f"posteriors {options} --references", 15, [directory])
        for name, options in POSTERIOR_OPTIONS.items()
    ]


def list_parts(cifar_root, table_paths, posterior_directory, peer_python):
    """Return the parts whose input files are given."""
    return [
        *list_training_parts(),
        *(
            create_part(
                f"solve-{model}-{column_count}", f"solving --models {model} --columns {column_count}", minutes
            )
            for model in ("cnf", "rf")
            for column_count, minutes in SOLVE_MINUTES.items()
        ),
        *(
            create_part(f"component-{name}", f"components --only {name}")
            for name in ("ot", "kernel", "pairs", "tables", "images")
        ),
        *(
            create_part(f"features-{name}", f"features --only {name}", 3)
            for name in ("small-tables", "large-tables", "mixed-tables", "defaults", "chain", "images")
        ),
        create_part("commands", "commands", uses_all_cores=True),
        *(
            create_part(f"table-{Path(path).stem}", "tables --models cnf --", 6, [path])
            for path in table_paths
        ),
        *(
            create_part(f"synthesis-{Path(name).name}", f"synthesis {name} --peer-python", 5, [peer_python])
            for name in SYNTHESIS_TABLES
        ),
        *(list_posterior_parts(posterior_directory) if posterior_directory else []),
        create_part("unet-loss", "images --only time-to-loss --root", 5, [cifar_root]),
        create_part("unet-throughput", "images --only utilization throughput --root", 3, [cifar_root], True),
    ]
