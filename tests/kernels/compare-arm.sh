#!/bin/bash
# Checks that the NEON kernels give the portable kernels' bits, and that those are the same on Arm
# as here. Usage: compare-arm.sh HARNESS ARM_HARNESS
set -euo pipefail

on_arm=$(qemu-aarch64 -cpu max "$2" --digests) || { echo "$on_arm" && exit 1; }
if grep 'not run natively' <<<"$on_arm"; then
    exit 1
fi
diff <("$1" --digests | grep ^digest) <(grep ^digest <<<"$on_arm")

# A processor without i8mm must get the other kernels, and no instruction that it lacks.
qemu-aarch64 -cpu neoverse-n1 "$2" --digests 4-bit | grep 'lacks the instruction set "neon-i8mm"'
tail -n 1 <<<"$on_arm"
