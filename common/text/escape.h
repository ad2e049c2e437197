#pragma once

#include <string>
#include <string_view>

namespace tenure {

// Returns `text` as one line of valid UTF-8 without terminal control sequences. Invalid bytes,
// control characters and bidirectional marks become \xNN.
std::string EscapeForTerminal(std::string_view text);

}  // namespace tenure
