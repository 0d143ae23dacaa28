"""Finding the files that show the same picture, re-saved or resized too."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepperm.data.fingerprints import SKETCH_UNITS

DISTANCES = (0.15, 0.03)
"""Between the sketches of copies: of any picture, and among look-alikes."""
MOST_VERSIONS = 20
"""Of one picture. More files that are alike are look-alikes, such as the frames of a fixed camera."""
ROUNDS = 24


def picture_numbers(fingerprints: np.ndarray, similar: bool = True) -> np.ndarray:
    """For each file, the index of the first that shows the same picture.

    Without `similar`, only files with the same bytes count.
    """
    _, first, version = np.unique(fingerprints["content"], return_index=True, return_inverse=True)
    picture = np.arange(len(first))
    if similar:
        left, right, distances = _near_pairs(fingerprints["sketch"][first] * SKETCH_UNITS)
        crowded = np.ones(len(first), bool)
        for limit in DISTANCES:
            linked = crowded[left] & (distances <= limit)
            clusters = connected(len(first), left[linked], right[linked])
            resolved = crowded & (np.bincount(clusters)[clusters] <= MOST_VERSIONS)
            picture[resolved] = clusters[resolved]
            crowded &= ~resolved
    _, leader, number = np.unique(picture[version], return_index=True, return_inverse=True)
    return leader[number]


def connected(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the first node that a chain of links joins it to.

    >>> connected(5, np.array([4, 3]), np.array([3, 1]))
    array([0, 1, 2, 1, 1])
    """
    links = coo_array((np.ones(len(left), bool), (left, right)), shape=(count, count))
    components = connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def _near_pairs(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of points that lie close together, with their distances. Each point is compared with a few others only.

    A round sorts the points by the sides of 64 random planes on which they lie (Charikar, 2002). Close points are
    seldom parted by a plane, so they are next to each other in many rounds.
    """
    random, points, found = np.random.default_rng(0), points - points.mean(0), []
    for _ in range(ROUNDS):
        sides = points @ random.standard_normal((points.shape[1], 64), np.float32) > 0
        order = np.packbits(sides, axis=1).view(">u8")[:, 0].argsort(kind="stable")
        steps = np.diff(points[order], axis=0)
        distances = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        close = distances <= DISTANCES[0]
        found.append((order[:-1][close], order[1:][close], distances[close]))
    left, right, distances = map(np.concatenate, zip(*found, strict=True))
    return left, right, distances
