"""A list of image files, of each of which only a box counts."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from deepperm.data.images.files import ImageFiles
from deepperm.data.images.reading import read_image, resize_image
from deepperm.storage.cache import digest


class CroppedFiles(ImageFiles):
    """`boxes` has each file's (x0, y0, x1, y1), in fractions of the image."""

    def __init__(self, root: Path, boxes: Mapping[str, Sequence[float]]) -> None:
        super().__init__(root, boxes, None)
        self.boxes = boxes

    def read(self, index: int) -> Tensor:
        image = read_image(self.path(index), pixel_range=self.pixel_range)
        _, height, width = image.shape
        x0, y0, x1, y1 = self.boxes[self.name(index)]
        crop = image[:, int(y0 * height) : math.ceil(y1 * height), int(x0 * width) : math.ceil(x1 * width)]
        return resize_image(crop, self.size, self.fit) if self.size else crop

    def digest(self, index: int) -> str:
        return digest(super().digest(index), self.boxes[self.name(index)])
