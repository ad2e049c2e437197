#include "core_worker/util/warning_reporter.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "proto/task.pb.h"

namespace tenure {
namespace {

constexpr Duration kRepeatCountInterval = std::chrono::seconds(5);

}  // namespace

WarningReporter::WarningReporter(Endpoint& endpoint, Printer printer)
    : endpoint_(endpoint),
      printer_(std::move(printer)),
      flush_timer_(endpoint.timers(), [this] { FlushRepeatCounts(); }) {
  handlers_.push_back(endpoint.On<wire::SetJobDriver>(
      [this](ProcessId, const wire::SetJobDriver& message) { driver_ = {message.driver()}; }));
  handlers_.push_back(
      endpoint.On<wire::ReportWarning>([this](ProcessId, const wire::ReportWarning& warning) {
        PrintOrCount(warning.topic(), warning.message());
      }));
}

void WarningReporter::SendDriverId(ProcessId worker) {
  if (!driver_) return;
  wire::SetJobDriver message;
  message.set_driver(driver_.value);
  endpoint_.Send(worker, message, WakeupPolicy::kDeferred);
}

void WarningReporter::Warn(const std::string& topic, const std::string& message) {
  if (!is_forwarding_ || !driver_ || driver_ == endpoint_.self() || endpoint_.IsDown(driver_)) {
    PrintOrCount(topic, message);
    return;
  }
  wire::ReportWarning warning;
  warning.set_topic(topic);
  warning.set_message(message);
  endpoint_.Send(driver_, warning);
  recipient_ = driver_;
}

void WarningReporter::PrintOrCount(const std::string& topic, const std::string& message) {
  if (!printer_) return;
  auto& hashes = printed_hashes_[topic];
  const std::size_t hash = std::hash<std::string>{}(message);
  if (hashes.size() < kMaxDistinctMessagesPerTopic && std::ranges::count(hashes, hash) == 0) {
    hashes.push_back(hash);
    printer_(absl::StrCat("tenure: ", absl::StripSuffix(message, "\n"), "\n"));
    return;
  }
  ++repeat_counts_[topic];
  flush_timer_.FireWithin(kRepeatCountInterval);
}

void WarningReporter::FlushRepeatCounts() {
  flush_timer_.Disarm();
  for (const auto& [topic, count] : std::exchange(repeat_counts_, {})) {
    printer_(absl::StrCat("tenure: The message for ", topic, ", or a similar one, was repeated ",
                          count, count == 1 ? " more time.\n" : " more times.\n"));
  }
}

}  // namespace tenure
