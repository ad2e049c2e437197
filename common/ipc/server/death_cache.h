#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <string>

#include "common/types/ids.h"
#include "proto/worker.pb.h"

namespace tenure {

inline constexpr std::size_t kMaxCauseBytes = std::size_t{4} << 10;
inline constexpr std::size_t kMaxLastOutputBytes = std::size_t{16} << 10;

// Truncates `death` to fit in a packet, keeping the start of the cause and the end of the output.
inline wire::DeathInfo TruncateDeathInfo(const wire::DeathInfo& death) {
  const std::string& output = death.last_output();
  wire::DeathInfo truncated = death;
  truncated.set_detail(death.detail().substr(0, kMaxCauseBytes));
  truncated.set_last_output(
      output.substr(output.size() - std::min(output.size(), kMaxLastOutputBytes)));
  return truncated;
}

// The causes of the most recent deaths, for processes that request a link to a dead peer.
class DeathCache {
 public:
  void Add(ProcessId process, const wire::DeathInfo& death) {
    deaths_[process] = death;
    order_.push_back(process);
    if (order_.size() > kMaxEntries) {
      deaths_.erase(order_.front());
      order_.pop_front();
    }
  }

  [[nodiscard]] wire::DeathInfo Get(ProcessId process) const {
    if (const auto it = deaths_.find(process); it != deaths_.end()) return it->second;
    return {};
  }

 private:
  static constexpr std::size_t kMaxEntries = 1024;

  std::map<ProcessId, wire::DeathInfo> deaths_;
  std::deque<ProcessId> order_;
};

}  // namespace tenure
