// Turns a checkpoint's tensors into the matrices that the ops take.
#pragma once

#include "driver.h"
#include "files.h"
#include "table.h"

struct Weights {
    const aotgemm_function *op; // the one that multiplies by them
    int64_t n, k;
    aotgemm_input w; // its batch_stride leads from one expert to the next
};

// Finds the op for row-major bf16 weights that are on the GPU already.
inline Weights plain_weights(const Product &product, const bf16 *data, int64_t n, int64_t k) {
    return {find_op(product, "bf16"), n, k, {data, k, 1, n * k}};
}

class Loader {
public:
    Loader(const Checkpoint &checkpoint, void *stream) : file(checkpoint), stream(stream) {}

    // Uploads these tensors in bf16, one after the other. They must have `count` elements in all.
    bf16 *join(const std::vector<std::string> &names, int64_t count) const {
        std::vector<bf16> joined;
        for (const auto &name : names) {
            const std::vector<bf16> values = file.read_as_bf16(name);
            joined.insert(joined.end(), values.begin(), values.end());
        }
        if (int64_t(joined.size()) != count)
            throw std::runtime_error(names[0] + " does not fit config.json");
        return upload(joined);
    }

    // Uploads the modules' weights, finds the op for them, and packs them if they are quantized.
    // Their rows are joined into one matrix of n by k. With several experts, each module is one
    // expert's matrix instead.
    Weights matrix(const Product &product, const std::vector<std::string> &modules, int64_t n,
                   int64_t k, int64_t experts = 1) {
        std::vector<std::string> names;
        for (const auto &module : modules) {
            if (file.has(module + ".bias"))
                throw std::runtime_error(module + " has a bias");
            names.push_back(module + ".weight");
        }
        if (file.has(names[0]) && file[names[0]].type != "F8_E4M3")
            return plain_weights(product, join(names, experts * n * k), n, k);
        return packed_matrix(product, modules, n, k, experts);
    }

private:
    Weights packed_matrix(const Product &product, const std::vector<std::string> &modules,
                          int64_t n, int64_t k, int64_t experts) {
        const aotgemm_function *op = nullptr;
        char *packed = nullptr;
        int64_t size = 0;
        const int count = modules.size() / experts;
        for (int64_t expert = 0; expert < experts; expert++) {
            std::vector<aotgemm_checkpoint> parts;
            for (int i = 0; i < count; i++)
                parts.push_back(upload_quantized(modules[expert * count + i], k));
            if (expert == 0) {
                // The plain format does not tell its codes' type, and only FP8 comes in it here.
                op = find_op(product, parts[0].format == AOTGEMM_PLAIN ? "e4m3" : nullptr, parts);
                size = op->packer->packed_bytes(n, k);
                packed = allocate<char>(experts * size);
            }
            check(op->packer->pack(stream, parts.data(), count, n, k, 1, packed + expert * size));
            cuda("cuStreamSynchronize", stream);
            free_temporaries();
        }
        return {op, n, k, {packed, 0, 0, size}};
    }

    // Uploads a tensor that is needed only until it is packed. Returns null if there is no such
    // tensor.
    const void *upload_temporary(const std::string &name) {
        if (!file.has(name))
            return nullptr;
        std::vector<char> bytes(file[name].bytes);
        file[name].read(bytes.data());
        return temporaries.emplace_back(upload(bytes));
    }

    void free_temporaries() {
        while (!temporaries.empty()) {
            cuda("cuMemFree_v2", temporaries.back());
            temporaries.pop_back();
        }
    }

    // Uploads a quantized module's tensors as they are, and describes them for the packer.
    aotgemm_checkpoint upload_quantized(const std::string &module, int64_t k) {
        aotgemm_checkpoint part{};
        part.size = sizeof part;
        part.k = k;
        if (file.has(module + ".qweight"))
            upload_gptq_or_awq(module, part);
        else if (file.has(module + ".weight_packed"))
            upload_compressed_tensors(module, part);
        else
            upload_fp8(module, part);
        return part;
    }

    void upload_gptq_or_awq(const std::string &module, aotgemm_checkpoint &part) {
        const Json &method = file.config["quantization_config"];
        const bool awq = method["quant_method"].text == "awq";
        part.bits = method.number("bits");
        if (awq && part.bits != 4)
            throw std::runtime_error("this AWQ file's weights do not have 4 bits");
        const Json &version = method["version"];
        if (awq && version && version.text != "gemm" && version.text != "GEMM")
            throw std::runtime_error("this AWQ file's version is " + version.text
                                     + ", and not gemm");
        if (awq)
            part.format = AOTGEMM_AWQ;
        else if (method["checkpoint_format"].text == "gptq_v2")
            part.format = AOTGEMM_GPTQ_V2;
        else
            part.format = AOTGEMM_GPTQ;
        const std::string scales = module + ".scales";
        part.codes = upload_temporary(module + ".qweight");
        part.zeros = upload_temporary(module + ".qzeros");
        part.n = file[scales].cols;
        part.group_size = part.k / file[scales].rows;
        part.act_order = bool(method["desc_act"]);
        upload_scales(scales, part);
    }

    void upload_compressed_tensors(const std::string &module, aotgemm_checkpoint &part) {
        const Tensor &codes = file[module + ".weight_packed"];
        part.bits = codes.cols * 32 / part.k;
        if (codes.type != "I32" || codes.cols * 32 != part.bits * part.k)
            throw std::runtime_error(module + " is not integers that are packed into whole words");
        const std::string scales = module + ".weight_scale";
        part.format = AOTGEMM_COMPRESSED_TENSORS;
        part.codes = upload_temporary(module + ".weight_packed");
        part.zeros = upload_temporary(module + ".weight_zero_point");
        part.n = codes.rows;
        part.group_size = part.k / file[scales].cols;
        part.act_order = file.has(module + ".weight_g_idx");
        upload_scales(scales, part);
    }

    // There is a scale for each block of 128 by 128, for each row, or for the whole matrix.
    void upload_fp8(const std::string &module, aotgemm_checkpoint &part) {
        const bool has_blocks = file.has(module + ".weight_scale_inv");
        const std::string scales = module + (has_blocks ? ".weight_scale_inv" : ".weight_scale");
        part.format = AOTGEMM_PLAIN;
        part.codes = upload_temporary(module + ".weight");
        part.n = file[module + ".weight"].rows;
        part.scale_rows = has_blocks ? 128 : part.n / file[scales].rows;
        part.group_size = has_blocks ? 128 : part.k / file[scales].cols;
        upload_scales(scales, part);
    }

    void upload_scales(const std::string &name, aotgemm_checkpoint &part) {
        const std::string &type = file[name].type;
        if (type == "F32")
            part.scale_type = AOTGEMM_FP32;
        else if (type == "F16")
            part.scale_type = AOTGEMM_FP16;
        else
            part.scale_type = AOTGEMM_BF16;
        part.scales = upload_temporary(name);
    }

    const Checkpoint &file;
    void *stream;
    std::vector<char *> temporaries;
};
