// Holds the harness's command line and its output.
//
//     harness SCENARIO [OPTION=VALUE]...
//
// The harness prints what happens as lines of "KIND: TEXT", and harness_runs.py reads those.
#pragma once

#include <cstdint>
#include <string>

extern "C" {
#include "standin.h"
}

namespace harness {

void read_options(int count, char **arguments);
std::string text_option(const std::string &name, const std::string &otherwise = "");
int number_option(const std::string &name, int otherwise = 0);

// Fails if nothing has asked for one of the options, which a test must then have misspelled.
void require_all_options_used();

void report(const std::string &kind, const std::string &text);

// Ends the program with the status 1, which tells this failure from one of ggml's aborts.
[[noreturn]] void fail(const std::string &message);
void require(bool condition, const char *message);

} // namespace harness
