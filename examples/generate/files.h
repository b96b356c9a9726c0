// A checkpoint's folder: its config.json, and the tensors of its safetensors files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// Just enough of JSON. A key that is lacking reads as null.
struct Json {
    std::string text = "null";
    std::vector<Json> items;
    std::vector<std::string> keys;  // of an object's items

    static Json parse(std::istream &in) {
        Json value;
        int first = (in >> std::ws).peek();
        if (first == '{' || first == '[') {
            value.text = char(in.get());
            for (char mark = 0; (in >> std::ws).peek() != first + 2;) {  // } or ]
                if (first == '{') value.keys.push_back(parse(in).text), in >> mark;
                value.items.push_back(parse(in));
                if ((in >> std::ws).peek() == ',') in.get();
            }
            in.get();
        } else if (first == '"') {
            in >> std::quoted(value.text);
        } else {
            for (value.text.clear(); isalnum(in.peek()) || std::string("+-.").find(in.peek()) < 3;)
                value.text += char(in.get());
            if (value.text.empty()) throw std::runtime_error("a file's JSON is damaged");
        }
        return value;
    }

    const Json &operator[](const std::string &key) const {
        static const Json null;
        for (size_t i = 0; i < keys.size(); i++)
            if (keys[i] == key) return items[i];
        return null;
    }
    explicit operator bool() const { return text != "null" && text != "false"; }

    double number(const std::string &key) const {
        if (!(*this)[key]) throw std::runtime_error("config.json lacks " + key);
        return std::stod((*this)[key].text);
    }
};

struct Tensor {
    std::filesystem::path file;
    std::string type;
    int64_t start, bytes, rows, cols;  // a vector is one column

    void read(char *target) const {
        if (!std::ifstream(file, std::ios::binary).seekg(start).read(target, bytes))
            throw std::runtime_error(file.string() + " is cut short");
    }
};

struct Checkpoint {
    Json config;
    std::map<std::string, Tensor> tensors;

    explicit Checkpoint(const std::filesystem::path &folder) {
        std::ifstream text(folder / "config.json");
        if (!text) throw std::runtime_error(folder.string() + " has no config.json");
        config = Json::parse(text);
        for (const auto &entry : std::filesystem::directory_iterator(folder))
            if (entry.path().extension() == ".safetensors") add(entry.path());
    }

    void add(const std::filesystem::path &path) {
        std::ifstream file(path, std::ios::binary);
        int64_t size = 0;
        file.read(reinterpret_cast<char *>(&size), sizeof size);
        Json header = Json::parse(file);
        for (size_t i = 0; i < header.keys.size(); i++) {
            const Json &entry = header.items[i];
            auto at = [&](const char *key, size_t index) -> int64_t {
                return index < entry[key].items.size() ? std::stoll(entry[key].items[index].text) : 1;
            };
            int64_t first = at("data_offsets", 0), end = at("data_offsets", 1);
            tensors[header.keys[i]] = {path, entry["dtype"].text, 8 + size + first, end - first,
                                       at("shape", 0), at("shape", 1)};
        }
    }

    bool has(const std::string &name) const { return tensors.count(name); }

    const Tensor &operator[](const std::string &name) const {
        if (!has(name)) throw std::runtime_error("the checkpoint has no tensor " + name);
        return tensors.at(name);
    }
};
