// Evaluates tokens with llama.cpp, and writes their logits.
//
//     write_logits [OPTION ...] MODEL TOKENS LOGITS [MODEL TOKENS LOGITS ...]
//
// Each three paths are a job, and each job's model is freed before the next job's is loaded. TOKENS
// is a text file with one line of token ids for each batch. LOGITS gets one row of fp32 values for
// each token. The comments in `Options` describe the options.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "ggml-backend.h"
#include "llama-cpp.h"

namespace {

struct Job {
    std::string model;
    std::string tokens;
    std::string logits;
};

struct Options {
    int gpu_layers = -1;        // --gpu-layers N: llama.cpp counts the head as a layer.
    std::string on_gpu;         // --on-gpu REGEX: forces these tensors onto the GPU.
    std::string on_cpu;         // --on-cpu REGEX: forces these tensors onto the CPU.
    bool op_offload = true;     // --no-op-offload: CPU weights are never copied to the GPU.
    int micro_batch = 512;      // --micro-batch N: splits a batch into graphs of N tokens.
    bool prompt_logits = true;  // --no-prompt-logits: the first batch has no outputs.
    std::string cache = "f16";  // --cache TYPE: f16, f32, or q8_0 for the keys alone.
    std::string lora;           // --lora FILE
    int rounds = 1;             // --rounds N: evaluates the tokens N times, each from the start.
    bool share_model = false;   // --share-model: the jobs are threads that use the first's model.
    std::string inputs_folder;  // --write-inputs FOLDER: gets each product's activations.
    std::string read_back_name; // --read-back NAME: reads this matrix at the end, into LOGITS.NAME.
    std::vector<Job> jobs;
};

// The state of the eval callback.
struct Observer {
    const Options &options;
    const ggml_tensor *matrix_to_read_back = nullptr;
};

void require(bool condition, const std::string &message) {
    if (!condition) {
        fprintf(stderr, "write_logits: %s\n", message.c_str());
        std::_Exit(2);
    }
}

// This marks the debug messages, so that a test's report can leave them out.
void write_log(ggml_log_level level, const char *text, void *) {
    fprintf(stderr, "%s%s", level == GGML_LOG_LEVEL_DEBUG ? "debug: " : "", text);
}

Options parse_options(int argc, char **argv) {
    Options options;
    int index = 1;
    const auto next = [&]() -> std::string {
        require(index < argc, "an argument is missing");
        return argv[index++];
    };
    while (index < argc) {
        const std::string word = next();
        if (word == "--gpu-layers") {
            options.gpu_layers = std::stoi(next());
        } else if (word == "--on-gpu") {
            options.on_gpu = next();
        } else if (word == "--on-cpu") {
            options.on_cpu = next();
        } else if (word == "--no-op-offload") {
            options.op_offload = false;
        } else if (word == "--micro-batch") {
            options.micro_batch = std::stoi(next());
        } else if (word == "--no-prompt-logits") {
            options.prompt_logits = false;
        } else if (word == "--cache") {
            options.cache = next();
        } else if (word == "--lora") {
            options.lora = next();
        } else if (word == "--rounds") {
            options.rounds = std::stoi(next());
        } else if (word == "--share-model") {
            options.share_model = true;
        } else if (word == "--write-inputs") {
            options.inputs_folder = next();
        } else if (word == "--read-back") {
            options.read_back_name = next();
        } else {
            require(word.rfind("--", 0) != 0, "there is no option " + word);
            options.jobs.push_back(Job{word, next(), next()});
        }
    }
    require(!options.jobs.empty(), "expected MODEL TOKENS LOGITS");
    return options;
}

std::vector<std::vector<llama_token>> read_batches(const std::string &path) {
    std::ifstream file(path);
    std::vector<std::vector<llama_token>> batches;
    for (std::string line; std::getline(file, line);) {
        std::istringstream words(line);
        batches.emplace_back();
        for (llama_token token; words >> token;) {
            batches.back().push_back(token);
        }
    }
    require(!batches.empty(), "there are no tokens in " + path);
    return batches;
}

void append_tensor(const ggml_tensor *tensor, const std::string &path) {
    require(ggml_is_contiguous(tensor), std::string(tensor->name) + " is not contiguous");
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    std::ofstream file(path, std::ios::binary | std::ios::app);
    file.write(bytes.data(), bytes.size());
    require(file.good(), "cannot write " + path);
}

// The scheduler first asks whether we want to see a node. If we do, it ends a graph at that node,
// computes the graph, and calls again. llama-imatrix reads the activations in the same way.
bool observe(ggml_tensor *node, bool asking, void *user_data) {
    Observer &observer = *static_cast<Observer *>(user_data);
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) {
        return false;
    }
    const std::string matrix_name = node->src[0]->name;
    if (!asking) {
        append_tensor(node->src[1], observer.options.inputs_folder + "/" + matrix_name);
        return true;
    }
    if (matrix_name == observer.options.read_back_name) {
        observer.matrix_to_read_back = node->src[0];
    }
    return !observer.options.inputs_folder.empty() && ggml_is_quantized(node->src[0]->type);
}

llama_model_ptr load_model(const Options &options, const std::string &path) {
    std::vector<llama_model_tensor_buft_override> overrides;
    if (!options.on_gpu.empty()) {
        ggml_backend_dev_t gpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
        require(gpu != nullptr, "there is no GPU");
        overrides.push_back({options.on_gpu.c_str(), ggml_backend_dev_buffer_type(gpu)});
    }
    if (!options.on_cpu.empty()) {
        overrides.push_back({options.on_cpu.c_str(), ggml_backend_cpu_buffer_type()});
    }
    overrides.push_back({nullptr, nullptr});

    llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = options.gpu_layers;
    params.split_mode = LLAMA_SPLIT_MODE_NONE;
    params.tensor_buft_overrides = overrides.data();
    llama_model_ptr model(llama_model_load_from_file(path.c_str(), params));
    require(model != nullptr, "cannot load " + path);
    return model;
}

llama_context_ptr create_context(llama_model *model, const Options &options, Observer &observer) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 512;
    params.n_batch = 512;
    params.n_ubatch = options.micro_batch;
    // The tests run one process on each core, and ggml's threads spin while they wait.
    params.n_threads = 1;
    params.n_threads_batch = 1;
    params.op_offload = options.op_offload;
    // Flash attention would round an fp32 cache to fp16. Without it, attention multiplies by a
    // quantized cache with MUL_MAT, which is the op that we serve.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (options.cache == "f32") {
        params.type_k = GGML_TYPE_F32;
        params.type_v = GGML_TYPE_F32;
    } else if (options.cache == "q8_0") {
        params.type_k = GGML_TYPE_Q8_0;
    } else {
        require(options.cache == "f16", "there is no cache type " + options.cache);
        params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    }
    if (!options.inputs_folder.empty() || !options.read_back_name.empty()) {
        params.cb_eval = observe;
        params.cb_eval_user_data = &observer;
    }
    llama_context_ptr context(llama_init_from_model(model, params));
    require(context != nullptr, "cannot create a context");

    if (!options.lora.empty()) {
        // The model owns the adapter, and frees it.
        llama_adapter_lora *adapter = llama_adapter_lora_init(model, options.lora.c_str());
        require(adapter != nullptr, "cannot load " + options.lora);
        float scale = 1;
        const int status = llama_set_adapters_lora(context.get(), &adapter, 1, &scale);
        require(status == 0, "cannot apply " + options.lora);
    }
    return context;
}

void decode(llama_context *context, const std::vector<llama_token> &tokens, llama_pos position,
            bool with_logits) {
    llama_batch_ext_ptr batch(llama_batch_ext_init(context));
    for (const llama_token token : tokens) {
        const int index = llama_batch_ext_add_token(batch.get(), 0, token);
        require(index >= 0, "cannot add the token " + std::to_string(token));
        llama_batch_ext_set_pos(batch.get(), index, &position);
        llama_batch_ext_set_output_logits(batch.get(), index, with_logits);
        position++;
    }
    const int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get());
    require(status == 0, "decoding failed with the status " + std::to_string(status));
}

void write_logits(llama_context *context, const Options &options, const Job &job) {
    const llama_vocab *vocabulary = llama_model_get_vocab(llama_get_model(context));
    const size_t row_bytes = llama_vocab_n_tokens(vocabulary) * sizeof(float);
    const auto batches = read_batches(job.tokens);
    std::ofstream file(job.logits, std::ios::binary);
    for (int round = 0; round < options.rounds; round++) {
        llama_memory_clear(llama_get_memory(context), false);
        llama_pos position = 0;
        for (const auto &tokens : batches) {
            const bool with_logits = options.prompt_logits || position > 0;
            decode(context, tokens, position, with_logits);
            position += tokens.size();
            for (size_t row = 0; with_logits && row < tokens.size(); row++) {
                const float *logits = llama_get_logits_ith(context, row);
                require(logits != nullptr, "a token has no logits");
                file.write(reinterpret_cast<const char *>(logits), row_bytes);
            }
        }
    }
    require(file.flush().good(), "cannot write " + job.logits);
}

void run_alone(const Options &options, const Job &job) {
    Observer observer{options};
    const llama_model_ptr model = load_model(options, job.model);
    const llama_context_ptr context = create_context(model.get(), options, observer);
    write_logits(context.get(), options, job);
    if (!options.read_back_name.empty()) {
        require(observer.matrix_to_read_back, "no product read " + options.read_back_name);
        append_tensor(observer.matrix_to_read_back, job.logits + "." + options.read_back_name);
    }
}

// All contexts exist before any computes, so that their first graphs race to repack the weights.
void run_in_threads(const Options &options) {
    Observer observer{options};
    const llama_model_ptr model = load_model(options, options.jobs.front().model);
    std::vector<llama_context_ptr> contexts;
    for (size_t index = 0; index < options.jobs.size(); index++) {
        contexts.push_back(create_context(model.get(), options, observer));
    }
    std::vector<std::thread> threads;
    for (size_t index = 0; index < options.jobs.size(); index++) {
        threads.emplace_back(write_logits, contexts[index].get(), options, options.jobs[index]);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

} // namespace

int main(int argc, char **argv) {
    const Options options = parse_options(argc, argv);
    llama_log_set(write_log, nullptr);
    llama_backend_init();
    ggml_backend_load_all();
    if (options.share_model) {
        run_in_threads(options);
    } else {
        for (const Job &job : options.jobs) {
            run_alone(options, job);
        }
    }
    llama_backend_free();
    return 0;
}
