#!/usr/bin/env bash
# Runs the tests that need another CPU, under qemu. Usage: tests/cross.sh ENVIRONMENT BUILD_FOLDER
set -euo pipefail
prefix=$1 build=$2

for tool in aarch64-linux-gnu-g++ qemu-aarch64 qemu-x86_64; do
  command -v $tool >/dev/null || {
    echo "cross: $tool is missing; on Debian or Ubuntu, install qemu-user and g++-aarch64-linux-gnu" >&2
    exit 1
  }
done

echo "== NEON"
# Only these two folders: the environment's other headers are for x86.
mkdir -p "$build/arm"
ln -sfn "$prefix/include/hwy" "$prefix/include/doctest" "$build/arm"
printf '%s\n' tests/support/main.cpp tests/kernels/*.cpp tests/math/{minifloat,policies}_test.cpp \
  tests/calibrate/statistics_test.cpp |
  xargs -P "$(nproc)" -I{} sh -c "aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Wpedantic -Werror \
    -DHWY_HEADER_ONLY -isystem '$build/arm' -Iinclude -Itests -c {} -o '$build/arm/'\$(basename {}).o"
aarch64-linux-gnu-g++ -static "$build"/arm/*.o -o "$build/arm/kernel_tests"
qemu-aarch64 "$build/arm/kernel_tests"

echo "== x86 without AVX: dispatch must pick what the CPU has"
qemu-x86_64 -cpu Nehalem "$build/tests/kernel_tests" --test-case='range_of*,tensors larger*'

echo "== AVX2 without VNNI, where ONNX Runtime's int8 products can saturate"
ONNXQ_CPU_SATURATES=1 qemu-x86_64 -cpu Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid "$build/tests/model_tests" \
  --test-case='*do not saturate'
