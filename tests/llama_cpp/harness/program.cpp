#include "program.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>

namespace harness {
namespace {

struct Option {
    std::string value;
    std::atomic<bool> is_used{false};
};

std::map<std::string, Option> options;

} // namespace

void read_options(int count, char **arguments) {
    for (int index = 0; index < count; index++) {
        const std::string argument = arguments[index];
        const size_t equals = argument.find('=');
        require(equals != std::string::npos, "an option has to be NAME=VALUE");
        options[argument.substr(0, equals)].value = argument.substr(equals + 1);
    }
}

std::string text_option(const std::string &name, const std::string &otherwise) {
    const auto found = options.find(name);
    if (found == options.end()) {
        return otherwise;
    }
    found->second.is_used = true;
    return found->second.value;
}

int number_option(const std::string &name, int otherwise) {
    return std::stoi(text_option(name, std::to_string(otherwise)));
}

void require_all_options_used() {
    for (const auto &[name, option] : options) {
        if (!option.is_used) {
            fail("nothing uses the option " + name);
        }
    }
}

void report(const std::string &kind, const std::string &text) {
    std::printf("%s: %s\n", kind.c_str(), text.c_str());
    std::fflush(stdout);
}

void fail(const std::string &message) {
    std::fprintf(stderr, "harness: %s\n", message.c_str());
    std::_Exit(1);
}

void require(bool condition, const char *message) {
    if (!condition) {
        fail(message);
    }
}

} // namespace harness
