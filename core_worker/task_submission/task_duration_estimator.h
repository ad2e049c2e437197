#pragma once

#include <vector>

#include "common/rpc/timers.h"
#include "common/types/call_site_table.h"

namespace tenure {

// An exponential moving average of task run times for each call site.
class TaskDurationEstimator {
 public:
  // Returns zero until a task of `site` has finished.
  [[nodiscard]] Duration GetEstimate(CallSiteId site) const {
    return site.value < estimates_.size() ? estimates_[site.value] : Duration{};
  }

  void RecordRunTime(CallSiteId site, Duration run_time) {
    if (estimates_.size() <= site.value) estimates_.resize(site.value + 1);
    // Rises faster than it falls, because an underestimate queues tasks behind slow ones.
    Duration& estimate = estimates_[site.value];
    estimate +=
        estimate == Duration{} ? run_time : (run_time - estimate) / (run_time > estimate ? 2 : 4);
  }

 private:
  std::vector<Duration> estimates_;
};

}  // namespace tenure
