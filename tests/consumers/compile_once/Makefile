# The library compiled in one source file, and only declared in the others. It needs no ONNX Runtime.
CXXFLAGS = -std=c++20 -pthread -Wall -Wextra -Wpedantic -Werror
CPPFLAGS := -DONNXQ_COMPILE_ONCE -I. -DONNX_ML=1 -DONNX_NAMESPACE=onnx \
  $(patsubst -I%,-isystem %,$(shell pkg-config --cflags protobuf libhwy))

app: main.o implementation.o
	$(CXX) $(CXXFLAGS) $^ $(LDFLAGS) -lonnx $(shell pkg-config --libs protobuf libhwy) -o $@
