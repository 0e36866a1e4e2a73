"""Scenes-15 at 64 × 64 pixels, as work folders of format 1 have it."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from rafa_jax._src.model.format_1.descriptors import DESCRIPTORS, DescriptorSchema, checked_images, describe


def fit_descriptors(images: np.ndarray, labels: np.ndarray) -> tuple[DescriptorSchema, np.ndarray]:
    """Describes 64 × 64 `uint8` images in twelve ways, and fits a classifier to each. It needs the `scenes` extra.

    Returns the schema, and the rows encoded out of fold, so that they are as noisy as new ones.
    """
    names = tuple(DESCRIPTORS)
    heads = []
    encoded = []
    for name in names:
        values = describe(name, checked_images(images)).astype(float)
        scaler = StandardScaler().fit(values)
        model = LogisticRegression(C=10 / values.shape[1], tol=1e-3, max_iter=500)
        encoded.append(cross_val_predict(model, scaler.transform(values), labels, cv=5, method="predict_proba"))
        weights = model.fit(scaler.transform(values), labels).coef_.T / scaler.scale_[:, None]
        heads.append(np.vstack([weights, model.intercept_ - scaler.mean_ @ weights]))
    return DescriptorSchema(names, tuple(heads)), np.hstack(encoded).astype(np.float32)
