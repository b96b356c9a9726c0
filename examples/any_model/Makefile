# LIBRARY is the folder in which specs/any.yaml was built. To change it, run `make LIBRARY=FOLDER`.
LIBRARY ?= ../../build/any
SOURCES := main.c weights.c helpers.c list.c gpu.c

build/any_model: $(SOURCES) any_model.h $(LIBRARY)/lib/libany.a
	mkdir -p build
	$(CC) $(CFLAGS) -I$(LIBRARY)/include $(SOURCES) $(LIBRARY)/lib/libany.a -ldl -lpthread -o $@
