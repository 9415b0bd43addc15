"""The benchmarks' output: Markdown tables on standard output, and progress on standard error."""

import sys


def print_table(title, header, rows):
    """Print a Markdown table. `header` and each of `rows` are sequences of strings."""
    print(f"\n{title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |", flush=True)


def log_progress(message):
    print(message, file=sys.stderr, flush=True)
