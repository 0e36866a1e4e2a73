"""Small files in each publisher's format, written here by other code than reads them."""

import io
import os
import pickle
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image

import rafa_jax as rafa
from experiments import prepare as command
from rafa_jax.datasets import load_ilsvrc65, load_images, load_scenes15, prepare

IMAGES = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(12) % 10
BATCHES = ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"]


def python_2(rows, labels):
    """The opcodes that Python 2's cPickle writes, which Python 3 cannot."""
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    pixels = b"T" + struct.pack("<I", rows.size) + rows.tobytes()
    state = b"(K\x01K%cM\x00\x0c\x86" % len(rows) + dtype + b"\x89" + pixels + b"tb"
    return b"\x80\x02}(U\x04data" + array + state + b"U\x06labels](" + b"".join(b"K%c" % y for y in labels) + b"eu."


def matlab(rows, labels):
    scipy.io.savemat(file := io.BytesIO(), {"data": rows, "labels": np.uint8(labels)[:, None]})
    return file.getvalue()


def python_3(protocol):
    return lambda rows, labels: pickle.dumps({b"data": rows, b"labels": labels}, protocol)


def binary(rows, labels):
    return b"".join(bytes([label]) + row.tobytes() for row, label in zip(rows, labels, strict=True))


def write_cifar(root, form="py", write=python_2):
    """A row is the red plane, then the green, then the blue."""
    folder = root / f"cifar10/cifar-10-batches-{form}"
    folder.mkdir(parents=True)
    rows = np.hstack([IMAGES[..., channel].reshape(12, -1) for channel in range(3)])
    for i, name in enumerate(BATCHES):
        path = folder / (name if form == "py" else f"{name}.{form}")
        path.write_bytes(write(rows[2 * i : 2 * i + 2], LABELS[2 * i : 2 * i + 2].tolist()))
    return folder


def packed(folder, version):
    archive = folder.with_name(f"cifar-10-{version}.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    shutil.rmtree(folder)
    return archive


@pytest.mark.parametrize(
    ("form", "version", "write"),
    [
        ("py", "python", python_2),
        *(("py", "python", python_3(protocol)) for protocol in (2, 4, 5)),
        ("bin", "binary", binary),
        ("mat", "matlab", matlab),
    ],
)
def test_each_cifar_download_is_read_packed_or_not(tmp_path, form, version, write):
    folder = write_cifar(tmp_path, form, write)
    unpacked = load_images("cifar10", tmp_path)
    packed(folder, version)
    for found in (unpacked, load_images("cifar10", str(tmp_path))):
        np.testing.assert_array_equal(found.train, IMAGES[:10])
        np.testing.assert_array_equal(found.test, IMAGES[10:])
        assert [*found.train_labels, *found.test_labels] == LABELS.tolist()


@pytest.mark.parametrize("function", [os.mkdir, np.save])
def test_a_batch_cannot_make_the_reader_call_anything(tmp_path, function):
    class Call:
        def __reduce__(self):
            return function, (str(tmp_path / "called"), 0o700)

    (write_cifar(tmp_path) / "test_batch").write_bytes(pickle.dumps({"data": Call(), "labels": [0]}))
    with pytest.raises(rafa.InputError, match="test_batch .* not a CIFAR-10 batch"):
        load_images("cifar10", tmp_path)
    assert os.listdir(tmp_path) == ["cifar10"]


def test_a_missing_or_cut_cifar_download_is_named(tmp_path):
    with pytest.raises(rafa.InputError, match="Put cifar-10-python.tar.gz"):
        load_images("cifar10", tmp_path)
    folder = write_cifar(tmp_path)
    (folder / "data_batch_3").unlink()
    with pytest.raises(rafa.InputError, match="data_batch_3 is missing"):
        load_images("cifar10", tmp_path)
    archive = packed(folder, "python")
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(rafa.InputError, match="tar.gz is truncated"):
        load_images("cifar10", tmp_path)


def test_ilsvrc65_is_converted_to_labels_and_nodes_counted_from_zero(tmp_path):
    with pytest.raises(rafa.InputError, match="experiments.prepare ilsvrc65"):
        load_ilsvrc65(tmp_path)
    fields = [(name, object) for name in ("WNID", "words", "parent")]
    tree = np.array([("n1", "cat, true cat", 3), ("n2", "dog", 3), ("n3", "animal, beast", np.uint8([]))], fields)
    content = {"leaf_probs": [[0.25, 0.75], [1, 0]], "labels": np.uint8([[2], [1]]), "tree": tree[:, None]}
    scipy.io.savemat(tmp_path / "ilsvrc65_clf_outputs_val.mat", content)
    prepare("ilsvrc65", tmp_path / "ilsvrc65_clf_outputs_val.mat", tmp_path)
    assert [array.tolist() for array in load_ilsvrc65(tmp_path)] == [[[0.25, 0.75], [1, 0]], [1, 0]]
    lines = (tmp_path / "ilsvrc65/tree.csv").read_text().split()
    assert lines == ["node,wnid,name,parent", "0,n1,cat,2", "1,n2,dog,2", "2,n3,animal,"]


@pytest.mark.parametrize(("folders", "trained"), [(["", "", "", ""], 2), (["train/", "test/", "test/", "test/"], 1)])
def test_scenes_are_labelled_by_folder_and_split_by_class(tmp_path, folders, trained):
    with zipfile.ZipFile(tmp_path / "scene_categories.zip", "w") as archive:
        archive.writestr("scene00/Thumbs.db", "")
        for label, number in np.ndindex(15, 4):
            with archive.open(f"{folders[number]}scene{label:02}/image_000{number}.jpg", "w") as file:
                Image.new("L", (30, 20), 16 * label + number).save(file, "jpeg", quality=100)
    prepare("scenes15", tmp_path / "scene_categories.zip", tmp_path)
    images, y, test_images, test_y, names = load_scenes15(tmp_path)
    assert images.shape == (15 * trained, 64, 64) and np.bincount(y).tolist() == [trained] * 15
    assert (images[:, 0, 0] // 16 == y).all() and (test_images[:, 0, 0] // 16 == test_y).all()
    assert len({*images[:, 0, 0], *test_images[:, 0, 0]}) == 60 and names[3] == "scene03"


def test_spambase_gets_a_header(tmp_path):
    (tmp_path / "spambase.data").write_text(f"{'0.64,' * 56}278,1\r\n{'0,' * 56}15841,0\r\n")
    table = pd.read_csv(*prepare("spam", tmp_path, tmp_path))
    assert table.iloc[:, -2:].to_dict("list") == {"x56": [278, 15841], "Outcome": [1, 0]}


@pytest.fixture
def thyroid(tmp_path):
    with zipfile.ZipFile(tmp_path / "thyroid+disease.zip", "w") as archive:
        for split, age in (("train", 0.5), ("test", 0.25)):
            archive.writestr(f"ann-{split}.data", f"{age} 1{' 0' * 14} 0.00025 0.02 0.1 0.09 0.11 3  \n" * 2)
    return tmp_path / "thyroid+disease.zip"


def test_thyroid_gets_its_column_names_and_turneys_prices(thyroid, tmp_path):
    train, test, costs = map(pd.read_csv, prepare("thyroid", thyroid, tmp_path))
    assert train.loc[0, ["age", "sex", "TSH", "FTI", "diagnosis"]].tolist() == [0.5, 1, 0.00025, 0.11, 3]
    assert test.age.tolist() == [0.25, 0.25] and test.diagnosis.dtype.kind == "i"
    assert costs.feature.tolist() == train.columns[:-1].tolist()
    assert costs.cost.sum() + costs.fee.max() == pytest.approx(69.81)


def test_a_converter_keeps_edited_files_and_names_a_wrong_download(thyroid, tmp_path):
    *_, costs = prepare("thyroid", thyroid, tmp_path)
    prepare("thyroid", thyroid, tmp_path)
    costs.write_text("my own prices")
    with pytest.raises(rafa.InputError, match="costs.csv exists with other content"):
        prepare("thyroid", thyroid, tmp_path)
    assert costs.read_text() == "my own prices"
    for name, message in (("ilsvrc65", "holds no ilsvrc65_clf"), ("scenes15", "0 folders"), ("thyriod", "'thyroid'")):
        with pytest.raises(rafa.InputError, match=message):
            prepare(name, thyroid, tmp_path)


def test_the_command_lists_its_files_or_ends_with_one_line(thyroid, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["prepare", "thyroid", str(thyroid), f"--data_dir={tmp_path}"])
    command.main()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(map(str, (tmp_path / "thyroid").iterdir()))
    thyroid.write_text("<html>")
    with pytest.raises(SystemExit, match="2"):
        command.main()
    assert capsys.readouterr().err.count("\n") == 1
