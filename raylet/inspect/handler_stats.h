#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <string>
#include <vector>

#include "common/metrics/metric_table.h"

namespace tenure {

// Measures every handler of an endpoint during this object's lifetime. Queueing time starts when
// the event loop begins the batch that contains the event.
class HandlerStats final : private HandlerObserver {
 public:
  // `on_activity` runs after every handler.
  HandlerStats(Endpoint& endpoint, std::function<void()> on_activity);
  HandlerStats(const HandlerStats&) = delete;
  HandlerStats& operator=(const HandlerStats&) = delete;
  ~HandlerStats() { endpoint_.SetObserver(nullptr); }

  [[nodiscard]] wire::MetricTable ToTable() const;

 private:
  struct DurationStats {
    void Add(Duration time);

    Duration sum{};
    Duration max{};
  };
  struct HandlerEntry {
    std::string name;
    std::uint64_t run_count = 0;
    DurationStats queueing;
    DurationStats running;
  };

  void OnHandlerBegin() override { start_times_.push_back(Clock::now()); }
  void OnHandlerEnd(MessageType type, const Message* message) override;

  Endpoint& endpoint_;
  std::function<void()> on_activity_;
  std::vector<Time> start_times_;
  absl::flat_hash_map<MessageType, HandlerEntry> handlers_;
};

}  // namespace tenure
