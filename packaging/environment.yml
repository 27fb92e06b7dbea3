# The development environment that ./dev installs.
name: onnxq
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The library and the command.
  - libonnx=1.22
  - libhwy=1.4
  - cli11=2.7
  - nlohmann_json=3.12
  - flatbuffers=25
  - miniz=3.1
  - libpng=1.6
  - zlib=1.3  # libpng.pc requires its headers
  - libjpeg-turbo=3
  - eigen=5.0
  - onnxruntime-cpp=1.24.2=*cpu  # without the build string, the newest is a CUDA one
  # Building. clang-tidy finds its headers only beside a compiler of the same version.
  - clangxx=22
  - clang-tools=22
  - compiler-rt=22
  - meson=1.12
  - ninja=1.13
  - cmake=4.4
  - pkg-config=0.29
  # Tests.
  - doctest=2.5
  - onnx=1.22
  # Benchmarks and tooling.
  - python=3.11
  - onnxruntime=1.26.0=*cpu
  - onnx-ir=0.1  # its weight-only quantizer imports this
  - sympy=1
  - huggingface_hub=1
  - tokenizers=0.23
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
