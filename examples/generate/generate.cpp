// Generates greedily from a Llama, Qwen3 or Qwen3-MoE checkpoint, with one CUDA graph for a token.
//
// Usage: generate FOLDER COUNT TOKEN...
// It prints the COUNT token ids that follow the prompt's. If the environment variable LOGITS names
// a file, it writes each position's logits there, in bf16.
#include <charconv>
#include <chrono>
#include <cmath>
#include <iostream>

#include "supported.h"
#include "weights.h"

constexpr size_t WORKSPACE_BYTES = 16 << 20; // Triton's tiles with split_k keep partial sums here
constexpr int64_t ONE_TOKEN = 1;

// The products of a model. `rms_parts` finishes the RMSNorm that an earlier ADD_TO_STATE started.
constexpr Product LINEAR{"rms_parts"};
constexpr Product ADD_TO_STATE{"residual, store, part_sumsq, col_scale"};
constexpr Product GATE_UP{"rms_parts, swiglu"};
constexpr Product LOGITS{"rms_parts, row_argmax"};
constexpr Product EXPERTS_IN{"gather, swiglu", "grouped"};
constexpr Product EXPERTS_OUT{"", "grouped"};

// A matrix of `count` rows on the GPU, with no padding between them.
template <class T> struct Rows {
    T *data = nullptr;
    int64_t cols = 0;
    int64_t count = 1;

    static Rows empty(int64_t cols, int64_t count = 1) {
        return {allocate<T>(count * cols), cols, count};
    }
    aotgemm_input input() const {
        return {data, cols, 1, 0};
    }
    aotgemm_output output() const {
        return {data, cols, 1, 0};
    }
};

struct Layer {
    Rows<bf16> attention_norm, q_norm, k_norm, mlp_norm;
    Weights qkv, out, router, gate, up, down;
    aotgemm_cache keys, values;
};

// Uploads RoPE's cosines or sines, with a row for each position and a column for each pair.
static Rows<float> rope_table(const Json &config, int64_t dim, int64_t length,
                              double (*function)(double)) {
    const Json &rope = rope_settings(config);
    std::string kind = rope ? rope["rope_type"].text : "default";
    if (kind != "default" && kind != "llama3")
        throw std::runtime_error("this RoPE scaling is unknown");
    std::vector<float> table(length * dim / 2);
    for (int64_t pair = 0; pair < dim / 2; pair++) {
        const double theta = (rope["rope_theta"] ? rope : config).number("rope_theta");
        double frequency = pow(theta, -2.0 * pair / dim);
        if (kind == "llama3") {
            // Llama 3 slows down the pairs that turn only a few times within its original context.
            double low = rope.number("low_freq_factor");
            double high = rope.number("high_freq_factor");
            double turns = rope.number("original_max_position_embeddings") * frequency / (2 * M_PI);
            double unscaled_share = fmin(fmax((turns - low) / (high - low), 0), 1);
            frequency *= unscaled_share + (1 - unscaled_share) / rope.number("factor");
        }
        for (int64_t position = 0; position < length; position++)
            table[position * dim / 2 + pair] = function(position * frequency);
    }
    return {upload(table), dim / 2, length};
}

// Returns the algo of `attend` for a head size. It is the place of MAX_DIM in model.yaml's list.
static int attend_algo(int64_t dim) {
    if (dim <= 128)
        return 0;
    return dim <= 256 ? 1 : 2;
}

class Model {
public:
    Model(const Checkpoint &file, void *stream, const std::vector<int32_t> &tokens,
          int prompt_length)
        : file(file), load(file, stream), stream(stream), length(tokens.size()),
          prompt_length(prompt_length) {
        if (q_heads % kv_heads)
            throw std::runtime_error("num_key_value_heads does not divide num_attention_heads");
        for (int32_t token : tokens)
            if (token < 0 || token >= vocabulary)
                throw std::runtime_error("a token is not in the vocabulary");
        for (int i = 0; i < config.size("num_hidden_layers"); i++)
            layers.push_back(load_layer("model.layers." + std::to_string(i) + "."));
        embedding = load.join({"model.embed_tokens.weight"}, vocabulary * width);
        if (config.flag("tie_word_embeddings"))
            head = plain_weights(LOGITS, embedding, vocabulary, width);
        else
            head = load.matrix(LOGITS, {"lm_head"}, vocabulary, width);
        this->tokens = upload(tokens);
    }

    void enqueue_token() {
        check(model_embed_default(stream, embedding, tokens, position, hidden.data, width));
        normalize(layers[0].attention_norm);
        for (size_t i = 0; i < layers.size(); i++) {
            const Layer &layer = layers[i];
            const Rows<bf16> &next_norm =
                i + 1 < layers.size() ? layers[i + 1].attention_norm : last_norm;
            attend(layer);
            add_and_start_norm(attended, layer.out, layer.mlp_norm);
            if (layer.router.op) {
                run_experts(layer);
                normalize(next_norm);
            } else {
                multiply(x, layer.gate, inner,
                         {{"parts", norm_parts.input()}, {"eps", norm_eps}, {"up", layer.up.w}});
                add_and_start_norm(inner, layer.down, next_norm);
            }
        }
        multiply(
            x, head, logits,
            {{"parts", norm_parts.input()}, {"eps", norm_eps}, {"row_argmax", chosen.output()}});
        check(model_advance_default(stream, tokens, position, chosen.data, prompt_length));
    }

private:
    Rows<bf16> load_vector(const std::string &module, int64_t count) {
        return {load.join({module + ".weight"}, count), count};
    }

    Layer load_layer(const std::string &name) {
        std::string attention = name + "self_attn.";
        Layer layer{};
        layer.attention_norm = load_vector(name + "input_layernorm", width);
        layer.mlp_norm = load_vector(name + "post_attention_layernorm", width);
        if (config["model_type"].text != "llama") {
            layer.q_norm = load_vector(attention + "q_norm", dim);
            layer.k_norm = load_vector(attention + "k_norm", dim);
        }
        layer.qkv =
            load.matrix(LINEAR, {attention + "q_proj", attention + "k_proj", attention + "v_proj"},
                        qkv.cols, width);
        layer.out = load.matrix(ADD_TO_STATE, {attention + "o_proj"}, width, attended.cols);
        layer.keys = empty_cache();
        layer.values = empty_cache();

        if (has_experts && file.has(name + "mlp.gate.weight"))
            load_experts(name + "mlp.", layer);
        else
            load_mlp(name + "mlp.", layer);
        if (layer.gate.op != layer.up.op)
            throw std::runtime_error(name + "mlp has gate_proj and up_proj in different formats");
        return layer;
    }

    // `attend` reads the padding after each head too, so that has to be zeros.
    aotgemm_cache empty_cache() const {
        const int64_t token_stride = kv_heads * head_stride;
        return {upload(std::vector<bf16>(length * token_stride)), token_stride, head_stride, 0};
    }

    void load_mlp(const std::string &mlp, Layer &layer) {
        layer.gate = load.matrix(GATE_UP, {mlp + "gate_proj"}, inner.cols, width);
        layer.up = load.matrix(GATE_UP, {mlp + "up_proj"}, inner.cols, width);
        layer.down = load.matrix(ADD_TO_STATE, {mlp + "down_proj"}, width, inner.cols);
    }

    void load_experts(const std::string &mlp, Layer &layer) {
        auto of_all_experts = [&](const Product &product, const char *matrix, int64_t n,
                                  int64_t k) {
            std::vector<std::string> modules;
            for (int64_t expert = 0; expert < expert_count; expert++)
                modules.push_back(mlp + "experts." + std::to_string(expert) + "." + matrix);
            return load.matrix(product, modules, n, k, expert_count);
        };
        layer.router = load.matrix(LINEAR, {mlp + "gate"}, expert_count, width);
        layer.gate = of_all_experts(EXPERTS_IN, "gate_proj", experts_inner.cols, width);
        layer.up = of_all_experts(EXPERTS_IN, "up_proj", experts_inner.cols, width);
        layer.down = of_all_experts(EXPERTS_OUT, "down_proj", width, experts_inner.cols);
    }

    // Enqueues the op that was found for these weights. The fields are those of its steps.
    void multiply(const Rows<bf16> &a, const Weights &w, const Rows<bf16> &d,
                  std::initializer_list<Field> fields) const {
        aotgemm_problem problem{};
        problem.size = sizeof problem;
        problem.flags = AOTGEMM_STATIC_WEIGHTS;
        problem.m = d.count;
        problem.n = w.n;
        problem.k = w.k;
        problem.batch = expert_count; // only the grouped ops read this
        problem.a = a.input();
        problem.w = w.w;
        problem.d = d.output();
        problem.workspace = workspace;
        problem.workspace_bytes = WORKSPACE_BYTES;
        call(w.op, stream, &problem, fields);
    }

    // Adds a product to the hidden state, and starts an RMSNorm that the next GEMM finishes.
    void add_and_start_norm(const Rows<bf16> &a, const Weights &w, const Rows<bf16> &norm) {
        multiply(a, w, x,
                 {{"residual", hidden.input()},
                  {"aux", hidden.output()},
                  {"part_sumsq", parts.output()},
                  {"col_scale", norm.input()}});
        norm_parts = parts;
        norm_eps = eps;
    }

    // Does a whole RMSNorm, for where no GEMM comes before to start it. The next GEMM has nothing
    // left to finish, so it gets sums of squares that make its factor 1.
    void normalize(const Rows<bf16> &norm) {
        call_helper("norm", stream,
                    {{"m", ONE_TOKEN},
                     {"k", width},
                     {"x", hidden.input()},
                     {"weight", norm.input()},
                     {"eps", eps},
                     {"y", x.output()}});
        norm_parts = unit_parts;
        norm_eps = 0;
    }

    void attend(const Layer &layer) {
        multiply(x, layer.qkv, qkv, {{"parts", norm_parts.input()}, {"eps", norm_eps}});
        // Llama has no norms of the heads, so they are null there. Each cache is a single block,
        // so a token's slot is its position.
        call_helper("rope", stream,
                    {{"m", ONE_TOKEN},
                     {"n", qkv.cols},
                     {"k", dim},
                     {"x", qkv.input()},
                     {"out", qkv.output()},
                     {"q_heads", q_heads},
                     {"kv_heads", kv_heads},
                     {"q_norm", layer.q_norm.input()},
                     {"k_norm", layer.k_norm.input()},
                     {"eps", eps},
                     {"positions", position},
                     {"table_rows", length},
                     {"cos", cosines.input()},
                     {"sin", sines.input()},
                     {"rotary_dim", dim},
                     {"k_cache", layer.keys},
                     {"v_cache", layer.values},
                     {"slot_mapping", position},
                     {"block_size", length},
                     {"blocks", int64_t(1)}});
        check(model_attend(stream, qkv.data, layer.keys.data, layer.values.data, position,
                           attended.data, q_heads, kv_heads, dim, head_stride, attend_algo(dim)));
    }

    void run_experts(const Layer &layer) {
        normalize(layer.mlp_norm);
        multiply(x, layer.router, router_logits,
                 {{"parts", norm_parts.input()}, {"eps", norm_eps}});
        // These models score with a softmax, and choose among all experts as one group.
        call_helper("route", stream,
                    {{"m", ONE_TOKEN},
                     {"k", expert_count},
                     {"batch", expert_count},
                     {"logits", router_logits.input()},
                     {"scale", 1.0f},
                     {"top_k", top_k},
                     {"renormalize", renormalize},
                     {"n_group", int64_t(1)},
                     {"topk_group", int64_t(1)},
                     {"experts", experts},
                     {"weights", expert_weights},
                     {"offsets", offsets},
                     {"a_index", a_index},
                     {"places", places}});
        multiply(x, layer.gate, experts_inner,
                 {{"offsets", offsets},
                  {"a_index", a_index},
                  {"a_rows", ONE_TOKEN},
                  {"up", layer.up.w}});
        multiply(experts_inner, layer.down, experts_out, {{"offsets", offsets}});
        call_helper("combine", stream,
                    {{"m", ONE_TOKEN},
                     {"n", width},
                     {"top_k", top_k},
                     {"y", experts_out.input()},
                     {"places", places},
                     {"weights", expert_weights},
                     {"residual", hidden.input()},
                     {"out", hidden.output()}});
    }

    int64_t config_size(const std::string &key, int64_t otherwise) const {
        return config[key] ? config.size(key) : otherwise;
    }

    const Checkpoint &file;
    const Json &config = file.config;
    Loader load;
    void *stream;
    const int64_t length, prompt_length;
    const int64_t width = config.size("hidden_size");
    const int64_t vocabulary = config.size("vocab_size");
    const int64_t q_heads = config.size("num_attention_heads");
    const int64_t kv_heads = config_size("num_key_value_heads", q_heads);
    const int64_t dim = config_size("head_dim", width / q_heads);
    const int64_t head_stride = (dim + 15) / 16 * 16; // in the caches, as `attend` needs it
    const float eps = config.number("rms_norm_eps");
    const bool has_experts = config["model_type"].text == "qwen3_moe";
    const int64_t expert_count =
        has_experts ? config.size(config["num_experts"] ? "num_experts" : "num_local_experts") : 1;
    const int64_t top_k = has_experts ? config.size("num_experts_per_tok") : 1;
    const int64_t expert_width = has_experts ? config.size("moe_intermediate_size") : 1;
    const int64_t renormalize = config.flag("norm_topk_prob");

    std::vector<Layer> layers;
    bf16 *embedding;
    Weights head;
    Rows<bf16> last_norm = load_vector("model.norm", width);
    Rows<float> cosines = rope_table(config, dim, length, cos);
    Rows<float> sines = rope_table(config, dim, length, sin);

    // `x` is the hidden state times a norm's weight. The next GEMM finishes that norm, from the
    // partial sums of squares in `norm_parts` and from `norm_eps`. Those sums are either `parts`,
    // which a GEMM wrote, or `unit_parts`, whose mean square is 1.
    Rows<bf16> hidden = Rows<bf16>::empty(width);
    Rows<bf16> x = Rows<bf16>::empty(width);
    Rows<float> parts = Rows<float>::empty((width + 63) / 64);
    Rows<float> norm_parts;
    Rows<float> unit_parts{upload(std::vector<float>(parts.cols, float(width) / parts.cols)),
                           parts.cols};
    float norm_eps = 0;
    Rows<bf16> qkv = Rows<bf16>::empty((q_heads + 2 * kv_heads) * dim);
    Rows<bf16> attended = Rows<bf16>::empty(q_heads * dim);
    Rows<bf16> inner = Rows<bf16>::empty(config.size("intermediate_size"));
    Rows<bf16> router_logits = Rows<bf16>::empty(expert_count);
    Rows<bf16> experts_inner = Rows<bf16>::empty(expert_width, top_k);
    Rows<bf16> experts_out = Rows<bf16>::empty(width, top_k);
    Rows<int32_t> chosen = Rows<int32_t>::empty(1);
    int32_t *experts = allocate<int32_t>(top_k);
    int32_t *offsets = allocate<int32_t>(expert_count + 1);
    int32_t *a_index = allocate<int32_t>(top_k);
    int32_t *places = allocate<int32_t>(top_k);
    float *expert_weights = allocate<float>(top_k);
    int64_t *position = upload(std::vector<int64_t>{0});
    char *workspace = allocate<char>(WORKSPACE_BYTES);

public:
    int32_t *tokens;
    Rows<bf16> logits = Rows<bf16>::empty(vocabulary);
};

static void generate(const char *folder, int count, std::vector<int32_t> tokens) {
    check(aotgemm_check_header_model(AOTGEMM_INTERFACE_model));
    const Checkpoint file(folder);
    const int prompt_length = tokens.size();
    if (count > INT32_MAX - prompt_length)
        throw std::runtime_error("COUNT is too large");
    const int steps = prompt_length + count - 1;
    check_supported(file.config, steps);
    void *stream = open_gpu();
    check(load_model());
    tokens.resize(steps + 1);
    Model model(file, stream, tokens, prompt_length);

    void *graph, *executable;
    cuda("cuStreamBeginCapture_v2", stream, 0);
    model.enqueue_token();
    cuda("cuStreamEndCapture", stream, &graph);
    cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ull);

    std::ofstream logits;
    if (const char *path = getenv("LOGITS")) {
        logits.open(path, std::ios::binary);
        if (!logits)
            throw std::runtime_error("cannot write " + std::string(path));
    }
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; step++) {
        cuda("cuGraphLaunch", executable, stream);
        if (logits.is_open()) {
            const auto row = download(model.logits.data, model.logits.cols);
            logits.write(reinterpret_cast<const char *>(row.data()), row.size() * sizeof(bf16));
        }
    }
    tokens = download(model.tokens, tokens.size()); // this waits for the stream
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    for (int i = prompt_length; i <= steps; i++)
        std::cout << tokens[i] << (i < steps ? ' ' : '\n');
    std::cerr << steps / seconds.count() << " tokens a second\n";
}

// All of the word has to be the number, or else "1,2,3" would pass for the token 1.
static int32_t parse_integer(const std::string &word) {
    int32_t value = 0;
    const char *end = word.data() + word.size();
    const std::from_chars_result parsed = std::from_chars(word.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end)
        throw std::runtime_error(word + " is not an integer of 32 bits");
    return value;
}

int main(int argc, char **argv) try {
    if (argc < 4 || parse_integer(argv[2]) < 1)
        throw std::runtime_error("usage: generate FOLDER COUNT TOKEN...");
    std::vector<int32_t> prompt;
    for (int i = 3; i < argc; i++)
        prompt.push_back(parse_integer(argv[i]));
    generate(argv[1], parse_integer(argv[2]), prompt);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
