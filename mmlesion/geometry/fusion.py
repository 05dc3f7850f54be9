"""Fusion of several estimates of one lesion, treated as Gaussians."""

from mmlesion.geometry.arrays import Array, get_array_library
from mmlesion.geometry.convert import ellipse_to_gaussian, gaussian_to_ellipse


def fuse_ellipses(ellipses: Array, weights: Array) -> Array:
    """Fuse ``[..., N, 5]`` into ``[..., 5]`` by the weighted mean of centers and covariances.

    ``weights`` is ``[..., N]``; leading dimensions broadcast. The variance of the centers is
    excluded, because it is estimation error and not lesion size. Angles need no unwrapping.
    """
    mean, covariance = ellipse_to_gaussian(ellipses)
    moments = get_array_library(mean).concat([mean, covariance.reshape(*mean.shape[:-1], 4)], -1)
    normalized_weights = weights / weights.sum(-1)[..., None]
    fused = (normalized_weights[..., None] * moments).sum(-2)
    return gaussian_to_ellipse(fused[..., :2], fused[..., 2:].reshape(*fused.shape[:-1], 2, 2))
