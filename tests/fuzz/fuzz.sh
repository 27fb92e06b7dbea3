#!/usr/bin/env bash
# fuzz.sh [--dry-run] HARNESS [SECONDS [FLAG...]]: fuzzes one reader under ASan and UBSan. Flags go to libFuzzer.
# Run it through ./dev, which configures build/. The corpus and the findings stay in build/fuzz/.
set -euo pipefail

usage() { echo "usage: ./dev fuzz model|samples|statistics|recipe [SECONDS [FLAG...]]" >&2 && exit 2; }

dry_run=false
[[ ${1:-} == --dry-run ]] && dry_run=true && shift
harness=${1:-} seconds=${2:-600}
case $harness in
  model) seeds=(onnx) ;;
  samples) seeds=(npy npz pb png jpg) ;;
  statistics | recipe) seeds=(json) ;;
  *) usage ;;
esac
[[ $seconds =~ ^[0-9]+$ ]] || usage
$dry_run && exit

ninja -C build tests/fuzzer
work=$PWD/build/fuzz
if [[ ! -d $work/seeds ]]; then # the models and files that the tests make
  mkdir -p "$work/new"
  ONNXQ_SEEDS=$work/new meson test -C build --suite unit
  cp tests/json/*.json tests/samples/files/* "$work/new"
  mv "$work/new" "$work/seeds"
fi
if [[ ! -d $work/$harness ]]; then
  mkdir "$work/$harness"
  for extension in "${seeds[@]}"; do cp "$work"/seeds/*."$extension" "$work/$harness"; done
fi

ONNXQ_FUZZ=$harness UBSAN_OPTIONS=print_stacktrace=1 build/tests/fuzzer "$work/$harness" "tests/fuzz/inputs/$harness" \
  -artifact_prefix="$work/$harness-" -max_total_time="$seconds" -timeout=20 -max_len=65536 \
  -entropic_scale_per_exec_time=1 -print_funcs=0 -print_final_stats=1 "${@:3}"
