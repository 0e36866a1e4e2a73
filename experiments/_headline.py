"""Draws the README's plot from finished MNIST runs, beside GDFS's published curve."""

import argparse
import json
from pathlib import Path

from rafa_jax import report

# From the MNIST notebook of iancovert/dynamic-selection (Covert et al. 2023).
_GDFS = {"budget": [5, 10, 15, 20, 25, 30, 50], "accuracy": [0.6898, 0.8708, 0.9238, 0.9443, 0.9551, 0.9636, 0.9736]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/mnist.png"))
    options = parser.parse_args()
    runs = [json.loads((workdir / "results.json").read_text(encoding="utf-8")) for workdir in options.workdirs]
    curves = {run["config"]: run["policies"]["robust"] for run in runs} | {"GDFS, published": _GDFS}
    drawing, (axis,) = report.panels(1, size=(6.4, 3.8))
    report.draw_curves(axis, curves, "accuracy")
    axis.set(xlabel="pixels bought, of 784", ylabel="MNIST test accuracy", xticks=_GDFS["budget"])
    axis.legend(frameon=False, loc="lower right")
    drawing.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
