#include "core_worker/task_submission/submission_budget.h"

#include <absl/strings/str_cat.h>

#include <chrono>

#include "common/config/runtime_config.h"
#include "common/text/sizes.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr Duration kMaxStallTimeout = std::chrono::seconds(60);

}  // namespace

SubmissionBudget::SubmissionBudget(Endpoint& endpoint, const CallSiteTable& sites,
                                   WarningReporter& warning_reporter)
    : sites_(sites),
      warning_reporter_(warning_reporter),
      budget_bytes_(endpoint.config().submission_budget),
      limit_bytes_(budget_bytes_),
      stall_backoff_(endpoint.config().submission_stall_timeout, kMaxStallTimeout),
      stall_timeout_(stall_backoff_.NextDelay()),
      stall_timer_(endpoint.timers(), [this] { RaiseLimit(); }) {}

void SubmissionBudget::OnLimitExceeded(CallSiteId site) {
  stall_timer_.FireWithin(stall_timeout_);
  if (was_exceeded_) return;
  was_exceeded_ = true;
  const std::string& site_text = sites_.GetText(site);
  warning_reporter_.Warn(
      site_text,
      absl::StrCat("The unfinished calls of the process that submits ", site_text, " exceed ",
                   FormatSize(budget_bytes_),
                   " of memory, so Remote now waits for earlier calls to finish. Use Wait to limit "
                   "the calls in flight, or raise TENURE_CONFIG_SUBMISSION_BUDGET."));
}

void SubmissionBudget::OnQueueShrunk() {
  if (HasCapacity()) stall_timer_.Disarm();
  if (bytes_ > budget_bytes_ / 2) return;
  was_exceeded_ = false;
  limit_bytes_ = budget_bytes_;
  stall_backoff_.Reset();
  stall_timeout_ = stall_backoff_.NextDelay();
}

void SubmissionBudget::RaiseLimit() {
  limit_bytes_ = bytes_ + (budget_bytes_ / 2);
  stall_timeout_ = stall_backoff_.NextDelay();
  LOG(INFO) << "The task queue is not draining; raised the submission limit to "
            << FormatSize(limit_bytes_);
}

}  // namespace tenure
