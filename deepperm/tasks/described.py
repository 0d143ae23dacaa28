"""A split's region descriptors, computed once and then read from the cache one image at a time."""

import torch

from deepperm.data.files import ImageFiles, in_threads
from deepperm.nn import Backbone
from deepperm.parts import Described, Describer
from deepperm.storage.cache import Cache, digest


class DescribedImages:
    """An entry is keyed by the file's content, the backbone's weights and the describer's settings."""

    def __init__(self, files: ImageFiles, backbone: Backbone, describer: Describer) -> None:
        self.files, self.backbone, self.describer = files.resized(describer.size, "long"), backbone, describer
        self.cache = Cache("descriptors", backbone.fingerprint(), describer)
        self.keys = list(in_threads(files.digest, range(len(files))))
        self.fingerprint = digest(self.cache.folder.name, self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Described:
        device = self.backbone.mean.device

        def describe() -> dict[str, torch.Tensor]:
            with torch.autocast(device.type, enabled=False):
                return self.describer(self.backbone, self.files[index].to(device))._asdict()

        return Described(**self.cache.get(self.keys[index], describe)).to(device)

    def stack(self, indices: list[int]) -> torch.Tensor:
        return torch.stack([self[index].descriptors for index in indices])
