app: main.cpp
	$(CXX) -std=c++20 $< $(LDFLAGS) $(shell pkg-config --cflags --libs onnxq) -o $@

calibrate: calibrate.cpp
	$(CXX) -std=c++20 $< $(LDFLAGS) $(shell pkg-config --cflags --libs onnxq-all) -o $@
