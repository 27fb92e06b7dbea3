#!/usr/bin/env bash
# Builds and runs the outside projects in this folder, away from the checkout and two at a time.
# Usage, from `./dev consumers`: run.sh ENVIRONMENT SECOND_ENVIRONMENT [NAME...]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
environment=$1 second=$2
shift 2
# Slowest first.
all=(installed header_tree header_single compile_once vcpkg subproject mistakes)

# Commits the working tree, as it is now, to a repository that stands for the published one.
publish() {
  mkdir "$clone"
  git -C "$here/../.." ls-files -z --cached --others --exclude-standard |
    tar -C "$here/../.." --null --ignore-failed-read -cT - | tar -C "$clone" -x
  git -C "$clone" init --quiet
  git -C "$clone" add --all
  git -C "$clone" -c user.name=onnxq -c user.email= -c commit.gpgsign=false commit --quiet -m 'The working tree'
}

# Copies a project and enters it. One that has no program of its own gets the one-line example.
enter() {
  cd "$(mktemp -d -p "$work")"
  cp -r "$clone/tests/consumers/$1/." .
  [[ -e main.cpp ]] || cp "$clone/examples/quantize.cpp" main.cpp
}

# ONNX 1.19 and its protobuf. The environment's clang++ would see the newer headers beside it.
use_old_onnx() {
  export CXX=g++ PKG_CONFIG_PATH=$second/lib/pkgconfig:$second/share/pkgconfig CMAKE_PREFIX_PATH=$second
  export LDFLAGS="-L'$second/lib' -Wl,-rpath,'$second/lib'"
}

# quantize_with COMMAND...: runs it outside the environment, with the output's name added, and scores the output.
quantize_with() {
  env -i "$@" out.onnx
  python "$here/score.py" out.onnx "$digits"
}

test_header_tree() {
  enter header
  use_old_onnx
  make PREFIX="$second" ONNX_LIBS='-lonnx -lonnx_proto' TREE="$clone/include"
  quantize_with ./app "$model" "$digits/calibration.npz"
}

test_header_single() {
  enter header
  mkdir 'third party'
  cp "$clone/single_include/onnxq/onnxq.hpp" 'third party/quantizer.h'
  make CXX=clang++ PREFIX="$environment"
  quantize_with ./app "$model" "$digits/calibration.npz"
}

test_compile_once() {
  enter compile_once
  cp -r "$clone/single_include/onnxq" .
  make CXX=g++
  nm --demangle --undefined-only main.o | grep 'onnxq::quantize('
  quantize_with ./app "$model"
}

# Each mistake must give the message in its comment, and there must be no other error.
test_mistakes() {
  enter mistakes
  sed -n 's|.*// \(onnxq: .*\)|\1|p' main.cpp | sort >expected
  for compiler in g++ clang++; do
    LC_ALL=C "$compiler" -std=c++20 -fsyntax-only -DONNXQ_COMPILE_ONCE -DONNX_ML=1 -DONNX_NAMESPACE=onnx \
      -I"$clone/include" -isystem "$environment/include" main.cpp 2>errors || true
    grep 'error: ' errors | sed 's/.*static assertion failed.*\(onnxq: \)/\1/' | sort | diff expected -
  done
}

test_subproject() {
  enter subproject
  sed -i "s|@URL@|file://$clone|" subprojects/onnxq.wrap
  meson setup build
  meson introspect build --targets | python -c 'import json, sys; print(*(t["name"] for t in json.load(sys.stdin)))' |
    diff - <(echo app)
  diff <(meson introspect build --tests --installed | tr -d ' \n') <(printf '{"installed":{},"tests":[]}')
  ninja -C build
  quantize_with build/app "$model"
}

test_installed() {
  local prefix=$work/prefix
  cd "$(mktemp -d -p "$work")"
  meson setup dist "$clone" --auto-features=disabled
  meson dist -C dist --no-tests --formats=gztar
  tar -xf "dist/meson-dist/onnxq-$version.tar.gz"
  meson setup build "onnxq-$version" --prefix "$prefix" -Doptimization=0 --auto-features=disabled -Dcli=enabled
  meson install -C build
  rm -r build "onnxq-$version"
  quantize_with "$prefix/bin/onnxq" static "$model" --data "$digits/calibration.npz" -o

  enter pkg_config
  cp "$clone/examples/calibrate.cpp" .
  PKG_CONFIG_PATH=$prefix/share/pkgconfig:$PKG_CONFIG_PATH make CXX=g++ app calibrate
  quantize_with ./app "$model"
  quantize_with ./calibrate "$model" "$digits/calibration.npz"

  enter cmake
  cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -Dversion="$version"
  ninja -C build
  quantize_with build/app "$model"
}

# Empty ports stand for the dependencies, which vcpkg would download and build; the second environment has them.
test_vcpkg() {
  enter vcpkg
  use_old_onnx
  for port in highway onnx onnxruntime protobuf; do
    mkdir -p "ports/$port"
    echo "{\"name\": \"$port\", \"version\": \"0\"}" >"ports/$port/vcpkg.json"
    echo 'set(VCPKG_POLICY_EMPTY_PACKAGE enabled)' >"ports/$port/portfile.cmake"
  done
  export VCPKG_ROOT=$second/share/vcpkg VCPKG_FORCE_SYSTEM_BINARIES=1 VCPKG_DISABLE_METRICS=1
  mkdir downloads
  vcpkg install --triplet x64-linux --overlay-ports="$clone/packaging/vcpkg" --overlay-ports=ports \
    --binarysource=clear --x-asset-sources='clear;x-block-origin' \
    --x-buildtrees-root=trees --x-packages-root=packages --downloads-root=downloads | tee installing
  grep 'onnxq::onnxq' installing
  ls vcpkg_installed/vcpkg/info/onnxruntime_*
  cmake -B build -G Ninja -DCMAKE_TOOLCHAIN_FILE="$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake" \
    -DVCPKG_MANIFEST_INSTALL=OFF -DVCPKG_INSTALLED_DIR="$PWD/vcpkg_installed" -Dversion="$version"
  ninja -C build
  quantize_with build/app "$model" "$digits/held_out_images.pb"
}

# Shows the output of a consumer only if it fails. It is no condition, since that would turn `set -e` off inside it.
run() {
  local start=$SECONDS
  set +e
  (set -e && "test_$1") >"$work/$1.log" 2>&1
  local status=$?
  if ((status == 0)); then
    echo "$1: passed in $((SECONDS - start)) s"
  else
    cat "$work/$1.log"
    echo "$1: FAILED" | tee -a "$work/failures"
  fi
}

for name in "$@"; do
  [[ " ${all[*]} " == *" $name "* ]] || { echo "consumers: $name is none of: ${all[*]}" >&2 && exit 2; }
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
clone=$work/onnxq
digits=$clone/examples/digits
model=$digits/digits.onnx
PATH=$PATH:$second/bin
publish
version=$(sed -n 's/.* version = "\(.*\)";/\1/p' "$clone/include/onnxq/core/version.hpp")

started=0
for name in "${@:-${all[@]}}"; do
  ((started++ < 2)) || wait -n
  run "$name" &
done
wait
[[ ! -e $work/failures ]]
