// Just enough of the safetensors format to read a bf16 matrix or vector by its name.
#pragma once

#include <cstdint>
#include <cstring>
#include <fstream>
#include <regex>
#include <stdexcept>
#include <string>
#include <vector>

struct Tensor {
    int64_t rows, cols;
    std::vector<uint16_t> bits;

    double operator()(int64_t row, int64_t col) const {
        uint32_t wide = uint32_t{bits[row * cols + col]} << 16;
        float value;
        std::memcpy(&value, &wide, sizeof value);
        return value;
    }
};

class Checkpoint {
public:
    explicit Checkpoint(const std::string &path) : file(path, std::ios::binary) {
        uint64_t size = 0;
        if (!file.read(reinterpret_cast<char *>(&size), 8) || size > 100'000'000)
            throw std::runtime_error(path + " is no safetensors file");
        header.resize(size);
        file.read(header.data(), size);
    }

    // Returns the tensor's first `most_rows` rows. A vector counts as one row.
    Tensor read(const std::string &name, int64_t most_rows = INT64_MAX) {
        size_t start = header.find('"' + name + '"');
        if (start == std::string::npos)
            throw std::runtime_error("there is no tensor " + name);
        std::string entry = header.substr(start, header.find('}', start) - start);
        std::smatch shape, offset;
        if (entry.find("\"BF16\"") == std::string::npos
            || !std::regex_search(entry, shape, std::regex(R"("shape":\s*\[(?:(\d+),\s*)?(\d+)\])"))
            || !std::regex_search(entry, offset, std::regex(R"("data_offsets":\s*\[(\d+))")))
            throw std::runtime_error(name + " is no bf16 matrix or vector");
        int64_t rows = shape[1].matched ? std::stoll(shape[1]) : 1;
        Tensor tensor{std::min(rows, most_rows), std::stoll(shape[2]), {}};
        tensor.bits.resize(tensor.rows * tensor.cols);
        file.seekg(8 + header.size() + std::stoull(offset[1]));
        if (!file.read(reinterpret_cast<char *>(tensor.bits.data()), tensor.bits.size() * 2))
            throw std::runtime_error("the file ends inside " + name);
        return tensor;
    }

private:
    std::ifstream file;
    std::string header;
};
