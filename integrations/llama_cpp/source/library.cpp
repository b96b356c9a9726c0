// aotgemm's manual explains the names of the fields: docs/run-time.md for the table,
// docs/quantized-weights.md for packing, and docs/layers.md and docs/run-time-helpers.md for the
// helpers.
#include "library.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

namespace ggml_aotgemm {
namespace {

const aotgemm_table &table() {
    return *aotgemm_table_llama_gemm();
}

void require(aotgemm_status status) {
    if (status != AOTGEMM_OK) {
        GGML_ABORT("aotgemm: %s. Set GGML_AOTGEMM=0 to run without aotgemm.", table().last_error());
    }
}

// Collects the params of one call. A field that is never set stays zero, which leaves an optional
// step or operand out.
class Call {
public:
    explicit Call(const aotgemm_function *function) : function(function) {}

    // The value has to have the field's own C type, such as int64_t or aotgemm_input.
    template <typename Value> void set(const char *field, const Value &value) {
        require(table().set_field(function, &params, field, &value, sizeof value));
    }

    // An op takes a problem, and a helper takes none.
    void enqueue(void *stream, const aotgemm_problem *problem = nullptr) const {
        require(function->call(stream, problem, &params, AOTGEMM_AUTO));
    }

private:
    const aotgemm_function *function;
    aotgemm_params params = {};
};

// Packed weights have only one stride. It counts the bytes from one expert to the next.
aotgemm_input packed_input(const void *data, int64_t expert_bytes) {
    return {data, /* row_stride */ 0, /* col_stride */ 0, /* batch_stride */ expert_bytes};
}

// In a GEMM of experts, each expert's vector follows the one before.
aotgemm_input vector_input(const void *data, int64_t cols) {
    return {data, /* row_stride */ 0, /* col_stride */ 1, /* batch_stride */ cols};
}

struct Helpers {
    const aotgemm_function *norm;
    const aotgemm_function *fp32_to_bf16;
    const aotgemm_function *bf16_to_fp32;
    const aotgemm_function *sort_experts;
    const aotgemm_function *combine;
};

const aotgemm_function *find_helper(const char *name) {
    const aotgemm_function *helper = nullptr;
    require(table().find_function(name, &helper));
    return helper;
}

const Helpers &helpers() {
    static const Helpers found = {
        find_helper("norm"),         find_helper("fp32_to_bf16"), find_helper("bf16_to_fp32"),
        find_helper("sort_experts"), find_helper("combine"),
    };
    return found;
}

aotgemm_checkpoint describe_weights(int32_t checkpoint_format, const void *blocks, int64_t n,
                                    int64_t k) {
    aotgemm_checkpoint weights = {};
    weights.size = sizeof weights;
    weights.format = checkpoint_format;
    weights.n = n;
    weights.k = k;
    weights.codes = blocks;
    return weights;
}

// The library chooses an op by the weights' format, whatever their size is. So we ask once for each
// format, with a matrix of this size. SAMPLE_K is a multiple of every type's block size.
constexpr int64_t SAMPLE_N = 64;
constexpr int64_t SAMPLE_K = 256;

const aotgemm_function *find_op(int32_t checkpoint_format, const char *batching,
                                const std::string &steps, const char *d_type) {
    // The library only tests whether the pointer to the blocks is null, and does not read them.
    const char placeholder = 0;
    const aotgemm_checkpoint sample =
        describe_weights(checkpoint_format, &placeholder, SAMPLE_N, SAMPLE_K);

    aotgemm_request request = {};
    request.size = sizeof request;
    request.parts = &sample;
    request.part_count = 1;
    request.batching = batching;
    request.steps = steps.c_str();
    request.a_type = "bf16";
    request.d_type = d_type;

    const aotgemm_function *op = nullptr;
    return table().find_op(&request, &op) == AOTGEMM_OK ? op : nullptr;
}

std::vector<const aotgemm_function *> ops_of(const Format &format) {
    return {format.linear,  format.linear_add,     format.gated,
            format.experts, format.experts_sorted, format.experts_gated};
}

std::optional<Format> look_up_format(int32_t checkpoint_format) {
    // The library compares a formula as text, so this has to be the very formula of spec.yaml.
    const std::string gated_steps =
        "bias(dtype=fp32), "
        "gate(min(gate, limit) * sigmoid(min(gate, limit) * (slope + cubic * gate * gate))"
        " * (clamp(up, -limit, limit) + shift),"
        " cubic: scalar, limit: scalar, shift: scalar, slope: scalar)";

    Format format = {};
    format.checkpoint_format = checkpoint_format;
    // Where the spec has no op `linear`, this finds `linear_add`, whose residual is optional.
    format.linear = find_op(checkpoint_format, "none", "bias", "fp32");
    format.linear_add = find_op(checkpoint_format, "none", "bias, residual", "fp32");
    format.gated = find_op(checkpoint_format, "none", gated_steps, "bf16");
    format.experts = find_op(checkpoint_format, "grouped", "gather, bias", "fp32");
    format.experts_sorted = find_op(checkpoint_format, "grouped", "bias", "fp32");
    format.experts_gated = find_op(checkpoint_format, "grouped", "gather, " + gated_steps, "bf16");

    const std::vector<const aotgemm_function *> ops = ops_of(format);
    if (std::find(ops.begin(), ops.end(), nullptr) != ops.end()) {
        return std::nullopt;
    }
    // A matrix is packed once, for all six ops. But several dtypes can hold one GGUF type. If an
    // edited spec had no gated op for q4_k, find_op would return that of q5_k, which packs the same
    // weights differently.
    for (const aotgemm_function *op : ops) {
        if (std::string(op->w_type) != format.linear->w_type
            || op->packer->packed_bytes(SAMPLE_N, SAMPLE_K)
                   != packed_bytes(format, SAMPLE_N, SAMPLE_K)) {
            return std::nullopt;
        }
    }
    return format;
}

std::map<ggml_type, Format> look_up_formats() {
    const std::map<ggml_type, int32_t> checkpoint_formats = {
        {GGML_TYPE_Q3_K, AOTGEMM_GGUF_Q3_K},     {GGML_TYPE_Q4_0, AOTGEMM_GGUF_Q4_0},
        {GGML_TYPE_Q4_1, AOTGEMM_GGUF_Q4_1},     {GGML_TYPE_Q4_K, AOTGEMM_GGUF_Q4_K},
        {GGML_TYPE_Q5_0, AOTGEMM_GGUF_Q5_0},     {GGML_TYPE_Q5_1, AOTGEMM_GGUF_Q5_1},
        {GGML_TYPE_Q5_K, AOTGEMM_GGUF_Q5_K},     {GGML_TYPE_Q6_K, AOTGEMM_GGUF_Q6_K},
        {GGML_TYPE_Q8_0, AOTGEMM_GGUF_Q8_0},     {GGML_TYPE_IQ4_NL, AOTGEMM_GGUF_IQ4_NL},
        {GGML_TYPE_IQ4_XS, AOTGEMM_GGUF_IQ4_XS}, {GGML_TYPE_MXFP4, AOTGEMM_GGUF_MXFP4},
    };
    std::map<ggml_type, Format> formats;
    for (const auto &[type, checkpoint_format] : checkpoint_formats) {
        if (const std::optional<Format> format = look_up_format(checkpoint_format)) {
            formats[type] = *format;
        }
    }
    return formats;
}

const aotgemm_function *op_for(const Format &format, const Gemm &gemm) {
    if (!gemm.offsets) {
        if (gemm.up) {
            return format.gated;
        }
        return gemm.residual ? format.linear_add : format.linear;
    }
    if (gemm.up) {
        return format.experts_gated;
    }
    return gemm.a_index ? format.experts : format.experts_sorted;
}

void convert(const aotgemm_function *helper, void *stream, int64_t rows, int64_t cols,
             aotgemm_input x, aotgemm_output out) {
    Call call(helper);
    call.set("m", rows);
    call.set("n", cols); // the columns of out
    call.set("k", cols); // the columns of x
    call.set("x", x);
    call.set("out", out);
    call.enqueue(stream);
}

} // namespace

aotgemm_input contiguous_input(const void *data, int64_t cols) {
    return {data, /* row_stride */ cols, /* col_stride */ 1, /* batch_stride */ 0};
}

aotgemm_output contiguous_output(void *data, int64_t cols) {
    return {data, /* row_stride */ cols, /* col_stride */ 1, /* batch_stride */ 0};
}

const Format *find_format(ggml_type type) {
    static const std::map<ggml_type, Format> formats = look_up_formats();
    const auto found = formats.find(type);
    return found == formats.end() ? nullptr : &found->second;
}

std::string load_kernels(const Format &format) {
    std::vector<const aotgemm_function *> functions = ops_of(format);
    functions.insert(functions.end(),
                     {helpers().norm, helpers().fp32_to_bf16, helpers().bf16_to_fp32,
                      helpers().sort_experts, helpers().combine});
    for (const aotgemm_function *function : functions) {
        if (function->load() != AOTGEMM_OK) {
            return table().last_error();
        }
    }
    return "";
}

size_t packed_bytes(const Format &format, int64_t n, int64_t k) {
    return format.linear->packer->packed_bytes(n, k);
}

void pack(void *stream, const Format &format, const void *blocks, int64_t n, int64_t k,
          int64_t experts, void *packed) {
    const aotgemm_checkpoint weights = describe_weights(format.checkpoint_format, blocks, n, k);
    require(format.linear->packer->pack(stream, &weights, /* count */ 1, n, k, experts, packed));
}

void multiply(void *stream, const Format &format, const Gemm &gemm) {
    const int64_t expert_bytes = packed_bytes(format, gemm.n, gemm.k);

    aotgemm_problem problem = {};
    problem.size = sizeof problem;
    // Nothing writes the weights, so a kernel may fetch them while the one before it still runs.
    problem.flags = AOTGEMM_STATIC_WEIGHTS;
    // Rows that are already sorted come from an earlier GEMM of the same experts. So the offsets
    // were written before that one ran, and this one may read them early too.
    if (gemm.offsets && !gemm.a_index) {
        problem.flags |= AOTGEMM_STATIC_OFFSETS;
    }
    problem.m = gemm.m;
    problem.n = gemm.n;
    problem.k = gemm.k;
    problem.batch = gemm.experts;
    problem.a = contiguous_input(gemm.a, gemm.k);
    problem.w = packed_input(gemm.weights, expert_bytes);
    problem.d = contiguous_output(gemm.d, gemm.n);
    problem.workspace = gemm.workspace;
    problem.workspace_bytes = gemm.workspace_bytes;

    Call call(op_for(format, gemm));
    if (gemm.bias) {
        call.set("bias", vector_input(gemm.bias, gemm.n));
    }
    if (gemm.residual) {
        call.set("residual", contiguous_input(gemm.residual, gemm.n));
    }
    if (gemm.up) {
        call.set("up", packed_input(gemm.up, expert_bytes));
        call.set("slope", gemm.glu.slope);
        call.set("cubic", gemm.glu.cubic);
        call.set("limit", gemm.glu.limit);
        call.set("shift", gemm.glu.shift);
    }
    if (gemm.up_bias) {
        call.set("up_bias", vector_input(gemm.up_bias, gemm.n));
    }
    if (gemm.offsets) {
        call.set("offsets", gemm.offsets);
    }
    if (gemm.a_index) {
        call.set("a_index", gemm.a_index);
        call.set("a_rows", gemm.a_rows);
    }
    call.enqueue(stream, &problem);
}

void convert_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x,
                     aotgemm_output out) {
    convert(helpers().fp32_to_bf16, stream, rows, cols, x, out);
}

void convert_to_fp32(void *stream, int64_t rows, int64_t cols, aotgemm_input x,
                     aotgemm_output out) {
    convert(helpers().bf16_to_fp32, stream, rows, cols, x, out);
}

void normalize_to_bf16(void *stream, int64_t rows, int64_t cols, aotgemm_input x,
                       const void *weight, float eps, void *out) {
    Call call(helpers().norm);
    call.set("m", rows);
    call.set("k", cols);
    call.set("x", x);
    call.set("weight", vector_input(weight, cols));
    call.set("eps", eps);
    call.set("y", contiguous_output(out, cols));
    call.enqueue(stream);
}

void sort_experts(void *stream, int64_t tokens, int64_t top_k, int64_t experts, aotgemm_input ids,
                  const SortedChoices &lists) {
    Call call(helpers().sort_experts);
    call.set("m", tokens);
    call.set("k", top_k);
    call.set("batch", experts);
    call.set("ids", ids);
    call.set("offsets", lists.offsets);
    call.set("a_index", lists.token_of_row);
    call.set("d_index", lists.choice_of_row);
    call.set("places", lists.row_of_choice);
    call.enqueue(stream);
}

void combine(void *stream, const Combination &combination) {
    Call call(helpers().combine);
    call.set("m", combination.tokens);
    call.set("n", combination.cols);
    call.set("top_k", combination.top_k);
    call.set("y", contiguous_input(combination.sorted_rows, combination.cols));
    call.set("places", combination.row_of_choice);
    call.set("weights", combination.routing_weights);
    call.set("residual", contiguous_input(combination.residual, combination.cols));
    call.set("out", contiguous_output(combination.out, combination.cols));
    call.enqueue(stream);
}

void unsort_rows(void *stream, int64_t rows, int64_t cols, const void *sorted_rows,
                 const void *row_of_choice, void *out) {
    // A sum of one row with a weight of 1 is that row.
    Combination combination;
    combination.tokens = rows;
    combination.top_k = 1;
    combination.cols = cols;
    combination.sorted_rows = sorted_rows;
    combination.row_of_choice = row_of_choice;
    combination.out = out;
    combine(stream, combination);
}

} // namespace ggml_aotgemm
