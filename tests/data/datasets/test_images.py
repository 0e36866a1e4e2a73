import functools
import gzip
import hashlib
import http.server
import socket
import threading

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.datasets import formats, images

NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
ARRAYS = [np.random.default_rng(0).integers(256, size=s, dtype=np.uint8) for s in ((6, 4, 5), (6,), (3, 4, 5), (3,))]
RAW = [bytes([0, 0, 8, a.ndim]) + np.array(a.shape, ">u4").tobytes() + a.tobytes() for a in ARRAYS]
CHECKSUMS = tuple(hashlib.md5(raw).hexdigest() for raw in RAW)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "published"
    folder.mkdir()
    for name, raw in zip(NAMES, RAW, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(raw))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, formats.IdxSet(f"http://127.0.0.1:{server.server_port}/", CHECKSUMS)
        server.shutdown()


def test_missing_files_are_downloaded_once(mirror, tmp_path):
    published, source = mirror
    for _ in range(2):
        for found, expected in zip(formats.load_idx_set(source, tmp_path / "cache"), ARRAYS, strict=True):
            np.testing.assert_array_equal(found, expected)
        for path in published.iterdir():
            path.unlink()


def test_a_download_that_fails_its_checksum_leaves_nothing(mirror, tmp_path):
    published, source = mirror
    (published / f"{NAMES[0]}.gz").write_bytes(gzip.compress(RAW[2]))
    with pytest.raises(rafa.InputError, match="checksum"):
        formats.load_idx_set(source, tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_with_no_network_the_error_says_which_files_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        source = formats.IdxSet(f"http://127.0.0.1:{unanswered.getsockname()[1]}/", CHECKSUMS)
        with pytest.raises(rafa.InputError, match=f"refused.*{NAMES[3]}.gz in {tmp_path}"):
            formats.load_idx_set(source, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(RAW[0])[:-30], "truncated"),
        (RAW[0][:-1], "truncated"),
        (b"<html>", "not an IDX"),
        (b"", "not an IDX"),
        (RAW[2], "checksum"),
    ],
    ids=range(5),
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(rafa.InputError, match=f"images .*{message}"):
        formats.read_idx(tmp_path / "images", CHECKSUMS[0])


def test_omniglots_development_images_are_left_out_of_the_reported_set(tmp_path):
    (tmp_path / "omniglot").mkdir()
    np.savez(tmp_path / "omniglot/test.npz", x=np.repeat(np.uint8([0, 9]), [920, 80]).reshape(-1, 1, 1))
    assert images.load_images("omniglot", tmp_path).test.ravel().tolist() == [9] * 80
    assert images.load_images("omniglot_development", tmp_path).test.ravel().tolist() == [0] * 920
    (tmp_path / "omniglot/test.npz").write_bytes(b"PK\x03\x04 cut off")
    with pytest.raises(rafa.InputError, match="truncated"):
        images.load_images("omniglot", tmp_path)


@pytest.mark.data
def test_real_mnist_has_its_published_shape(data_dir):
    mnist = images.load_images("mnist", data_dir)
    assert mnist.train.shape == (60_000, 28, 28, 1) and mnist.test_labels[:5].tolist() == [7, 2, 1, 0, 4]
