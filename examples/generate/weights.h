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

inline int64_t ceil_div(int64_t dividend, int64_t divisor) {
    return (dividend + divisor - 1) / divisor;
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
        if (!file.has(names[0]) || file[names[0]].type == "F8_E4M3")
            return packed_matrix(product, modules, n, k, experts);
        const bf16 *joined = join(names, experts * n * k);
        for (const auto &name : names)
            if (file[name].cols != k)
                throw std::runtime_error(name + " does not fit config.json");
        return plain_weights(product, joined, n, k);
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
            for (int i = 0; i < count; i++) {
                const std::string &module = modules[expert * count + i];
                parts.push_back(upload_quantized(module, k));
                // An int4 packer would accept FP8 codes, and take them for integers.
                if (file.has(module + ".weight") != file.has(modules[0] + ".weight"))
                    throw std::runtime_error(module + " and " + modules[0] + " differ in format");
            }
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

    // Uploads a tensor that is needed only until it is packed. The packer gets only a pointer, so
    // this has to check that the tensor is what it will read.
    const void *upload_temporary(const std::string &name, const std::string &type, int64_t rows,
                                 int64_t cols) {
        static const std::map<std::string, int> element_bytes = {
            {"F8_E4M3", 1}, {"F16", 2}, {"BF16", 2}, {"F32", 4}, {"I32", 4}};
        const Tensor &tensor = file[name];
        if (tensor.type != type)
            throw std::runtime_error(name + " is " + tensor.type + ", and not " + type);
        if (tensor.rows != rows || tensor.cols != cols
            || tensor.bytes != rows * cols * element_bytes.at(type))
            throw std::runtime_error(name + " does not fit config.json");
        std::vector<char> bytes(tensor.bytes);
        tensor.read(bytes.data());
        return temporaries.emplace_back(upload(bytes));
    }

    // Returns how many of `length` rows or columns share each of the `count` scales along them. The
    // shapes cannot tell that if the last block is a short one, so this returns the `usual` size
    // if that gives the right count. A `usual` of 0 means that there is no such size.
    static int64_t block_size(const std::string &scales, int64_t length, int64_t count,
                              int64_t usual = 128) {
        if (count > 1 && usual > 0 && count == ceil_div(length, usual))
            return usual;
        if (count < 1 || length < count || length % count)
            throw std::runtime_error(scales + " does not fit config.json");
        return length / count;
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
        if (!awq && method["quant_method"].text != "gptq")
            throw std::runtime_error("the quant_method " + method["quant_method"].text
                                     + " is unknown");
        part.bits = method.size("bits");
        if (awq && part.bits != 4)
            throw std::runtime_error("this AWQ file's weights do not have 4 bits");
        // Some tools write the layout under the key `format` instead.
        const Json &version = method[method["version"] ? "version" : "format"];
        const Json &layout = method[method["checkpoint_format"] ? "checkpoint_format" : "format"];
        if (awq && version && version.text != "gemm" && version.text != "GEMM")
            throw std::runtime_error("this AWQ file's version is " + version.text
                                     + ", and not gemm");
        if (awq)
            part.format = AOTGEMM_AWQ;
        else if (layout.text == "gptq_v2")
            part.format = AOTGEMM_GPTQ_V2;
        else if (!layout || layout.text == "gptq")
            part.format = AOTGEMM_GPTQ;
        else
            throw std::runtime_error("this GPTQ file's format " + layout.text + " is unknown");
        const std::string scales = module + ".scales";
        const int64_t groups = file[scales].rows;
        const bool has_groups = method["group_size"] && method.number("group_size") > 0;
        part.n = file[scales].cols;
        part.group_size =
            block_size(scales, part.k, groups, has_groups ? method.size("group_size") : 128);
        upload_scales(scales, groups, part.n, part);
        const int64_t words_along_n = ceil_div(part.n * part.bits, 32);
        const int64_t words_along_k = ceil_div(part.k * part.bits, 32);
        if (awq)
            part.codes = upload_temporary(module + ".qweight", "I32", part.k, words_along_n);
        else
            part.codes = upload_temporary(module + ".qweight", "I32", words_along_k, part.n);
        // Only a symmetric checkpoint can do without its zero points.
        if (file.has(module + ".qzeros") || method["sym"].text == "false")
            part.zeros = upload_temporary(module + ".qzeros", "I32", groups, words_along_n);
        part.act_order =
            method.flag("desc_act") || is_reordered(module + ".g_idx", part.group_size);
    }

    // Whether GPTQ's g_idx puts any column into another group than its usual one.
    bool is_reordered(const std::string &g_idx, int64_t group_size) const {
        if (!file.has(g_idx))
            return false;
        const std::vector<int32_t> groups = file[g_idx].elements<int32_t>();
        for (size_t col = 0; col < groups.size(); col++)
            if (groups[col] != int64_t(col) / group_size)
                return true;
        return false;
    }

    void upload_compressed_tensors(const std::string &module, aotgemm_checkpoint &part) {
        const Tensor &codes = file[module + ".weight_packed"];
        part.bits = codes.cols * 32 / part.k;
        if (codes.type != "I32" || codes.cols * 32 != part.bits * part.k)
            throw std::runtime_error(module + " is not integers that are packed into whole words");
        const std::string scales = module + ".weight_scale";
        part.format = AOTGEMM_COMPRESSED_TENSORS;
        const std::string zeros = module + ".weight_zero_point";
        const int64_t groups = file[scales].cols;
        part.n = codes.rows;
        part.codes = upload_temporary(module + ".weight_packed", "I32", part.n, codes.cols);
        if (file.has(zeros))
            part.zeros = upload_temporary(zeros, "I32", ceil_div(part.n * part.bits, 32), groups);
        part.group_size = block_size(scales, part.k, groups, 0); // its groups are all whole
        part.act_order = file.has(module + ".weight_g_idx");
        upload_scales(scales, part.n, groups, part);
    }

    // There is a scale for each block of 128 by 128, for each row, or for the whole matrix.
    void upload_fp8(const std::string &module, aotgemm_checkpoint &part) {
        const bool has_blocks = file.has(module + ".weight_scale_inv");
        const std::string scales = module + (has_blocks ? ".weight_scale_inv" : ".weight_scale");
        part.format = AOTGEMM_PLAIN;
        part.n = file[module + ".weight"].rows;
        part.codes = upload_temporary(module + ".weight", "F8_E4M3", part.n, part.k);
        part.scale_rows = has_blocks ? 128 : block_size(scales, part.n, file[scales].rows);
        part.group_size = has_blocks ? 128 : block_size(scales, part.k, file[scales].cols);
        upload_scales(scales, ceil_div(part.n, part.scale_rows), ceil_div(part.k, part.group_size),
                      part);
    }

    void upload_scales(const std::string &name, int64_t rows, int64_t cols,
                       aotgemm_checkpoint &part) {
        const std::string &type = file[name].type;
        if (type == "F32")
            part.scale_type = AOTGEMM_FP32;
        else if (type == "F16")
            part.scale_type = AOTGEMM_FP16;
        else if (type == "BF16")
            part.scale_type = AOTGEMM_BF16;
        else
            throw std::runtime_error(name + " is " + type + ", and not bf16, fp16 or fp32");
        part.scales = upload_temporary(name, type, rows, cols);
    }

    const Checkpoint &file;
    void *stream;
    std::vector<char *> temporaries;
};
