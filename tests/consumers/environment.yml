# What the consumers need beside the development environment: vcpkg, and the libraries around its version of ONNX.
name: onnxq-consumers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - onnx=1.19  # before 1.22 the C++ library is part of this package
  - python=3.11
  - libhwy=1.4
  - onnxruntime-cpp=1.24.2=*cpu
  - nlohmann_json=3.12
  - flatbuffers=25
  - miniz=3.1
  - libpng=1.6
  - zlib=1.3
  - libjpeg-turbo=3
  - eigen=5.0
  - vcpkg=2023.04.15
  - zip=3
  - make=4
  - git=2
