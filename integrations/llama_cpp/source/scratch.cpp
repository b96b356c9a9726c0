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

Temporary *Scratch::add_temporary(size_t bytes, int node) {
    temporaries.push_back({aligned(bytes), /* first_node */ node, /* last_node */ node});
    return &temporaries.back();
}

size_t Scratch::lay_out() {
    size_t end = 0;
    std::list<const Temporary *> in_use; // sorted by offset
    for (Temporary &temporary : temporaries) {
        in_use.remove_if(
            [&](const Temporary *other) { return other->last_node < temporary.first_node; });

        // The temporary goes into the first gap that is large enough.
        auto after_gap = in_use.begin();
        while (after_gap != in_use.end()
               && temporary.offset + temporary.bytes > (*after_gap)->offset) {
            temporary.offset = (*after_gap)->offset + (*after_gap)->bytes;
            ++after_gap;
        }
        in_use.insert(after_gap, &temporary);
        end = std::max(end, temporary.offset + temporary.bytes);
    }
    // ggml's pool aligns memory less strictly, so we may have to skip some of it.
    return temporaries.empty() ? 0 : end + ALIGNMENT;
}

void Scratch::place_at(void *memory) {
    const uintptr_t start = aligned(reinterpret_cast<uintptr_t>(memory));
    for (Temporary &temporary : temporaries) {
        temporary.data = reinterpret_cast<void *>(start + temporary.offset);
    }
}

} // namespace ggml_aotgemm
