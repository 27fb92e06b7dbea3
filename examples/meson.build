executable('quantize', 'quantize.cpp', dependencies: onnxq_dep)
executable('calibrate', 'calibrate.cpp', dependencies: [onnxq_dep, cli_deps])

# The tests run these on small models, where optimizing would only add compile time.
extension_examples = []
foreach name : ['custom_policy', 'custom_operator']
  extension_examples += executable(name, name + '.cpp', dependencies: compiled_once, override_options: ['optimization=0'])
endforeach
