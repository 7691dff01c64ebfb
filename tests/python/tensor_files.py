"""Reads and writes safetensors by hand, since numpy has no BF16 and the tests must also lie."""

import hashlib
import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
STORAGE = {
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "U32": "<u4",
    "F64": "<f8",
    "I64": "<i8",
    "I32": "<i4",
    "I8": "i1",
    "U8": "u1",
}


@dataclass
class Tensor:
    dtype: str
    stored: NDArray[Any]

    @staticmethod
    def of(values: NDArray[Any], dtype: str) -> "Tensor":
        """Rounds to nearest, ties to even."""
        if dtype == "BF16":
            bits = values.astype(np.float32).view(np.uint32)
            values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return Tensor(dtype, values.astype(STORAGE[dtype]))

    def floats(self) -> NDArray[np.float32]:
        if self.dtype == "BF16":
            return (self.stored.astype(np.uint32) << 16).view(np.float32)
        return self.stored.astype(np.float32)


Tensors = dict[str, Tensor]


def join_file(header: Any, data: bytes) -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def split_file(contents: bytes) -> tuple[Any, bytes]:
    end = 8 + struct.unpack_from("<Q", contents)[0]
    return json.loads(contents[8:end]), contents[end:]


def write_file(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    header: dict[str, Any] = {"__metadata__": metadata}
    data = bytearray()
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.stored.nbytes]
        header[name] = dict(dtype=tensor.dtype, shape=tensor.stored.shape, data_offsets=offsets)
        data += tensor.stored.tobytes()
    path.write_bytes(join_file(header, bytes(data)))


def read_file(path: Path) -> Tensors:
    header, data = split_file(path.read_bytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        stored = np.frombuffer(data[start:end], STORAGE[entry["dtype"]])
        tensors[name] = Tensor(entry["dtype"], stored.reshape(entry["shape"]))
    return tensors


def read_folder(folder: Path) -> Tensors:
    return {
        name: tensor
        for path in folder.glob("*.safetensors")
        for name, tensor in read_file(path).items()
    }


def digest(tensors: Tensors) -> str:
    """Covers names, types, shapes and bytes, but not their order or files."""
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {tensor.stored.shape}".encode())
        total.update(tensor.stored.tobytes())
    return total.hexdigest()
