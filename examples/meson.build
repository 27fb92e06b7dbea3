quantize_example = executable('quantize', 'quantize.cpp', dependencies: onnxq_dep)
