"""Pooling in the terms of libraries that know only batches of channels-last images."""

from typing import NamedTuple

from workload import Workload

from reference import Array


class ImagePool(NamedTuple):
    source: Array
    target: Array
    kernel: list[int]
    strides: list[int]
    pads: list[list[int]]

    @property
    def is_tiled(self) -> bool:
        """Whether the windows cover the input exactly once."""
        axes = zip(self.source.shape[1:3], self.kernel, self.strides, self.pads, strict=True)
        return all(p == [0, 0] and (k == n or (k == s and n % k == 0)) for n, k, s, p in axes)


def image_pool(work: Workload, source: Array, target: Array) -> ImagePool:
    """A pooling of one or two axes. With channels first, each plane is an image."""
    missing = 2 - len(work.kernel)

    def images(x: Array) -> Array:
        pooled, channels = (x.shape[1:-1], x.shape[-1]) if work.channels_last else (x.shape[2:], 1)
        return x.reshape(-1, *[1] * missing, *pooled, channels)

    ones, unpadded = [1] * missing, [[0, 0]] * missing
    window = ones + work.kernel, ones + work.strides, unpadded + work.pads
    return ImagePool(images(source), images(target), *window)
