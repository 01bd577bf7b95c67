"""Resizing bytes against Pillow and OpenCV, which round between their passes."""

import cv2
import numpy as np
import oplane
import pytest
from PIL import Image

every_size = pytest.mark.parametrize("size", [(40, 33), (131, 200), (7, 300), (1, 1)], ids=str)


@pytest.fixture
def photo(rng):
    """Away from 0 and 255, where Pillow would clip a cubic's overshoot between its passes."""
    return rng.integers(60, 196, (97, 123, 3), np.uint8)


def distance(photo, expected, **attrs):
    found = oplane.resize(photo[None], expected.shape[:2], channels_last=True, **attrs)
    return np.abs(found[0].astype(int) - expected).max()


@every_size
def test_pillow(photo, size):
    for mode, theirs in [
        ("linear", Image.Resampling.BILINEAR),
        ("cubic", Image.Resampling.BICUBIC),
    ]:
        expected = np.asarray(Image.fromarray(photo).resize(size[::-1], theirs))
        assert distance(photo, expected, mode=mode, antialias=True) <= 1


@every_size
def test_opencv(photo, size):
    for mode, theirs in [("linear", cv2.INTER_LINEAR), ("cubic", cv2.INTER_CUBIC)]:
        assert distance(photo, cv2.resize(photo, size[::-1], interpolation=theirs), mode=mode) <= 1
