#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"

namespace tenure {

// Prints warnings on the standard error of the job's driver, once each, and counts the repeats.
// A worker forwards its warnings to the driver, so that repeats are counted across the whole job.
class WarningReporter {
 public:
  // Writes `text` to this process's standard error. It must not block or call back.
  using Printer = std::function<void(std::string text)>;

  // Warnings are discarded if `printer` is empty.
  WarningReporter(Endpoint& endpoint, Printer printer);

  // Declares this process the driver of its job.
  void MarkAsDriver() { driver_ = endpoint_.self(); }
  // Tells a `worker` that this process has leased which driver to forward its warnings to. A
  // process that knows no live driver prints its warnings itself.
  void SendDriverId(ProcessId worker);

  // The job's driver. Zero if this process knows none.
  [[nodiscard]] ProcessId driver() const { return driver_; }

  // Makes this process print its later warnings itself.
  void StopForwarding() { is_forwarding_ = false; }
  // The driver that this process has forwarded a warning to. Zero if there is none.
  [[nodiscard]] ProcessId recipient() const { return recipient_; }

  // `topic` is the text of the call site that `message` concerns. The first few distinct messages
  // of a topic are printed. The others are counted, and the count is printed periodically.
  void Warn(const std::string& topic, const std::string& message);
  // Prints the repeat counts that are still pending. Call it before the process exits.
  void FlushRepeatCounts();

 private:
  static constexpr std::size_t kMaxDistinctMessagesPerTopic = 3;

  void PrintOrCount(const std::string& topic, const std::string& message);

  Endpoint& endpoint_;
  Printer printer_;
  ProcessId driver_;
  ProcessId recipient_;
  bool is_forwarding_ = true;
  std::map<std::string, absl::InlinedVector<std::size_t, kMaxDistinctMessagesPerTopic>>
      printed_hashes_;                                  // by topic
  std::map<std::string, std::uint64_t> repeat_counts_;  // by topic, since the last flush
  Timer flush_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
