import io
import json

import numpy as np
import pytest
import scipy.io
from PIL import Image

import rafa_jax as rafa
from experiments.common.tasks import DataSettings, load_task
from rafa_jax._src.data.datasets import images

RNG = np.random.default_rng(0)
COLOUR, LABELS = RNG.integers(256, size=(40, 32, 32, 3), dtype=np.uint8), np.arange(40) % 10
DIGITS = images.load_images("digits", None)


@pytest.fixture
def root(tmp_path):
    for name in ("svhn", "cifar10"):
        (tmp_path / name).mkdir()
    for split, rows in (("train", slice(30)), ("test", slice(30, 40))):
        published = {"X": COLOUR[rows].transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[rows, None]}
        scipy.io.savemat(tmp_path / f"svhn/{split}_32x32.mat", published)
        np.savez(tmp_path / f"cifar10/{split}.npz", x=255 - COLOUR[rows], y=LABELS[rows])
    return tmp_path


def test_svhn_comes_back_images_first_with_label_10_as_zero(root):
    found = images.load_images("svhn", root)
    np.testing.assert_array_equal(np.concatenate([found.train, found.test]), COLOUR)
    assert [*found.train_labels, *found.test_labels] == LABELS.tolist()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "missing. Put train_32x32.mat"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        (lambda path: scipy.io.savemat(path, {"X": COLOUR, "y": LABELS + 1}), "32 × 32 × 3 × N"),
    ],
)
def test_a_bad_svhn_file_is_named(root, damage, message):
    damage(root / "svhn/test_32x32.mat")
    with pytest.raises(rafa.InputError, match=f"test_32x32.mat.*{message}"):
        images.load_images("svhn", root)


def test_a_colour_pixel_is_one_purchase_and_held_out_classes_stand_in_only_without_svhn(root):
    config = DataSettings("cifar10", ("svhn",), validation=2, calibration=2, held_out_classes=2)
    task = load_task(config, root, 0)
    assert (
        list(task.ood) == ["svhn"]
        and len(task.problem.classes) == 10
        and task.problem.prices.columns[5].tolist() == [15, 16, 17]
    )
    (root / "svhn/test_32x32.mat").unlink()
    task = load_task(config, root, 0)
    assert task.not_run == ("svhn",) and task.problem.classes == list(range(8)) and "subset" in task.notes[0]
    assert sorted(map(bytes, task.ood["held_out_classes"].x)) == sorted(map(bytes, 255 - COLOUR[LABELS >= 8]))
    assert max(rows[1].max() for rows in (task.problem.train, task.problem.validation, task.test)) == 7


def test_ood_images_are_converted_by_the_stated_rule():
    red = np.tile(np.array([255, 0, 0], np.uint8), (1, 16, 12, 1))
    np.testing.assert_array_equal(images.converted("red", red, 255, DIGITS), np.full((1, 8, 8, 1), round(0.299 * 16)))
    grey = images.converted("grey", np.full((1, 8, 8, 1), 4, np.uint8), 16, images.ImageSet(COLOUR))
    np.testing.assert_array_equal(grey, np.full((1, 32, 32, 3), 64))
    with pytest.raises(rafa.InputError, match="4 channels"):
        images.converted("rgba", np.zeros((1, 8, 8, 4), np.uint8), 255, DIGITS)


def prepare(root, file_format):
    """scikit-learn's digits, written by TFDS itself."""
    import tensorflow_datasets as tfds

    class SmallDigits(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(8, 8, 1)),
                "label": tfds.features.ClassLabel(num_classes=10),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(0, 60), "test": self._generate_examples(60, 80)}

        def _generate_examples(self, first, last):
            for i in range(first, last):
                Image.fromarray(DIGITS.train[i, ..., 0]).save(png := io.BytesIO(), "png")
                yield i, {"image": png.getvalue(), "label": DIGITS.train_labels[i]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        builder = SmallDigits(data_dir=root, file_format=file_format)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return root / "small_digits/1.0.0"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"), "array_record")


def as_tfrecord(prepared, root):
    """The same records in TFDS's default format, which only TensorFlow writes."""
    import google_crc32c
    from array_record.python.array_record_module import ArrayRecordReader

    def checksum(data):
        crc = google_crc32c.value(data)
        return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")

    folder = root / "small_digits/1.0.0"
    folder.mkdir(parents=True)
    for path in prepared.iterdir():
        if "array_record" in path.name:
            parts = [(len(record).to_bytes(8, "little"), record) for record in ArrayRecordReader(str(path)).read_all()]
            content = b"".join(part + checksum(part) for pair in parts for part in pair)
        else:
            content = path.read_bytes().replace(b"array_record", b"tfrecord")
        (folder / path.name.replace("array_record", "tfrecord")).write_bytes(content)
    assert json.loads((folder / "dataset_info.json").read_text())["fileFormat"] == "tfrecord"
    return folder


def test_a_prepared_tfds_set_can_be_the_training_or_the_ood_set(prepared, tmp_path):
    for folder in (prepared, as_tfrecord(prepared, tmp_path)):
        found = images.load_images("tfds:small_digits", folder.parents[1])
        np.testing.assert_array_equal(np.concatenate([found.train, found.test]), DIGITS.train[:80])
        assert [*found.train_labels, *found.test_labels] == DIGITS.train_labels[:80].tolist()
    task = load_task(DataSettings("tfds:small_digits", ("tfds:small_digits:1.0.0",), 5, 5, side=6), tmp_path, 0)
    assert task.problem.train.x.shape == (50, 36) and task.ood["tfds:small_digits:1.0.0"].x.shape == (20, 36)


def test_a_missing_or_damaged_tfds_set_is_named(prepared, tmp_path):
    with pytest.raises(rafa.InputError, match="No prepared TFDS set 'small_digits'"):
        images.load_images("tfds:small_digits", tmp_path)
    (shard,) = as_tfrecord(prepared, tmp_path).glob("*test.tfrecord*")
    for content in (shard.read_bytes()[:-9], shard.read_bytes().replace(b"IHDR", b"IHDX"), b""):
        shard.write_bytes(content)
        with pytest.raises(rafa.InputError, match="cannot be read"):
            images.load_images("tfds:small_digits", tmp_path)


def test_each_tfds_image_is_resized_before_the_next_is_decoded(prepared, tmp_path, monkeypatch):
    events = []
    for owner, name in ((Image, "open"), (images, "resized")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, name=name, real=real: events.append(name) or real(*given))
    for folder in (prepared, as_tfrecord(prepared, tmp_path)):
        events.clear()
        assert images.load_images("tfds:small_digits", folder.parents[1], side=4).train.shape == (60, 4, 4, 1)
        assert events == ["open", "resized"] * 80
