#include "scratch.h"

#include <algorithm>
#include <cstdint>
#include <list>

namespace ggml_aotgemm {
namespace {

// The library's workspace needs this alignment, which is also enough for everything else.
constexpr size_t ALIGNMENT = 256;

size_t aligned(size_t value) {
    return (value + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

} // namespace

Block *Scratch::add_block(size_t bytes, int node) {
    blocks.push_back({aligned(bytes), /* first_node */ node, /* last_node */ node});
    return &blocks.back();
}

size_t Scratch::lay_out() {
    size_t end = 0;
    std::list<const Block *> in_use; // sorted by offset
    for (Block &block : blocks) {
        in_use.remove_if([&](const Block *other) { return other->last_node < block.first_node; });

        // The block goes into the first gap that is large enough.
        auto after_gap = in_use.begin();
        while (after_gap != in_use.end() && block.offset + block.bytes > (*after_gap)->offset) {
            block.offset = (*after_gap)->offset + (*after_gap)->bytes;
            ++after_gap;
        }
        in_use.insert(after_gap, &block);
        end = std::max(end, block.offset + block.bytes);
    }
    // ggml's pool aligns memory less strictly, so we may have to skip some of it.
    return blocks.empty() ? 0 : end + ALIGNMENT;
}

void Scratch::place_at(void *memory) {
    const uintptr_t start = aligned(reinterpret_cast<uintptr_t>(memory));
    for (Block &block : blocks) {
        block.data = reinterpret_cast<void *>(start + block.offset);
    }
}

} // namespace ggml_aotgemm
