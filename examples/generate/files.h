// Reads a checkpoint's folder: its config.json, and the tensors of its safetensors files.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// Just enough of JSON for those files. A missing key reads as null.
struct Json {
    std::string text = "null";
    std::vector<Json> items;
    std::vector<std::string> keys; // of an object's items

    // Whether a character can be in a number, or in true, false or null.
    static bool is_in_literal(int character) {
        return isalnum(character) || character == '+' || character == '-' || character == '.';
    }

    static Json parse(std::istream &in, const std::filesystem::path &path) {
        Json value;
        int first = (in >> std::ws).peek();
        if (first == '{' || first == '[') {
            value.text = char(in.get());
            const char closing = first == '{' ? '}' : ']';
            while ((in >> std::ws).peek() != closing) {
                if (first == '{') {
                    value.keys.push_back(parse(in, path).text);
                    char colon;
                    in >> colon;
                }
                value.items.push_back(parse(in, path));
                if ((in >> std::ws).peek() == ',')
                    in.get();
            }
            in.get();
        } else if (first == '"') {
            in >> std::quoted(value.text);
        } else {
            value.text.clear();
            while (is_in_literal(in.peek()))
                value.text += char(in.get());
            if (value.text.empty())
                throw std::runtime_error(path.string() + " has damaged JSON");
        }
        return value;
    }

    const Json &operator[](const std::string &key) const {
        static const Json null;
        // If a key is there twice, the later one counts, as it does for transformers.
        for (size_t i = keys.size(); i > 0; i--)
            if (keys[i - 1] == key)
                return items[i - 1];
        return null;
    }
    explicit operator bool() const {
        return text != "null" && text != "false";
    }

    double number(const std::string &key) const {
        if (!(*this)[key])
            throw std::runtime_error("config.json lacks " + key);
        double value;
        std::istringstream digits((*this)[key].text);
        if (!(digits >> value) || !digits.eof())
            throw std::runtime_error("config.json's " + key + " is not a number");
        return value;
    }

    // Reads a count or a size. The limit keeps a product of three of them within 64 bits.
    int64_t size(const std::string &key) const {
        const double value = number(key);
        if (value < 1 || value > 2e6 || value != std::floor(value))
            throw std::runtime_error("config.json's " + key
                                     + " is not an integer from 1 to 2,000,000");
        return value;
    }

    bool flag(const std::string &key) const {
        return (*this)[key] && (*this)[key].text != "0";
    }
};

using bf16 = uint16_t;

inline float float_from_fp16(uint16_t bits) {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    float magnitude = std::ldexp(float(1024 + fraction), exponent - 25);
    if (exponent == 0)
        magnitude = std::ldexp(float(fraction), -24);
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

// Rounds to the nearest, and ties to even.
inline bf16 bf16_from_float(float value) {
    if (std::isnan(value))
        return 0x7fc0;
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

struct Tensor {
    std::filesystem::path file;
    std::string type;
    int64_t start, bytes; // where its data lie in the file
    int64_t rows, cols;   // a vector counts as one column

    void read(char *target) const {
        if (!std::ifstream(file, std::ios::binary).seekg(start).read(target, bytes))
            throw std::runtime_error(file.string() + " is cut short");
    }

    template <class T> std::vector<T> elements() const {
        if (bytes % sizeof(T))
            throw std::runtime_error(file.string() + " has a tensor of a wrong size");
        std::vector<T> values(bytes / sizeof(T));
        read(reinterpret_cast<char *>(values.data()));
        return values;
    }
};

struct Checkpoint {
    Json config;
    std::map<std::string, Tensor> tensors;

    explicit Checkpoint(const std::filesystem::path &folder) {
        std::ifstream text(folder / "config.json");
        if (!text)
            throw std::runtime_error(folder.string() + " has no config.json");
        config = Json::parse(text, folder / "config.json");
        for (const auto &entry : std::filesystem::directory_iterator(folder))
            if (entry.path().extension() == ".safetensors")
                add(entry.path());
    }

    void add(const std::filesystem::path &path) {
        std::ifstream file(path, std::ios::binary);
        int64_t header_bytes = 0;
        file.read(reinterpret_cast<char *>(&header_bytes), sizeof header_bytes);
        const int64_t file_bytes = std::filesystem::file_size(path);
        if (!file || header_bytes < 0 || header_bytes > file_bytes - 8)
            throw std::runtime_error(path.string() + " is cut short, or is no safetensors file");
        Json header = Json::parse(file, path);
        for (size_t i = 0; i < header.keys.size(); i++) {
            const std::string &name = header.keys[i];
            const Json &entry = header.items[i];
            if (name == "__metadata__")
                continue;
            // The files come in no fixed order, so either of the two might be the one that counts.
            if (has(name))
                throw std::runtime_error(name + " is in " + tensors[name].file.string() + " and in "
                                         + path.string());
            // Reads an item of one of the entry's lists. A missing item is 1.
            auto item = [&](const char *key, size_t index) -> int64_t {
                const std::vector<Json> &list = entry[key].items;
                return index < list.size() ? std::stoll(list[index].text) : 1;
            };
            const int64_t first = item("data_offsets", 0);
            const int64_t end = item("data_offsets", 1);
            if (first < 0 || end < first || end > file_bytes - 8 - header_bytes)
                throw std::runtime_error(path.string() + " is cut short");
            Tensor &tensor = tensors[name];
            tensor.file = path;
            tensor.type = entry["dtype"].text;
            tensor.start = 8 + header_bytes + first;
            tensor.bytes = end - first;
            tensor.rows = item("shape", 0);
            tensor.cols = item("shape", 1);
        }
    }

    bool has(const std::string &name) const {
        return tensors.count(name);
    }

    const Tensor &operator[](const std::string &name) const {
        if (!has(name))
            throw std::runtime_error("the checkpoint has no tensor " + name);
        return tensors.at(name);
    }

    // AWQ and GPTQ files usually keep their norms and embeddings in fp16, and the ops take bf16.
    std::vector<bf16> read_as_bf16(const std::string &name) const {
        const Tensor &tensor = (*this)[name];
        if (tensor.type == "BF16")
            return tensor.elements<bf16>();
        std::vector<bf16> values;
        if (tensor.type == "F16") {
            for (uint16_t bits : tensor.elements<uint16_t>())
                values.push_back(bf16_from_float(float_from_fp16(bits)));
        } else if (tensor.type == "F32") {
            for (float value : tensor.elements<float>())
                values.push_back(bf16_from_float(value));
        } else {
            throw std::runtime_error(name + " is " + tensor.type + ", and not bf16, fp16 or fp32");
        }
        return values;
    }
};
