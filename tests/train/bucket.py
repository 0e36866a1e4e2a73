"""A stand-in for Cloud Storage, which takes the place of its client so that nothing reaches the network."""

import contextlib
import io
import uuid
from unittest import mock
from urllib.parse import quote, unquote

import fsspec
from etils import epath


class Bucket(fsspec.AbstractFileSystem):
    """Has a bucket's limits: flat names, no appending or renaming, whole uploads, and listings that go stale."""

    protocol = "gs"
    cachable = False

    def __init__(self, root):
        super().__init__()
        self.root = root

    def _file(self, path):
        return self.root / quote(self._strip_protocol(path), safe="")

    def ls(self, path, detail=True, **options):
        path = self._strip_protocol(path)
        if path not in self.dircache:
            entries = {}
            for name in (unquote(file.name) for file in self.root.iterdir()):
                if name.startswith(f"{path}/"):
                    child, below, _ = name.removeprefix(f"{path}/").partition("/")
                    entries[f"{path}/{child}".rstrip("/")] = "directory" if below or not child else "file"
            self.dircache[path] = [{"name": name, "type": kind, "size": 0} for name, kind in entries.items()]
        if not self.dircache[path]:
            raise FileNotFoundError(path)
        return [entry if detail else entry["name"] for entry in self.dircache[path]]

    def _open(self, path, mode="rb", **options):
        if mode == "rb":
            return io.BytesIO(self._file(path).read_bytes())
        assert mode == "wb"
        bucket = self

        class Upload(io.BytesIO):
            def __exit__(self, *error):
                draft = bucket.root / uuid.uuid4().hex
                draft.write_bytes(self.getvalue())
                draft.replace(bucket._file(path))
                bucket.invalidate_cache()

        return Upload()

    def rm_file(self, path):
        self._file(path).unlink(missing_ok=True)
        self.invalidate_cache()

    def mv(self, *paths, **options):
        raise NotImplementedError

    def invalidate_cache(self, path=None):
        self.dircache = {}


@contextlib.contextmanager
def standing_in(root):
    """Every `gs://` address leads to files in `root`."""
    root.mkdir(exist_ok=True)
    bucket = Bucket(root)
    with (
        mock.patch.object(epath.backend.fsspec_backend, "fs", lambda path: bucket),
        mock.patch.dict("os.environ", EPATH_USE_TF="0"),
    ):
        yield bucket
