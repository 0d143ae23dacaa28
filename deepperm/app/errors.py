"""Telling a user's mistake from a fault in code, and saying it in one line."""

import re

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from deepperm.errors import ScoresError, UserError


def is_mistake(error: BaseException) -> bool:
    """An `OSError` is the machine's doing, as with a full disk, and gets one line too."""
    return isinstance(error, UserError | ScoresError | OSError | HydraException | OmegaConfBaseException)


def one_line(error: BaseException) -> str:
    """The message, without the traceback or search path that PyTorch and Hydra put into it."""
    text = str(error).strip()
    if text.startswith("Caught ") and "DataLoader worker" in text:
        return text.splitlines()[-1].partition(": ")[2]
    text = re.split(r"Config search path:|\n\s*full_key", text)[0] + "".join(
        re.findall(r"\n\s*full_key: \S+", text)[:1]
    )
    return " ".join(text.split()) or type(error).__name__
