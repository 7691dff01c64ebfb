"""Remakes the expected embeddings of the tiny vision towers in tests/python/tiny_towers.py.

Float32 transformers loads each checkpoint, which must have exactly the model's tower.
"""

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
from tiny_towers import Grid, TowerCase

PADDING_TOKENS = 2


def load(case: TowerCase) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        tiny_towers.write(case, Path(folder))
        model, report = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    assert not report["missing_keys"], report
    assert not [name for name in report["unexpected_keys"] if "vis" in name], report
    return model


def gemma_inputs(case: TowerCase, grid: Grid, patches: Any) -> tuple[Any, Any]:
    """Padded, as the processor leaves them."""
    padding = (0, 0, 0, PADDING_TOKENS * case.merge**2)
    cells = torch.tensor([(x, y) for y in range(grid[1]) for x in range(grid[0])])
    pad = torch.nn.functional.pad
    return pad(patches, padding)[None], pad(cells, padding, value=-1)[None]


def embed(model: Any, case: TowerCase, grid: Grid) -> NDArray[np.float32]:
    patches = torch.tensor(tiny_towers.patches(case, grid))
    if case.is_gemma:
        inputs = gemma_inputs(case, grid, patches)
    else:
        inputs = patches, torch.tensor([[1, grid[1], grid[0]]])
    features = model.model.get_image_features(*inputs, return_dict=True).pooler_output
    return np.asarray(torch.cat(list(features)).reshape(case.tokens(grid), -1))


def main() -> None:
    torch.set_grad_enabled(False)
    records = {}
    for case in tiny_towers.CASES:
        model = load(case)
        for grid in case.grids:
            records[tiny_towers.record_name(case, grid)] = Tensor.of(
                embed(model, case, grid), "F32"
            )
    write_file(tiny_towers.EMBEDDINGS, records)


if __name__ == "__main__":
    main()
