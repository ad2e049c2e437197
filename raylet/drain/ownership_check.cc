#include "raylet/drain/ownership_check.h"

#include <absl/strings/str_cat.h>

#include <chrono>
#include <utility>

#include "common/text/plural.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

constexpr Duration kOwnershipReplyTimeout = std::chrono::seconds(2);

}  // namespace

void OwnershipCheck::Start(const std::vector<ProcessId>& workers, ProcessId keeper, Callback done) {
  DCHECK_EQ(pending_count_, 0);
  if (workers.empty()) return done("");
  totals_ = {};
  pending_count_ = workers.size();
  done_ = std::move(done);
  for (const ProcessId worker : workers) {
    wire::GetOwnershipSummaryRequest request;
    requests_.Send(
        worker, request,
        [this, worker, keeper](const auto* reply) { AddReply(worker, worker == keeper, reply); },
        kOwnershipReplyTimeout);
  }
}

void OwnershipCheck::AddReply(ProcessId worker, bool is_keeper,
                              const wire::GetOwnershipSummaryReply* reply) {
  if (reply == nullptr) {
    if (!endpoint_.IsDown(worker)) ++totals_.unresponsive_count;
  } else if (is_keeper) {
    totals_.keeper_object_count = reply->owned_count();
  } else if (reply->borrowed_count() != 0) {
    totals_.borrowed_count += reply->borrowed_count();
    // The minimum, so that the text does not depend on the order of the replies.
    if (totals_.example.empty() || reply->example() < totals_.example) {
      totals_.example = reply->example();
    }
  }
  --pending_count_;
  if (pending_count_ == 0) std::exchange(done_, nullptr)(DescribeBlocker());
}

std::string OwnershipCheck::DescribeBlocker() const {
  if (totals_.keeper_object_count != 0) {
    return absl::StrCat("Waiting for the keeper, which runs on this node, to release ",
                        FormatCount(totals_.keeper_object_count, "object"),
                        " (see `tenure kept`).");
  }
  if (totals_.borrowed_count != 0) {
    return absl::StrCat("Waiting for other nodes to release ",
                        FormatCount(totals_.borrowed_count, "borrowed object"),
                        " owned by this node's workers, such as ", totals_.example,
                        " (see `tenure why`).");
  }
  if (totals_.unresponsive_count == 0) return "";
  return absl::StrCat("Waiting for ", FormatCount(totals_.unresponsive_count, "worker"),
                      " to report which objects other nodes borrow.");
}

}  // namespace tenure
