// Puts a table of functions in front of the library's own. Each call first goes to the real
// library, which has to accept it. As the stand-in driver computes nothing, the host then does.
#include "host_kernels.h"
#include "host_packing.h"
#include "program.h"

#include <utility>

// The linker's option --wrap gives these two names their meaning.
extern "C" const aotgemm_table *__real_aotgemm_table_llama_gemm();
extern "C" const aotgemm_table *__wrap_aotgemm_table_llama_gemm();

namespace harness {
namespace {

// This is enough for the whole of spec.yaml. Each array has the order of the real table.
constexpr int MAX_FUNCTIONS = 96;
aotgemm_function front_functions[MAX_FUNCTIONS];
aotgemm_packer front_packers[MAX_FUNCTIONS];

const aotgemm_table &real_table() {
    return *__real_aotgemm_table_llama_gemm();
}

// Returns a text such as "linear_add_q4_k+bias+residual".
std::string describe_call(const aotgemm_problem *problem, const Params &params) {
    std::string text = params.function.name + std::strlen("llama_gemm_");
    for (const char *operand : {"bias", "weights", "residual"}) {
        if (params.has(operand)) {
            text += std::string("+") + operand;
        }
    }
    const void *result = problem ? problem->d.data : params.get<const void *>("out");
    if (params.has("residual") && params.get<const void *>("residual") == result) {
        text += "+in_place";
    }
    if (problem && problem->workspace) {
        text += "+workspace";
    }
    return text;
}

// A GEMM may promise that its offsets are written only if another GEMM has read them since.
void check_promise_of_offsets(const aotgemm_problem *problem, const Params &params) {
    thread_local const void *read_by_a_gemm = nullptr;
    if (!params.has("offsets")) {
        return;
    }
    const void *offsets = params.get<const void *>("offsets");
    if (problem && (problem->flags & AOTGEMM_STATIC_OFFSETS)) {
        require(offsets == read_by_a_gemm, "the offsets may not be written yet");
    }
    read_by_a_gemm = problem ? offsets : nullptr; // A helper that has offsets writes them.
}

aotgemm_status call(int index, void *stream, const aotgemm_problem *problem, const void *bytes,
                    int algo_id) {
    const Params params = {*real_table().functions[index], bytes};
    const aotgemm_status status = params.function.call(stream, problem, bytes, algo_id);
    if (status == AOTGEMM_OK) {
        report("step", describe_call(problem, params));
        check_promise_of_offsets(problem, params);
        compute_on_host(problem, params);
    }
    return status;
}

aotgemm_status pack(int index, void *stream, const aotgemm_checkpoint *parts, int count, int64_t n,
                    int64_t k, int64_t experts, void *packed) {
    const aotgemm_function &op = *real_table().functions[index];
    const aotgemm_status status = op.packer->pack(stream, parts, count, n, k, experts, packed);
    if (status == AOTGEMM_OK) {
        require(count == 1 && parts->n == n && parts->k == k, "the harness packs whole matrices");
        report("pack", std::to_string(experts));
        pack_on_host(op, *parts, experts, packed);
    }
    return status;
}

// The table's pointers take no argument that tells which function is meant. So each function gets
// lambdas of its own, which know its index.
template <int INDEX> void add_front_function() {
    if (INDEX >= real_table().function_count) {
        return;
    }
    aotgemm_function &function = front_functions[INDEX];
    function = *real_table().functions[INDEX];
    function.call = [](auto... arguments) { return call(INDEX, arguments...); };
    if (function.packer) {
        front_packers[INDEX] = *function.packer;
        front_packers[INDEX].pack = [](auto... arguments) { return pack(INDEX, arguments...); };
        function.packer = &front_packers[INDEX];
    }
}

template <int... INDEXES> void add_front_functions(std::integer_sequence<int, INDEXES...>) {
    (add_front_function<INDEXES>(), ...);
}

const aotgemm_function *in_front_of(const aotgemm_function *function) {
    for (int index = 0; index < real_table().function_count; index++) {
        if (real_table().functions[index] == function) {
            return &front_functions[index];
        }
    }
    return nullptr;
}

aotgemm_status find_op(const aotgemm_request *request, const aotgemm_function **op) {
    const aotgemm_status status = real_table().find_op(request, op);
    *op = in_front_of(*op);
    return status;
}

aotgemm_status find_function(const char *name, const aotgemm_function **function) {
    const aotgemm_status status = real_table().find_function(name, function);
    *function = in_front_of(*function);
    return status;
}

aotgemm_status set_field(const aotgemm_function *function, aotgemm_params *params, const char *name,
                         const void *value, size_t value_bytes) {
    const aotgemm_function *real_function = real_table().functions[function - front_functions];
    return real_table().set_field(real_function, params, name, value, value_bytes);
}

aotgemm_table make_front_table() {
    require(real_table().function_count <= MAX_FUNCTIONS, "the library has too many functions");
    add_front_functions(std::make_integer_sequence<int, MAX_FUNCTIONS>());
    aotgemm_table table = real_table();
    table.find_op = find_op;
    table.find_function = find_function;
    table.set_field = set_field;
    return table;
}

} // namespace
} // namespace harness

const aotgemm_table *__wrap_aotgemm_table_llama_gemm() {
    static const aotgemm_table table = harness::make_front_table();
    return &table;
}
