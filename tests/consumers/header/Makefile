# onnxq as a header, in several source files and beside a user's own Highway code. With TREE, the path of include/,
# it takes that; otherwise the single header, as "third party/quantizer.h". PREFIX holds the other libraries.
ONNX_LIBS = -lonnx
PACKAGES = libhwy protobuf miniz libpng libturbojpeg eigen3
CXXFLAGS = -std=c++20 -pthread -Wall -Wextra -Wpedantic -Werror
CPPFLAGS := -I. -DONNX_ML=1 -DONNX_NAMESPACE=onnx -isystem $(PREFIX)/include/onnxruntime \
  $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
LDLIBS := $(ONNX_LIBS) -lonnxruntime $(shell pkg-config --libs $(PACKAGES))

# The layouts take the least of the library that each form offers. The kernels alone must not touch protobuf.
ifdef TREE
CPPFLAGS += -Itree -I$(TREE)
LEAST = -DLIBRARY='<onnxq/kernels.hpp>' -lhwy
CHECK_LEAST = ! grep -E 'protobuf|/onnx/' $@.d
LAYOUTS = BEFORE_STATIC AFTER_STATIC BEFORE_LOOP LOOP_START LOOP_BODY LOOP_END
else
CPPFLAGS += -I'third party'
LEAST = -DLIBRARY='"quantizer.h"' -DONNXQ_COMPILE_ONCE $(LDLIBS)
LAYOUTS = AFTER_STATIC BEFORE_LOOP
all: parts_in_compile_once_mode
endif

all: app $(addprefix layout_,$(LAYOUTS))

app: main.o highway.o
	$(CXX) $(CXXFLAGS) $^ $(LDFLAGS) $(LDLIBS) -o $@

highway.o: CPPFLAGS += -DLOOP_BODY -DLIBRARY='"quantizer.h"' -DMAIN=check_beside_highway

layout_%: highway.cpp
	$(CXX) $(CXXFLAGS) $(CPPFLAGS) -D$* -DMAIN=main -MD -MF $@.d $< $(LDFLAGS) $(LEAST) -o $@
	$(CHECK_LEAST)
	./$@

parts_in_compile_once_mode:
	$(CXX) $(CXXFLAGS) $(CPPFLAGS) -DONNXQ_COMPILE_ONCE -fsyntax-only main.cpp
