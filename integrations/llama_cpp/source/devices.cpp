#include "devices.h"

#include "ggml-impl.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace ggml_aotgemm {
namespace {

std::mutex devices_mutex;
std::map<ggml_backend_buffer_type_t, Device> devices;

// Returns nothing if the user has left the choice to us.
std::optional<bool> read_switch() {
    const char *text = std::getenv("GGML_AOTGEMM");
    std::string value = text ? text : "";
    std::transform(value.begin(), value.end(), value.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    // The CMake option has the same name, so users will also try CMake's words.
    if (value == "1" || value == "on" || value == "true") {
        return true;
    }
    if (value == "0" || value == "off" || value == "false") {
        return false;
    }
    if (!value.empty()) {
        GGML_LOG_WARN("aotgemm: ignoring GGML_AOTGEMM=%s, which should be 0 or 1\n", text);
    }
    return std::nullopt;
}

} // namespace

void add_device(ggml_backend_buffer_type_t buffer_type, bool is_hopper) {
    const std::optional<bool> is_on = read_switch();
    Device device = {is_hopper, nullptr};
    if (is_on.has_value() && !is_on.value()) {
        device.why_off = "GGML_AOTGEMM is 0";
    } else if (!is_on.has_value() && !is_hopper) {
        device.why_off = "this GPU is not Hopper, and GGML_AOTGEMM is not 1";
    }
    const std::lock_guard<std::mutex> lock(devices_mutex);
    devices[buffer_type] = device;
}

Device device_of(ggml_backend_buffer_type_t buffer_type) {
    const std::lock_guard<std::mutex> lock(devices_mutex);
    return devices.at(buffer_type);
}

} // namespace ggml_aotgemm
