#!/usr/bin/env bash
# Runs the tests that need another CPU, under qemu, and compiles for Windows.
# Usage: tests/cross.sh ENVIRONMENT BUILD_FOLDER
set -euo pipefail
prefix=$1 build=$2

mingw=x86_64-w64-mingw32-g++-posix
for tool in aarch64-linux-gnu-g++ qemu-aarch64 qemu-x86_64 $mingw; do
  command -v "$tool" >/dev/null || {
    echo "cross: $tool is missing; on Debian or Ubuntu, install qemu-user, g++-aarch64-linux-gnu and" \
      "g++-mingw-w64-x86-64-posix" >&2
    exit 1
  }
done

echo "== Windows: compiled, not run"
flags=(-std=c++20 -Wall -Wextra -Wpedantic -Werror -Iinclude)
$mingw "${flags[@]}" -O1 -static tests/headers/windows_files.cpp -o "$build/windows_files.exe"
# The command holds the whole library. Its dependencies are here only as headers, so it cannot be linked.
$mingw "${flags[@]}" -fsyntax-only -DONNX_ML=1 -DONNX_NAMESPACE=onnx \
  -isystem"$prefix"/include{,/eigen3,/libpng16,/miniz,/onnxruntime} examples/cli/main.cpp

echo "== NEON"
# Only these two folders: the environment's other headers are for x86.
mkdir -p "$build/arm"
ln -sfn "$prefix/include/hwy" "$prefix/include/doctest" "$build/arm"
printf '#include "%s"\n' tests/kernels/*.cpp tests/math/{minifloat,policies}_test.cpp \
  tests/calibrate/statistics_test.cpp >"$build/arm/all.cpp"
aarch64-linux-gnu-g++ "${flags[@]}" -O2 -static -DHWY_HEADER_ONLY -isystem "$build/arm" -I. -Itests \
  "$build/arm/all.cpp" tests/support/main.cpp -o "$build/arm/kernel_tests"
qemu-aarch64 "$build/arm/kernel_tests"

echo "== x86 without AVX: dispatch must pick what the CPU has"
qemu-x86_64 -cpu Nehalem "$build/tests/kernel_tests" --test-case='range_of*,tensors larger*'

echo "== AVX2 without VNNI, where ONNX Runtime's int8 products can saturate"
ONNXQ_CPU_SATURATES=1 qemu-x86_64 -cpu Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid "$build/tests/model_tests" \
  --test-case='*do not saturate'
