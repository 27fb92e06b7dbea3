executable('quantize', 'quantize.cpp', dependencies: onnxq_dep)
executable('calibrate', 'calibrate.cpp', dependencies: [onnxq_dep, cli_deps])
