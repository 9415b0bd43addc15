"""Command-line options that several benchmarks share."""

import argparse
import json

DEFAULT_SEEDS = (0, 1, 2)


class StoreOverrides(argparse.Action):
    """Stores KEY=VALUE arguments as a dict. A value is parsed as JSON, or else is a string."""

    def __call__(self, parser, namespace, arguments, option_string=None):
        overrides = {}
        for argument in arguments:
            key, separator, text = argument.partition("=")
            if not separator:
                parser.error(f"{option_string} expects KEY=VALUE, got {argument}")
            try:
                overrides[key] = json.loads(text)
            except json.JSONDecodeError:
                overrides[key] = text
        setattr(namespace, self.dest, overrides)


def add_overrides_option(parser, help_text="options of flowrun's training"):
    parser.add_argument(
        "--overrides", nargs="+", action=StoreOverrides, default={}, metavar="KEY=VALUE", help=help_text
    )


def add_selection_option(parser, flag, choices, help_text, nargs="+"):
    """Add an option that selects some of `choices`, and by default all of them."""
    parser.add_argument(flag, nargs=nargs, choices=list(choices), default=list(choices), help=help_text)


def add_cifar_root_option(parser, help_text):
    """Add `--root`, which is None if it is absent or "null", the Makefile's default."""
    parser.add_argument("--root", type=lambda text: None if text == "null" else text, help=help_text)


def add_seeds_option(parser, help_text):
    parser.add_argument("--seeds", nargs="+", type=int, default=DEFAULT_SEEDS, help=help_text)


def add_peers_option(parser, peers):
    add_selection_option(parser, "--peers", peers, "peers to compare; none measures only flowrun", nargs="*")


def add_shapes_option(parser, flag, default, metavar, help_text):
    """Add an option whose values are written like `metavar`, as in 100x2, and parsed to tuples."""

    def parse_shape(text):
        sizes = text.split("x")
        if len(sizes) != len(default[0]) or not all(size.isdigit() for size in sizes):
            raise argparse.ArgumentTypeError(f"expected {metavar}, got {text}")
        return tuple(map(int, sizes))

    parser.add_argument(flag, nargs="+", type=parse_shape, default=default, metavar=metavar, help=help_text)
