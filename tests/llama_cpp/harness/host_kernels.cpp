#include "host_kernels.h"

#include "fake_memory.h"
#include "host_packing.h"
#include "program.h"

#include <algorithm>
#include <cmath>

namespace harness {
namespace {

// An operand in fp32 or in bf16. One that is left out reads as zeros.
class Matrix {
public:
    template <typename Operand>
    Matrix(const Operand &operand, const std::string &type)
        : operand{const_cast<void *>(operand.data), operand.row_stride, operand.col_stride,
                  operand.batch_stride},
          is_bf16(type == "bf16") {
        require(is_bf16 || type == "fp32", "the harness knows only fp32 and bf16");
    }

    Matrix(const Params &params, const char *name)
        : Matrix(params.get<aotgemm_input>(name),
                 params.find(name) ? params.find(name)->type : "fp32") {}

    float at(int64_t row, int64_t col, int64_t batch = 0) const {
        if (!operand.data) {
            return 0;
        }
        const int64_t index = index_of(row, col) + batch * operand.batch_stride;
        return is_bf16 ? ggml_bf16_to_fp32(static_cast<ggml_bf16_t *>(operand.data)[index])
                       : static_cast<float *>(operand.data)[index];
    }

    void set(int64_t row, int64_t col, float value) const {
        if (is_bf16) {
            static_cast<ggml_bf16_t *>(operand.data)[index_of(row, col)] = ggml_fp32_to_bf16(value);
        } else {
            static_cast<float *>(operand.data)[index_of(row, col)] = value;
        }
    }

    std::vector<float> row(int64_t index, int64_t cols) const {
        std::vector<float> values(cols);
        for (int64_t col = 0; col < cols; col++) {
            values[col] = at(index, col);
        }
        return values;
    }

private:
    int64_t index_of(int64_t row, int64_t col) const {
        return row * operand.row_stride + col * operand.col_stride;
    }

    aotgemm_output operand;
    bool is_bf16;
};

float dot(const float *first, const float *second, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        sum += first[i] * second[i];
    }
    return sum;
}

// The step `gate` of spec.yaml.
class GateFormula {
public:
    explicit GateFormula(const Params &params)
        : slope(params.get<float>("slope")), cubic(params.get<float>("cubic")),
          limit(params.get<float>("limit")), shift(params.get<float>("shift")) {
        const char *text =
            "gate(min(gate,limit)*sigmoid(min(gate,limit)*(slope+cubic*gate*gate))*(clamp(up,-limit,limit)+shift),";
        require(!params.has("up") || std::strstr(params.function.steps, text),
                "the harness does not know the formula of this gate");
    }

    float of(float gate, float up) const {
        const float limited = std::min(gate, limit);
        const float sigmoid = 1 / (1 + std::exp(-limited * (slope + cubic * gate * gate)));
        return limited * sigmoid * (std::clamp(up, -limit, limit) + shift);
    }

private:
    float slope, cubic, limit, shift;
};

void multiply_rows(const aotgemm_problem &problem, const Params &params, int64_t expert,
                   int64_t first_row, int64_t end_row) {
    const int64_t k = problem.k;
    const auto unpack = [&](const aotgemm_input &stack) {
        const char *packed = static_cast<const char *>(stack.data) + expert * stack.batch_stride;
        return unpacked_weights(params.function, packed, problem.n, k);
    };
    const bool is_gated = params.has("up");
    const std::vector<float> w = unpack(problem.w);
    const std::vector<float> up =
        is_gated ? unpack(params.get<aotgemm_input>("up")) : std::vector<float>();
    const Matrix a(problem.a, params.function.a_type);
    const Matrix d(problem.d, params.function.d_type);
    const Matrix bias(params, "bias");
    const Matrix up_bias(params, "up_bias");
    const Matrix residual(params, "residual");
    const GateFormula gate(params);
    const int32_t *a_index = params.get<const int32_t *>("a_index");
    const int64_t last_a_row = params.get<int64_t>("a_rows") - 1;

    for (int64_t row = first_row; row < end_row; row++) {
        const int64_t a_row = a_index ? std::clamp<int64_t>(a_index[row], 0, last_a_row) : row;
        const std::vector<float> x = a.row(a_row, k);
        for (int64_t col = 0; col < problem.n; col++) {
            float value = dot(x.data(), &w[col * k], k) + bias.at(0, col, expert);
            if (is_gated) {
                value = gate.of(value, dot(x.data(), &up[col * k], k) + up_bias.at(0, col, expert));
            }
            d.set(row, col, value + residual.at(row, col));
        }
    }
}

void multiply(const aotgemm_problem &problem, const Params &params) {
    // A kernel may leave anything in its workspace.
    if (problem.workspace) {
        std::memset(problem.workspace, POISON, problem.workspace_bytes);
    }
    const int32_t *offsets = params.get<const int32_t *>("offsets");
    if (!offsets) {
        multiply_rows(problem, params, /* expert */ 0, /* first_row */ 0, problem.m);
        return;
    }
    for (int64_t expert = 0; expert < problem.batch; expert++) {
        const int64_t first_row = offsets[expert];
        const int64_t end_row = offsets[expert + 1];
        require(0 <= first_row && first_row <= end_row && end_row <= problem.m, "bad offsets");
        if (first_row < end_row) {
            multiply_rows(problem, params, expert, first_row, end_row);
        }
    }
}

void normalize(const Params &params) {
    require(!params.has("residual") && !params.has("hidden"), "the harness's norm adds nothing");
    const int64_t cols = params.get<int64_t>("k");
    const Matrix weight(params, "weight");
    const Matrix y(params, "y");
    for (int64_t row = 0; row < params.get<int64_t>("m"); row++) {
        const std::vector<float> x = Matrix(params, "x").row(row, cols);
        const float mean_square = dot(x.data(), x.data(), cols) / cols;
        const float scale = 1 / std::sqrt(mean_square + params.get<float>("eps"));
        for (int64_t col = 0; col < cols; col++) {
            y.set(row, col, x[col] * scale * weight.at(0, col));
        }
    }
}

void convert(const Params &params) {
    require(!params.has("order"), "the harness does not reorder columns");
    const int64_t x_cols = params.get<int64_t>("k");
    const int64_t out_cols = params.get<int64_t>("n");
    const Matrix x(params, "x");
    const Matrix out(params, "out");
    for (int64_t row = 0; row < params.get<int64_t>("m"); row++) {
        for (int64_t col = 0; col < out_cols; col++) {
            out.set(row, col, col < x_cols ? x.at(row, col) : 0);
        }
    }
}

void sort_experts(const Params &params) {
    const int64_t top_k = params.get<int64_t>("k");
    const int64_t choices = params.get<int64_t>("m") * top_k;
    const int64_t experts = params.get<int64_t>("batch");
    const int64_t first_expert = params.get<int64_t>("first_expert");
    const aotgemm_input ids = params.get<aotgemm_input>("ids");
    int32_t *offsets = params.get<int32_t *>("offsets");
    int32_t *a_index = params.get<int32_t *>("a_index");
    int32_t *d_index = params.get<int32_t *>("d_index");
    int32_t *places = params.get<int32_t *>("places");
    require(a_index && d_index && places, "the harness writes all lists");

    std::fill(places, places + choices, -1);
    int32_t row = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        offsets[expert] = row;
        for (int64_t choice = 0; choice < choices; choice++) {
            const int64_t token = choice / top_k;
            const int64_t index = token * ids.row_stride + choice % top_k * ids.col_stride;
            if (static_cast<const int32_t *>(ids.data)[index] == first_expert + expert) {
                a_index[row] = token;
                d_index[row] = choice;
                places[choice] = row;
                row++;
            }
        }
    }
    offsets[experts] = row;
}

void combine(const Params &params) {
    require(!params.has("shared"), "the harness adds no shared expert");
    const int64_t tokens = params.get<int64_t>("m");
    const int64_t cols = params.get<int64_t>("n");
    const int64_t top_k = params.get<int64_t>("top_k");
    const int32_t *places = params.get<const int32_t *>("places");
    const float *weights = params.get<const float *>("weights");
    const Matrix y(params, "y");
    const Matrix residual(params, "residual");
    const Matrix out(params, "out");
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t col = 0; col < cols; col++) {
            float sum = 0;
            for (int64_t choice = token * top_k; choice < (token + 1) * top_k; choice++) {
                if (0 <= places[choice] && places[choice] < tokens * top_k) {
                    sum += (weights ? weights[choice] : 1) * y.at(places[choice], col);
                }
            }
            out.set(token, col, sum + residual.at(token, col));
        }
    }
}

} // namespace

const aotgemm_field *Params::find(const std::string &name) const {
    for (int index = 0; index < function.field_count; index++) {
        if (name == function.fields[index]->name) {
            return function.fields[index];
        }
    }
    return nullptr;
}

bool Params::has(const std::string &name) const {
    return get<const void *>(name) != nullptr;
}

void compute_on_host(const aotgemm_problem *problem, const Params &params) {
    const std::string kind = params.function.kind;
    if (kind == "op") {
        multiply(*problem, params);
    } else if (kind == "rms_norm") {
        normalize(params);
    } else if (kind == "convert") {
        convert(params);
    } else if (kind == "sort_experts") {
        sort_experts(params);
    } else if (kind == "dynamic_combine") {
        combine(params);
    } else {
        fail("the harness cannot compute a function of the kind " + kind);
    }
}

} // namespace harness
