"""What configuring makes of an nvcc that cannot be used."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NVCC = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release {version}, V{version}.1" && exit
echo "host_config.h:143:2: error: #error -- unsupported GNU version!" >&2
exit 1
"""


@pytest.mark.plain_only
@pytest.mark.parametrize(
    ("version", "cause"), [("11.8", "older than 12.0"), ("12.4", "unsupported GNU version")]
)
def test_it_is_left_out_unless_it_was_asked_for(tmp_path, version, cause):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(NVCC.format(version=version))
    nvcc.chmod(0o755)
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DCMAKE_CUDA_COMPILER={nvcc}"]
    for option, status in ("-DAPUS_CUDA=AUTO", 0), ("-DAPUS_CUDA=ON", 1):
        result = subprocess.run([*command, option], capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stderr
        assert cause in " ".join(result.stderr.split())
