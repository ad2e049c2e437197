#include "raylet/inspect/handler_stats.h"

#include <algorithm>
#include <map>

namespace tenure {
namespace {

double ToSeconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::string GetHandlerName(MessageType type, const Message* message) {
  if (message == nullptr) return type == HandlerObserver::kDown ? "PeerDeath" : "DeferredWork";
  const std::string name(message->GetTypeName());
  return name.substr(name.rfind('.') + 1);
}

}  // namespace

HandlerStats::HandlerStats(Endpoint& endpoint, std::function<void()> on_activity)
    : endpoint_(endpoint), on_activity_(std::move(on_activity)) {
  endpoint.SetObserver(this);
}

void HandlerStats::DurationStats::Add(Duration time) {
  sum += time;
  max = std::max(max, time);
}

void HandlerStats::OnHandlerEnd(MessageType type, const Message* message) {
  const Time start_time = start_times_.back();
  start_times_.pop_back();
  HandlerEntry& handler = handlers_[type];
  if (handler.run_count++ == 0) handler.name = GetHandlerName(type, message);
  handler.queueing.Add(
      std::max(endpoint_.timers().FromSteadyTime(start_time) - endpoint_.Now(), Duration{}));
  handler.running.Add(Clock::now() - start_time);
  on_activity_();
}

wire::MetricTable HandlerStats::ToTable() const {
  std::map<std::string, const HandlerEntry*> by_name;
  for (const auto& [type, handler] : handlers_) by_name[handler.name] = &handler;
  wire::MetricTable table = MakeMetricTable("handler", "event");
  for (const auto& [name, handler] : by_name) {
    AddMetricRow(
        table, name,
        {{"runs_total", handler->run_count, "Events handled."},
         {"queueing_seconds_total", ToSeconds(handler->queueing.sum),
          "Time spent behind earlier events of the same batch."},
         {"longest_queueing_seconds", ToSeconds(handler->queueing.max),
          "The longest that one event spent behind others."},
         {"running_seconds_total", ToSeconds(handler->running.sum), "Time spent in the handler."},
         {"longest_running_seconds", ToSeconds(handler->running.max),
          "The longest that the handler ran."}});
  }
  return table;
}

}  // namespace tenure
