"""Converts a publisher's download into the files that the recipes read: `python -m experiments.prepare`."""

import argparse
from pathlib import Path

from rafa_jax import InputError, datasets


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.prepare", description="Converts a published data set.")
    parser.add_argument("name", help="ilsvrc65, scenes15, spam or thyroid")
    parser.add_argument("source", type=Path, help="the download, or a folder into which it was unpacked")
    parser.add_argument("--data_dir", type=Path, default=datasets.default_data_dir(), help="default %(default)s")
    flags = parser.parse_args()
    try:
        print(*datasets.prepare(flags.name, flags.source, flags.data_dir.expanduser()), sep="\n")
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
