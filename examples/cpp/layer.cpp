// Runs the second half of a decoder layer, from a real checkpoint, as three calls in a CUDA graph:
//
//     h = hidden + attention @ o^T
//     y = h + (silu(norm(h) @ gate^T) * (norm(h) @ up^T)) @ down^T
//
// Usage: layer model.safetensors
#include <cuda.h>

#include <cmath>
#include <iostream>
#include <numeric>

#include "decoder.h"
#include "safetensors.h"

constexpr int64_t TOKENS = 37;
constexpr float EPS = 1e-5f; // rms_norm_eps in the model's config.json

struct Inputs {
    Tensor hidden, attention, o, norm, gate, up, down;
};

static void check_cuda(CUresult result) {
    if (result)
        throw std::runtime_error("CUDA error " + std::to_string(result));
}

static void check_status(aotgemm_status status) {
    if (status)
        throw std::runtime_error(decoder_last_error());
}

// A row-major matrix on the GPU, with no padding between its rows. It starts as NaNs.
struct Matrix {
    CUdeviceptr address;
    int64_t rows, cols;

    Matrix(int64_t rows, int64_t cols, size_t element_bytes = 2) : rows(rows), cols(cols) {
        check_cuda(cuMemAlloc(&address, rows * cols * element_bytes));
        check_cuda(cuMemsetD8(address, 0xff, rows * cols * element_bytes));
    }
    Matrix(const Tensor &tensor) : Matrix(tensor.rows, tensor.cols) {
        check_cuda(cuMemcpyHtoD(address, tensor.bits.data(), rows * cols * 2));
    }
    Matrix(const Matrix &) = delete;
    ~Matrix() {
        cuMemFree(address);
    }
    operator aotgemm_input() const {
        return {reinterpret_cast<void *>(address), cols, 1, 0};
    }
    operator aotgemm_output() const {
        return {reinterpret_cast<void *>(address), cols, 1, 0};
    }
};

static aotgemm_problem make_problem(const Matrix &a, const Matrix &w, const Matrix &d) {
    aotgemm_problem problem{};
    problem.size = sizeof problem;
    problem.flags = AOTGEMM_STATIC_WEIGHTS;
    problem.m = a.rows;
    problem.n = w.rows;
    problem.k = a.cols;
    problem.a = a;
    problem.w = w;
    problem.d = d;
    return problem;
}

static Tensor run_on_gpu(const Inputs &in) {
    CUcontext context;
    CUstream stream;
    check_cuda(cuInit(0));
    check_cuda(cuDevicePrimaryCtxRetain(&context, 0));
    check_cuda(cuCtxSetCurrent(context));
    check_cuda(cuStreamCreate(&stream, 0));
    // Loading waits for the GPU. After it, no call of the library does.
    check_status(load_decoder());
    const int64_t m = in.hidden.rows;
    const int64_t width = in.hidden.cols;
    Matrix hidden(in.hidden), attention(in.attention), o(in.o), norm(in.norm);
    Matrix gate(in.gate), up(in.up), down(in.down);
    Matrix h(m, width);
    Matrix weighted(m, width);         // h times the norm's weight
    Matrix sumsq(m, 1, sizeof(float)); // the sum of squares of each row of h
    Matrix inner(m, gate.rows);
    Matrix y(m, width);

    // The params have the fields of the epilogues in decoder.yaml, in the order of their steps.
    aotgemm_problem first = make_problem(attention, o, weighted);
    decoder_attn_out_bf16_params first_params{hidden, h, sumsq, norm};
    aotgemm_problem second = make_problem(weighted, gate, inner);
    decoder_gate_up_bf16_params second_params{sumsq, EPS, up};
    aotgemm_problem third = make_problem(inner, down, y);
    decoder_down_bf16_params third_params{h};

    // Only the first call needs a workspace, for its sums of squares.
    aotgemm_plan plan;
    first.workspace_bytes = SIZE_MAX;
    check_status(decoder_attn_out_bf16_query(stream, &first, &first_params, AOTGEMM_AUTO, &plan));
    Matrix workspace(1, plan.workspace_bytes, 1);
    first.workspace = reinterpret_cast<void *>(workspace.address);
    first.workspace_bytes = plan.workspace_bytes;

    CUgraph graph;
    CUgraphExec executable;
    check_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check_status(decoder_attn_out_bf16_default(stream, &first, &first_params));
    check_status(decoder_gate_up_bf16_default(stream, &second, &second_params));
    check_status(decoder_down_bf16_default(stream, &third, &third_params));
    check_cuda(cuStreamEndCapture(stream, &graph));
    check_cuda(cuGraphInstantiate(&executable, graph, 0));
    check_cuda(cuGraphLaunch(executable, stream));

    Tensor result = in.hidden;
    check_cuda(cuStreamSynchronize(stream));
    check_cuda(cuMemcpyDtoH(result.bits.data(), y.address, result.bits.size() * 2));
    return result;
}

using Row = std::vector<double>;

// Returns x @ w^T. For each sum, `spread` gets the root of the sum of its squared terms. The sum's
// rounding errors are proportional to that.
static Row times(const Row &x, const Tensor &w, Row *spread = nullptr) {
    Row sums(w.rows), squares(w.rows);
    for (int64_t n = 0; n < w.rows; n++) {
        for (int64_t k = 0; k < w.cols; k++) {
            const double term = x[k] * w(n, k);
            sums[n] += term;
            squares[n] += term * term;
        }
    }
    for (double &square : squares)
        square = std::sqrt(square);
    if (spread)
        *spread = squares;
    return sums;
}

static double to_bf16(double value) {
    int exponent;
    double fraction = std::frexp(value, &exponent);
    return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

// Computes the layer in float64, and counts the elements of y that differ too much. It rounds only
// where the GPU stores a matrix. An element may be off by its final rounding, and also by an
// earlier rounding that went the other way on the GPU.
static int64_t count_wrong(const Inputs &in, const Tensor &y) {
    int64_t wrong = 0;
    double squared_errors = 0;
    double squared_values = 0;
    for (int64_t token = 0; token < y.rows; token++) {
        Row attention(in.attention.cols);
        for (size_t i = 0; i < attention.size(); i++)
            attention[i] = in.attention(token, i);
        Row h = times(attention, in.o);
        for (int64_t i = 0; i < y.cols; i++)
            h[i] += in.hidden(token, i);
        double rms =
            std::sqrt(std::inner_product(h.begin(), h.end(), h.begin(), 0.0) / y.cols + EPS);
        Row normed(h.size());
        for (int64_t i = 0; i < y.cols; i++)
            normed[i] = to_bf16(h[i] * in.norm(0, i)) / rms;
        Row gate = times(normed, in.gate);
        Row inner = times(normed, in.up);
        for (size_t i = 0; i < inner.size(); i++)
            inner[i] = to_bf16(inner[i] * gate[i] / (1 + std::exp(-gate[i])));
        Row spread;
        Row mlp = times(inner, in.down, &spread);
        for (int64_t i = 0; i < y.cols; i++) {
            const double exact = to_bf16(h[i]) + mlp[i];
            const double error = std::abs(y(token, i) - exact);
            const double allowed = (std::abs(exact) + 2 * (std::abs(h[i]) + spread[i])) / 256;
            if (!(error <= allowed)) // written this way, it also counts a NaN
                wrong++;
            squared_errors += error * error;
            squared_values += exact * exact;
        }
    }
    std::cout << wrong << " of " << y.bits.size()
              << " elements differ from float64; relative error "
              << std::sqrt(squared_errors / squared_values) << "\n";
    return wrong;
}

int main(int count, char **arguments) try {
    if (count != 2)
        throw std::runtime_error("usage: layer model.safetensors");
    // This fails if the program was compiled with a header that does not fit the library.
    check_status(aotgemm_check_header_decoder(AOTGEMM_INTERFACE_decoder));
    Checkpoint checkpoint(arguments[1]);
    auto weight = [&](std::string name) {
        return checkpoint.read("model.layers.0." + name + ".weight");
    };
    // The first tokens' embeddings are the hidden state. Rows of v stand in for the attention's
    // result.
    Inputs inputs{checkpoint.read("model.embed_tokens.weight", TOKENS),
                  checkpoint.read("model.layers.0.self_attn.v_proj.weight", TOKENS),
                  weight("self_attn.o_proj"),
                  weight("post_attention_layernorm"),
                  weight("mlp.gate_proj"),
                  weight("mlp.up_proj"),
                  weight("mlp.down_proj")};
    if (inputs.attention.cols != inputs.o.cols || inputs.attention.rows != inputs.hidden.rows)
        throw std::runtime_error("this needs a model whose heads add up to its hidden size");
    return count_wrong(inputs, run_on_gpu(inputs)) != 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
}
