"""The one image reader."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Fit = Literal["both", "short", "long"]
Size = int | tuple[int, ...] | None


def read_image(path: Path, size: Size = None, fit: Fit = "both") -> Tensor:
    """Read a file as a viewer shows it: upright, RGB, uint8, (3, height, width).

    With `size`, resize so that both sides, the short side or the long side have that many pixels.
    Both sides can also be given, as (height, width).
    """
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if size:
                file.draft(None, _fitted(file.size, size, fit))  # JPEG can decode at a fraction of its size
            ImageOps.exif_transpose(file, in_place=True)
            pixels = torch.from_numpy(np.array(_as_rgb(file))).permute(2, 0, 1)
            # several times faster than Pillow's resize
            return (
                resize(pixels, list(_fitted(file.size, size, fit)[::-1]), InterpolationMode.BICUBIC) if size else pixels
            )
    except Image.DecompressionBombError:
        raise ValueError(f"{path} has more than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError) as error:
        raise ValueError(f"{path} is not a readable image ({getattr(error, 'strerror', None) or error})") from None


def image_extent(path: Path) -> tuple[int, int]:
    """The upright width and height, from the file's header."""
    with Image.open(path) as file:
        return file.size[::-1] if file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else file.size


def in_pixels(box: Sequence[float], path: Path) -> list[int]:
    """A fractional box (x0, y0, x1, y1) in the upright pixels of the image at `path`."""
    return [round(corner * side) for corner, side in zip(box, image_extent(path) * 2, strict=True)]


def _fitted(extent: tuple[int, int], size: int | tuple[int, ...], fit: Fit) -> tuple[int, int]:
    if isinstance(size, tuple):
        return size[1], size[0]
    if fit == "both":
        return size, size
    scale = size / (min(extent) if fit == "short" else max(extent))
    return max(round(extent[0] * scale), 1), max(round(extent[1] * scale), 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((np.asarray(image) * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
