// The cost of each call option, and of an error, in batches of two sizes.

#include <chrono>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/workload.h"

namespace tenure::bench {
namespace {

int EchoWithToken(int value) { return GetStopToken().stop_requested() ? -1 : value; }
int ThrowOutOfRange(int /*value*/) { throw std::out_of_range("index"); }

// `make_builder` returns a builder of a function that returns its argument.
template <class MakeBuilder>
void MeasureOptions(const Run& run, const std::string& target, int call_count,
                    const MakeBuilder& make_builder) {
  const auto measure = [&](const char* option, const auto& set_option) {
    const auto step = [&] {
      CheckAscending(Get(SubmitAll(call_count, [&](int index) {
        auto builder = make_builder();
        set_option(builder, index);
        return builder.Remote(index);
      })));
    };
    run.Report(1e6 / run.MeasureRate(call_count, step), "us", target + "_" + option);
  };
  const ObjectRef<int> ready = Put(0);
  measure("plain", [](auto& /*builder*/, int /*index*/) {});
  measure("name", [](auto& builder, int index) { builder.Name(std::to_string(index)); });
  measure("after", [&](auto& builder, int /*index*/) { builder.After(ready); });
  measure("timeout", [](auto& builder, int /*index*/) { builder.Timeout(std::chrono::hours(1)); });
  measure("retry_on", [](auto& builder, int /*index*/) {
    builder.MaxRetries(3).template RetryOn<std::runtime_error>();
  });
}

void MeasureErrors(const Run& run, int call_count) {
  const auto step = [&] {
    for (const ObjectRef<int>& ref :
         SubmitAll(call_count, [](int index) { return Task<ThrowOutOfRange>().Remote(index); })) {
      bool has_cause = false;
      try {
        Get(ref);
      } catch (const TaskError& error) {
        has_cause = error.GetCause<std::out_of_range>().has_value();
      }
      Check(has_cause);
    }
  };
  run.Report(1e6 / run.MeasureRate(call_count, step), "us", "error");
}

void MeasureCallOptions(Run run, int call_count) {
  run.window_seconds /= 5;
  const auto peer = Actor<Peer>().Remote();
  MeasureOptions(run, "task", call_count, [] { return Task<Echo<int>>(); });
  MeasureOptions(run, "method", call_count, [&] { return peer.Task<&Peer::Echo>(); });
  const auto get_tokens = [&] {
    CheckAscending(
        Get(SubmitAll(call_count, [](int index) { return Task<EchoWithToken>().Remote(index); })));
  };
  run.Report(1e6 / run.MeasureRate(call_count, get_tokens), "us", "stop_token");
  MeasureErrors(run, call_count);
}

}  // namespace

std::vector<Workload> CallOptionWorkloads() {
  return {{"call_options", [](const Run& run) { MeasureCallOptions(run, 10'000); }},
          {"call_options_10x", [](const Run& run) { MeasureCallOptions(run, 100'000); }}};
}

}  // namespace tenure::bench
