# LIBRARY is the folder in which decoder.yaml was built. To change it, run `make LIBRARY=FOLDER`.
LIBRARY ?= ../../build/decoder
CUDA_HOME ?= /usr/local/cuda

PKG_CONFIG := PKG_CONFIG_PATH=$(abspath $(LIBRARY))/lib/pkgconfig pkg-config

build/residual: residual.c
	mkdir -p build
	$(CC) $(CFLAGS) $< -o $@ $$($(PKG_CONFIG) --cflags --libs decoder) \
	    -Wl,-rpath,$(abspath $(LIBRARY))/lib \
	    -isystem $(CUDA_HOME)/include -L$(CUDA_HOME)/lib64/stubs -lcuda
