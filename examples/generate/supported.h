// Refuses the settings of config.json with which this program would print the wrong tokens.
#pragma once

#include "files.h"

// A user who adds rope_scaling to a file that has rope_parameters means it to count.
inline const Json &rope_settings(const Json &config) {
    return config[config["rope_scaling"] ? "rope_scaling" : "rope_parameters"];
}

// Refuses any value of the key but this one. A missing key is fine.
inline void require_setting(const Json &settings, const std::string &key, const std::string &only) {
    if (settings[key] && settings[key].text != only)
        throw std::runtime_error("config.json's " + key + " is " + settings[key].text + ", and not "
                                 + only);
}

// `positions` is the number of tokens that will go through the model.
inline void check_supported(const Json &config, int64_t positions) {
    const std::string &family = config["model_type"].text;
    if (family != "llama" && family != "qwen3" && family != "qwen3_moe")
        throw std::runtime_error("the model_type " + family + " is unknown");
    if (config["hidden_act"].text != "swish") // which is another name for SiLU
        require_setting(config, "hidden_act", "silu");
    for (const Json *settings : {&config, &rope_settings(config)})
        if ((*settings)["partial_rotary_factor"] && settings->number("partial_rotary_factor") != 1)
            throw std::runtime_error("config.json's partial_rotary_factor is not 1");

    // A window that holds the whole text changes nothing. Qwen3's default is 4096 tokens.
    if (config.flag("use_sliding_window")) {
        const int64_t window = config["sliding_window"] ? config.size("sliding_window") : 4096;
        if (positions > window)
            throw std::runtime_error("the text is longer than the model's sliding_window");
    }

    const Json &quantization = config["quantization_config"];
    if (!quantization["transform_config"].items.empty())
        throw std::runtime_error("the weights need the rotations of a transform_config");
}
