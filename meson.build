project(
  'onnxq',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=3'],
)

includes = include_directories('include')
kernel_deps = [dependency('libhwy', include_type: 'system'), dependency('threads')]
# ONNX's CMake target does not link protobuf.
model_deps = [
  dependency('ONNX', method: 'cmake', modules: ['ONNX::onnx'], version: '>=1.19', include_type: 'system'),
  dependency('protobuf', include_type: 'system'),
]

onnxq_dep = declare_dependency(include_directories: includes, dependencies: kernel_deps + model_deps)
meson.override_dependency('onnxq', onnxq_dep)

want_cli = get_option('cli').disable_auto_if(meson.is_subproject())
wanted = {'required': want_cli, 'include_type': 'system', 'disabler': true}
opt_in_deps = [
  dependency('nlohmann_json', kwargs: wanted),
  dependency('flatbuffers', kwargs: wanted).partial_dependency(compile_args: true, includes: true),
  dependency('eigen3', kwargs: wanted),
  dependency('miniz', kwargs: wanted),
  dependency('libpng', kwargs: wanted),
  dependency('libturbojpeg', kwargs: wanted),
  dependency('onnxruntime', method: 'cmake', modules: ['onnxruntime::onnxruntime'], kwargs: wanted),
]
cli_deps = [dependency('CLI11', kwargs: wanted)] + opt_in_deps
command = executable('onnxq', 'examples/cli/main.cpp', dependencies: [onnxq_dep, cli_deps], install: true)

if not meson.is_subproject()
  subdir('packaging')
endif

want_examples = get_option('examples').disable_auto_if(meson.is_subproject())
want_tests = get_option('tests').disable_auto_if(meson.is_subproject())
if want_examples.allowed() or want_tests.allowed()
  # The library, compiled once for the programs of both.
  implementation = static_library('implementation', 'tests/consumers/compile_once/implementation.cpp', dependencies: onnxq_dep)
  compiled_once = declare_dependency(compile_args: '-DONNXQ_COMPILE_ONCE', link_with: implementation, dependencies: onnxq_dep)
endif
if want_examples.allowed()
  subdir('examples')
endif
if want_tests.allowed()
  subdir('tests')
endif
