"""Times one image through a Gemma 4 vision tower, in Apus and in transformers.

Both get the same random BF16 weights and the same patches, on the CPU or on an NVIDIA card. The
time runs from patches in host memory to embeddings there, and the best of the repeats counts.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from transformers import Gemma4Config
from transformers.models.gemma4.modeling_gemma4 import Gemma4MultimodalEmbedder, Gemma4VisionModel

# In patches. These make the processor's usual 280 tokens, with no padding.
WIDTH, HEIGHT, TOKENS = 60, 42, 280


class Result(NamedTuple):
    seconds: float
    processor_seconds: float
    embeddings: NDArray[np.float32]


def build_tower(settings: dict[str, Any]) -> Any:
    config = Gemma4Config(**settings)
    config.vision_config._attn_implementation = "sdpa"
    torch.manual_seed(0)
    parts = {
        "vision_tower": Gemma4VisionModel(config.vision_config),
        "embed_vision": Gemma4MultimodalEmbedder(config.vision_config, config.text_config),
    }
    for name, weight in parts["vision_tower"].named_parameters():
        if name.endswith("q_norm.weight"):  # Gemma does not divide its scores.
            weight /= len(weight) ** 0.5
    return torch.nn.ModuleDict(parts).eval()


def set_type(tower: Any, dtype: Any) -> None:
    """As loading does, this leaves the rotary frequencies in float32."""
    for tensor in tower.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.to(dtype)


def time_transformers(tower: Any, patches: Any, args: argparse.Namespace) -> Result:
    cells = torch.tensor([[(x, y) for y in range(HEIGHT) for x in range(WIDTH)]])
    times = []
    for _ in range(args.repeat):
        start, used = time.perf_counter(), time.process_time()
        pooled = tower["vision_tower"](patches[None].to(args.device), cells.to(args.device))
        embeddings = tower["embed_vision"](pooled.last_hidden_state).cpu()
        times.append((time.perf_counter() - start, time.process_time() - used))
    seconds, processor_seconds = np.min(times, axis=0)
    return Result(seconds, processor_seconds, embeddings.float().numpy().reshape(-1))


def time_apus(folder: Path, patches: Any, args: argparse.Namespace) -> Result:
    device = "cuda" if args.device == "cuda" else args.isa
    sizes = [f"{WIDTH},{HEIGHT},{TOKENS},{patches.shape[1]}"] * args.repeat
    command = [args.driver, folder, "vision", device, str(args.threads), str(TOKENS), *sizes]
    rows = patches.numpy().tobytes() * args.repeat
    result = subprocess.run(command, input=rows, capture_output=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr.decode())
    seconds, processor_seconds = np.array(result.stderr.split(), float).reshape(-1, 2).min(axis=0)
    embeddings = np.frombuffer(result.stdout, np.float32).reshape(args.repeat, -1)[-1]
    return Result(seconds, processor_seconds, embeddings)


def print_results(results: dict[str, Result]) -> None:
    exact = results["transformers, float32"].embeddings
    print("| Engine | Seconds | Processor seconds | Error beside float32 |\n|---|---|---|---|")
    for name, result in results.items():
        error = np.linalg.norm(result.embeddings - exact) / np.linalg.norm(exact)
        print(f"| {name} | {result.seconds:.3f} | {result.processor_seconds:.3f} | {error:.2%} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a Gemma 4 config.json")
    parser.add_argument("--driver", type=Path, default=Path("build/tests/tower_driver"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--isa", default="auto", help="of Apus")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--layers", type=int, help="in place of the config's number")
    parser.add_argument("--repeat", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    settings = json.loads(args.config.read_text())
    if args.layers:
        settings["vision_config"]["num_hidden_layers"] = args.layers
    tower = build_tower(settings)
    set_type(tower, torch.bfloat16)
    patches = torch.rand(WIDTH * HEIGHT, 3 * settings["vision_config"]["patch_size"] ** 2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_file(tower.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(settings))
        results = {"Apus": time_apus(folder, patches, args)}
    tower.to(args.device)
    for dtype in ("bfloat16", "float32"):
        set_type(tower, getattr(torch, dtype))
        results[f"transformers, {dtype}"] = time_transformers(tower, patches, args)
    print_results(results)


if __name__ == "__main__":
    main()
