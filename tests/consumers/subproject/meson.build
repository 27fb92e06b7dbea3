project('app', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain', 'warning_level=3', 'werror=true'])

executable('app', 'main.cpp', dependencies: dependency('onnxq'))
