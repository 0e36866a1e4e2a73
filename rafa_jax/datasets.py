"""The data sets of the experiments, as NumPy arrays."""

from rafa_jax._src.data.datasets.images import ImageSet, load_images
from rafa_jax._src.data.datasets.preparation import load_ilsvrc65, load_scenes15, prepare, read_parents
from rafa_jax._src.data.datasets.sources import default_data_dir
from rafa_jax._src.data.datasets.synthetic import Priced, cube, cube_nm, orthants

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
