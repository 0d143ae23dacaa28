"""`deepperm-export`: a model's backbone as safetensors, for timm or torchvision alone."""

import json
from pathlib import Path

from safetensors.torch import save

from deepperm.app.checkpoint import read, restore
from deepperm.errors import UserError
from deepperm.storage.atomic import write_bytes

FORMAT = 1


def export(checkpoint: str, output: str, trust: bool, overwrite: bool) -> None:
    """The metadata says, in JSON, how to build the network and how to prepare its input."""
    path = Path(output)
    if path.exists() and (not overwrite or path.is_dir() or path.samefile(checkpoint)):
        raise UserError(f"{path} exists: choose another output, or add overwrite=true")
    if path.suffix != ".safetensors":
        raise UserError(f"output={path} must end in .safetensors, the one format that is exported")
    stored = read(checkpoint, trust)
    backbone, facts = restore(stored).backbone, stored["facts"]
    puzzle = facts.get("puzzle", {})
    description = backbone.recipe() | {
        "format_version": FORMAT,
        "mean": backbone.mean.flatten().tolist(),
        "std": backbone.std.flatten().tolist(),
        "size": facts.get("size") or puzzle.get("tile") or stored["config"]["model"].get("size"),
        "pixel_range": stored["pixel_range"],
        "normalise_tiles": puzzle.get("normalise", False),
    }
    weights = {key: value.contiguous() for key, value in backbone.network.state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, save(weights, {key: json.dumps(value) for key, value in description.items()}))
    print(f"Wrote {description['library']}'s {description['name']} to {path}")
