"""The errors that are not faults in code. A command ends on them with one line, and on any other with a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the settings or the files. The message names the cause and the way out."""


class ScoresError(ValueError):
    """Scores that no assignment can be made of, such as NaN. In a run, they mean that training has diverged."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name.

    >>> did_you_mean("optimiser", ["model", "optimizer"])
    'did you mean optimizer?'
    """
    choices = sorted(known)
    close = get_close_matches(name, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"did you mean one of {', '.join(choices)}?"


def some(items: Sequence[object], most: int = 5) -> str:
    """The start of a list, for a message.

    >>> some("abcd", 2)
    'a; b; and 2 more'
    """
    rest = f"; and {len(items) - most:,} more" if len(items) > most else ""
    return "; ".join(map(str, items[:most])) + rest
