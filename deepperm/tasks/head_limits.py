"""Refusing, before training, sequences that are too long for a head's memory."""

from collections.abc import Callable

import torch

from deepperm.errors import UserError
from deepperm.nn import ConcatHead, Head

CONCAT_WEIGHTS = 2**29  # 8 GiB with their gradients and Adam's state


def check_head_size(make_head: Callable[..., Head], width: int, length: int, *attributes: int) -> None:
    """The concat head's weights grow with length². They are counted without being allocated."""
    if getattr(make_head, "func", make_head) is not ConcatHead:
        return
    with torch.device("meta"):
        weights = sum(parameter.numel() for parameter in make_head(width, length, *attributes).parameters())
    if weights > CONCAT_WEIGHTS:
        raise UserError(
            f"model/head=concat would have {weights // 10**6:,} million weights to order {length} items: "
            "use model/head=attention, or a smaller model.head.hidden"
        )
