// Lays out our temporary values, such as activations in bf16, in one piece of device memory.
//
// They cannot live in ggml's tensors, whose memory ggml has planned for the unfused graph. Instead
// the plan asks for blocks while it goes through the nodes. Two blocks share memory if no node
// needs both, so a model needs about as much as one of its layers does.
#pragma once

#include <cstddef>
#include <deque>

namespace ggml_aotgemm {

struct Block {
    size_t bytes;
    int first_node;
    int last_node; // Whoever uses the block at a later node has to raise this.
    size_t offset = 0;
    void *data = nullptr; // It is null until `place_at` has been called.
};

class Scratch {
public:
    // Blocks have to be added in the order of their nodes.
    Block *add_block(size_t bytes, int node);

    // Gives each block its offset, and returns the bytes that all of them need.
    size_t lay_out();

    void place_at(void *memory);

private:
    std::deque<Block> blocks; // Unlike a vector, a deque does not move its elements when it grows.
};

} // namespace ggml_aotgemm
