"""The data sets of the experiments, as NumPy arrays."""

from rafa_jax._src.data.datasets.budget_sets import load_ilsvrc65, load_scenes15
from rafa_jax._src.data.datasets.download import default_data_dir
from rafa_jax._src.data.datasets.images import ImageSet, load_images
from rafa_jax._src.data.datasets.preparation import prepare
from rafa_jax._src.data.datasets.synthetic import Priced, cube, cube_nm, orthants
from rafa_jax._src.data.datasets.tree_files import read_parents

__all__ = [
    "ImageSet",
    "Priced",
    "cube",
    "cube_nm",
    "default_data_dir",
    "load_ilsvrc65",
    "load_images",
    "load_scenes15",
    "orthants",
    "prepare",
    "read_parents",
]
