doctest = dependency('doctest', required: want_tests, include_type: 'system', disabler: true)
# For the test data in the ONNX package, and for the quantizer that the parity test compares with.
python = import('python').find_installation('python3', modules: ['onnx', 'onnxruntime.quantization'], required: want_tests)
if not python.found()
  subdir_done()
endif
onnx_folder = run_command(python, '-c', 'import onnx; print(onnx.__path__[0])', check: true).stdout().strip()

compiler = meson.get_compiler('cpp')
common = declare_dependency(
  compile_args: [
    '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    # Line numbers, which doctest names tests by under clang 22, repeat in a unity build.
    '-DDOCTEST_COUNTER=__COUNTER__',
    compiler.get_supported_arguments('-Wno-c2y-extensions'),
  ],
  dependencies: doctest,
  link_with: static_library('doctest_main', 'support/main.cpp', dependencies: doctest),
)

# These need no protobuf, and cross.sh builds them for Arm too.
kernel_tests = executable(
  'kernel_tests',
  'calibrate/statistics_test.cpp',
  'core/core_test.cpp',
  'headers/layers_test.cpp',
  'kernels/codec_test.cpp',
  'kernels/quantize_test.cpp',
  'math/minifloat_test.cpp',
  'math/policies_test.cpp',
  include_directories: includes,
  dependencies: [common, kernel_deps],
  override_options: ['optimization=2'],  # unoptimized SIMD is hundreds of times slower
)
test('kernels', kernel_tests, suite: 'unit', timeout: 300)

model_tests = executable(
  'model_tests',
  'calibrate/calibrate_test.cpp',
  'cli/bad_input_test.cpp',
  'cli/cli_test.cpp',
  'emit/blocks_test.cpp',
  'emit/emit_test.cpp',
  'json/recipe_file_test.cpp',
  'json/statistics_file_test.cpp',
  'math/onnx_data_test.cpp',
  'model/io_test.cpp',
  'model/safety_test.cpp',
  'model/tensor_test.cpp',
  'plan/plan_test.cpp',
  'plan/static_plan_test.cpp',
  'plan/targets_test.cpp',
  'prepare/constants_test.cpp',
  'prepare/fold_test.cpp',
  'prepare/opset_test.cpp',
  'refine/block_data_test.cpp',
  'refine/compare_test.cpp',
  'refine/gptq_test.cpp',
  'refine/repair_test.cpp',
  'refine/rescale_test.cpp',
  'rules/products_test.cpp',
  'rules/recurrent_test.cpp',
  'rules/static_rules_test.cpp',
  'rules/table_test.cpp',
  'rules/transformer_test.cpp',
  'samples/samples_test.cpp',
  'support/models.cpp',
  'support/runtime.cpp',
  cpp_args: [
    compiler.get_supported_arguments('-fpch-instantiate-templates'),
    '-DONNX_NODE_TESTS="@0@"'.format(onnx_folder / 'backend/test/data/node'),
    '-DONNXQ_COMMAND="@0@"'.format(command.full_path()),
    '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  ],
  cpp_pch: 'support/precompiled.hpp',
  # The tests compile in a fraction of the time without optimization. To keep them fast, the linker is given an
  # optimized copy of the library first, and so takes that.
  objects: get_option('optimization') == '0' ? [] : implementation.extract_all_objects(recursive: false),
  override_options: ['optimization=0'],
  dependencies: [common, onnxq_dep, cli_deps],
)
# In two parts, so that they take a core each.
long_tests = '*/cli/*,*/safety_test.cpp,*/gptq_test.cpp,*/repair_test.cpp'
test('models', model_tests, args: f'--source-file-exclude=@long_tests@', suite: 'unit', timeout: 600)
test('long jobs', model_tests, args: f'--source-file=@long_tests@', depends: command, suite: 'unit', timeout: 600)

# Only fuzz/fuzz.sh builds this. The suite above replays its findings.
if compiler.get_id() == 'clang'
  fuzzing = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all', '-gline-tables-only']
  executable(
    'fuzzer',
    'fuzz/fuzzer.cpp',
    cpp_args: fuzzing,
    link_args: fuzzing,
    dependencies: [onnxq_dep, cli_deps],
    override_options: ['optimization=1', 'unity=off', 'b_lundef=false'],
    build_by_default: false,
  )
endif

# ThreadSanitizer cannot join the other sanitizers, so that build leaves this out.
if get_option('b_sanitize') in ['none', []]
  thread_tests = executable(
    'thread_tests',
    'model/threads_test.cpp',
    cpp_args: '-fsanitize=thread',
    link_args: '-fsanitize=thread',
    override_options: ['optimization=0', 'unity=off', 'b_lundef=false'],
    dependencies: [common, onnxq_dep, cli_deps],
  )
  suppressions = meson.current_source_dir() / 'support/threads.supp'
  test('threads', thread_tests, env: {'TSAN_OPTIONS': f'suppressions="@suppressions@"'}, suite: 'threads', timeout: 300)
endif

test('parity', python, args: [files('parity/parity.py'), command], suite: 'parity', timeout: 300)

test('manual', python, args: [files('docs/check_manual.py'), command, meson.global_build_root()], suite: 'docs', timeout: 300)
test('examples', python, args: [files('docs/check_examples.py'), get_variable('extension_examples', disabler())], suite: 'docs')

benchmarks = [
  executable('bench_library', 'bench/library.cpp', dependencies: [compiled_once, cli_deps], build_by_default: false),
  executable('bench_kernels', 'bench/kernels.cpp', dependencies: onnxq_dep, build_by_default: false),
]
test('benchmark', python, args: [files('docs/check_bench.py'), command, benchmarks], suite: 'docs', timeout: 300)
