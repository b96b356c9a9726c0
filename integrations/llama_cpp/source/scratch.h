// Lays out our *temporaries*, such as activations in bf16, in one piece of scratch memory on the
// GPU.
//
// They cannot live in ggml's tensors, whose memory ggml has planned for the unfused graph. Instead
// the plan asks for temporaries while it goes through the nodes. Two temporaries share memory if no
// node needs both, so a model needs about as much as one of its layers does.
#pragma once

#include <cstddef>
#include <deque>

namespace ggml_aotgemm {

struct Temporary {
    size_t bytes;
    int first_node;
    int last_node; // Whoever uses the temporary at a later node has to raise this.
    size_t offset = 0;
    void *data = nullptr; // It is null until `place_at` has been called.
};

class Scratch {
public:
    // Temporaries have to be added in the order of their nodes.
    Temporary *add_temporary(size_t bytes, int node);

    // Gives each temporary its offset, and returns the bytes that all of them need.
    size_t lay_out();

    void place_at(void *memory);

private:
    // Unlike a vector, a deque does not move its elements when it grows.
    std::deque<Temporary> temporaries;
};

} // namespace ggml_aotgemm
