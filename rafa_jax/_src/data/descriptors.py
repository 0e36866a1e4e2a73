"""Images as priced descriptors. Each purchase reveals the class probabilities of one descriptor's own classifier."""

import dataclasses
from typing import Any

import numpy as np
import scipy

from rafa_jax._src.data.scenes import DESCRIPTORS, describe
from rafa_jax._src.data.schema import Schema
from rafa_jax._src.support.errors import InputError

_SIDE = 64


@dataclasses.dataclass(frozen=True, eq=False)
class DescriptorSchema(Schema):
    """Rows are 64 × 64 `uint8` images. A live case takes the image as each feature's value, and computes only that one.

    Attributes:
      heads: For each descriptor, its classifier's weights `(size + 1, classes)`, the bias last.
    """

    names: tuple[str, ...]
    heads: tuple[np.ndarray, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return self.names

    def encode(self, rows: Any) -> np.ndarray:
        return np.hstack([self._probabilities(i, checked_images(rows)) for i in range(len(self.names))])

    def encode_feature(self, feature: int, value: Any) -> np.ndarray:
        return self._probabilities(feature, checked_images([value]))[0]

    def _probabilities(self, feature: int, images: np.ndarray) -> np.ndarray:
        head = self.heads[feature]
        return scipy.special.softmax(describe(self.names[feature], images)[0] @ head[:-1] + head[-1], 1).astype(
            np.float32
        )


def checked_images(rows: Any) -> np.ndarray:
    images = np.asarray(rows)
    if (
        images.shape[1:] != (_SIDE, _SIDE)
        or images.dtype.kind not in "ui"
        or not images.size
        or images.min() < 0
        or images.max() > 255
    ):
        raise InputError(
            f"Expected {_SIDE} × {_SIDE} images of whole grey levels from 0 to 255; got {images.dtype} {images.shape}."
        )
    return images.astype(np.uint8)


def fit_descriptors(images: np.ndarray, labels: np.ndarray) -> tuple[DescriptorSchema, np.ndarray]:
    """Describes 64 × 64 `uint8` images in twelve ways, and fits a classifier to each. It needs the `scenes` extra.

    Returns the schema, and the rows encoded out of fold, so that they are as noisy as new ones.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import StandardScaler

    names = tuple(DESCRIPTORS)
    heads = []
    encoded = []
    for name in names:
        values = describe(name, checked_images(images))[0].astype(float)
        scaler = StandardScaler().fit(values)
        model = LogisticRegression(C=10 / values.shape[1], tol=1e-3, max_iter=500)
        encoded.append(cross_val_predict(model, scaler.transform(values), labels, cv=5, method="predict_proba"))
        weights = model.fit(scaler.transform(values), labels).coef_.T / scaler.scale_[:, None]
        heads.append(np.vstack([weights, model.intercept_ - scaler.mean_ @ weights]))
    return DescriptorSchema(names, tuple(heads)), np.hstack(encoded).astype(np.float32)
