# What `meson install` puts beside the command: the headers, and the files that pkg-config and CMake find them by.
install_subdir('../include/onnxq', install_dir: get_option('includedir'))
install_data('../LICENSE', install_dir: get_option('datadir') / 'licenses/onnxq')

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'onnxq',
  description: 'Quantizes ONNX models; header-only, C++20',
  libraries: kernel_deps + model_deps,
  install_dir: get_option('datadir') / 'pkgconfig',
)
# Left out if a library is missing, as the command is.
pkgconfig.generate(
  name: 'onnxq-all',
  description: 'onnxq with the libraries of all its opt-in headers',
  requires: 'onnxq',
  libraries: opt_in_deps,
  install_dir: get_option('datadir') / 'pkgconfig',
)

cmake = import('cmake')
cmake_dir = get_option('datadir') / 'cmake/onnxq'
cmake.configure_package_config_file(
  name: 'onnxq',
  input: 'onnxqConfig.cmake.in',
  configuration: {'includedir': get_option('includedir')},
  install_dir: cmake_dir,
)
cmake.write_basic_package_version_file(
  name: 'onnxq',
  version: meson.project_version(),
  compatibility: 'SameMinorVersion',
  arch_independent: true,
  install_dir: cmake_dir,
)
