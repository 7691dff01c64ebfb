"""Remakes the expected embeddings of the tiny towers in tests/python/tiny_towers.py.

Float32 transformers loads each checkpoint, which must have exactly the model's towers. The root
mean square of its own error in BF16 is recorded too.
"""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForImageTextToText

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import tiny_towers
from tensor_files import Tensor, write_file
from tiny_towers import Grid, TowerCase, record_name

PADDING_TOKENS = 2
PADDING_FRAMES = 9


def load(case: TowerCase, dtype: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        tiny_towers.write(case, Path(folder))
        model, report = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
    assert not report["missing_keys"], report
    assert not [name for name in report["unexpected_keys"] if re.search("vis|audio", name)], report
    return model


def gemma_inputs(case: TowerCase, grid: Grid, patches: Any) -> tuple[Any, Any]:
    """Padded, as the processor leaves them."""
    padding = (0, 0, 0, PADDING_TOKENS * case.merge**2)
    cells = torch.tensor([(x, y) for y in range(grid[1]) for x in range(grid[0])])
    pad = torch.nn.functional.pad
    return pad(patches, padding)[None], pad(cells, padding, value=-1)[None]


def embed_image(model: Any, case: TowerCase, grid: Grid) -> Any:
    patches = torch.tensor(tiny_towers.patches(case, grid))
    if case.is_gemma:
        inputs = gemma_inputs(case, grid, patches)
    else:
        inputs = patches, torch.tensor([[1, grid[1], grid[0]]])
    features = model.model.get_image_features(*inputs, return_dict=True).pooler_output
    return torch.cat(list(features)).reshape(case.tokens(grid), -1)


def embed_clip(model: Any, case: TowerCase, length: int) -> Any:
    """Padded and masked, as the processor leaves it."""
    frames = torch.tensor(tiny_towers.frames(case, length))
    padded = torch.nn.functional.pad(frames, (0, 0, 0, PADDING_FRAMES))
    mask = torch.arange(len(padded)) < length
    output = model.model.get_audio_features(padded[None], mask[None], return_dict=True)
    return output.pooler_output[output.attention_mask]


def embed_all(case: TowerCase, dtype: Any) -> dict[str, NDArray[np.float32]]:
    model = load(case, dtype)
    made = {record_name(case, grid): embed_image(model, case, grid) for grid in case.grids}
    made |= {record_name(case, size): embed_clip(model, case, size) for size in case.lengths}
    return {name: embeddings.float().numpy() for name, embeddings in made.items()}


def main() -> None:
    torch.set_grad_enabled(False)
    records: dict[str, NDArray[np.float32]] = {}
    for case in tiny_towers.BY_NAME.values():
        exact = embed_all(case, torch.float32)
        records |= exact
        rough = embed_all(case, torch.bfloat16)
        errors = np.concatenate([rough[name] - exact[name] for name in exact])
        records[f"{case.name} error in BF16"] = np.sqrt(np.mean(errors**2)).reshape(1)
    write_file(tiny_towers.EMBEDDINGS, {name: Tensor.of(v, "F32") for name, v in records.items()})


if __name__ == "__main__":
    main()
