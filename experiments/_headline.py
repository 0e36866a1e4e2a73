"""Draws the README's plot from finished MNIST runs, beside GDFS's published curve."""

import argparse
import json
from pathlib import Path

from rafa_jax._src.evaluation.figures import draw_curves, panels

# From the paper of Covert et al. (2023), whose curve is higher than that of their notebook.
_GDFS = {"budget": [5, 10, 15, 20, 25, 30, 50], "accuracy": [0.695, 0.875, 0.926, 0.950, 0.960, 0.966, 0.975]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/mnist.png"))
    options = parser.parse_args()
    runs = [json.loads((workdir / "results.json").read_text(encoding="utf-8")) for workdir in options.workdirs]
    curves = {run["config"]: run["policies"]["robust"] for run in runs} | {"GDFS, published": _GDFS}
    for run in runs:
        if early := run.get("stopping_early"):
            curves[f"{run['config']}, stopping when confident"] = early | {"budget": early["spent"]}
    drawing, (axis,) = panels(1, size=(6.4, 3.8))
    draw_curves(axis, curves, "accuracy")
    axis.set(xlabel="mean pixels bought, of 784", ylabel="MNIST test accuracy", xticks=_GDFS["budget"])
    axis.legend(frameon=False, loc="lower right")
    drawing.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
