#!/usr/bin/env bash
# Runs clang-tidy on every source file of a build folder, which `./dev lint` configures. Usage: tests/tidy.sh FOLDER
set -euo pipefail
build=$1
tidy() { run-clang-tidy -p "$build" -quiet -hide-progress "$@"; }

ninja -C "$build" tests/model_tests.p/precompiled.hpp.pch
mapfile -t model_tests < <(ninja -C "$build" -t inputs tests/model_tests | sed -n 's|.*/tests/\(.*_test\.cpp\)$|\1|p')
models=$(IFS='|' && echo "/(${model_tests[*]})")
library='examples/cli/|tests/(kernels|math|core)/' programs='examples/[^/]*$|tests/bench/'

# The command includes every header, and the kernel tests instantiate every kernel. For the other files, checking the
# library again would only double the time, so to them it is a system header.
tidy -extra-arg=--no-system-header-prefix=onnxq/ "^(?!.*$models).*($library)"
# Following every call from a main function through the library would take minutes.
tidy -extra-arg=-DONNXQ_COMPILE_ONCE "$programs"

# Some checks walk all that a file includes, so the model tests are checked as one file. The checks that see only the
# main file then run on each.
others=("${model_tests[@]:1}")
tidy -checks=-bugprone-suspicious-include "${others[@]/#/-extra-arg=-include}" "/${model_tests[0]}"
main_file='clang-diagnostic-*,misc-unused-*,modernize-deprecated-headers,readability-redundant-preprocessor'
tidy -checks="-*,$main_file,bugprone-suspicious-include" "$models"

tidy "^(?!.*($library|$programs|$models|tests/consumers/)).*\.cpp$"
