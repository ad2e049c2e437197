#include "raylet/drain/object_migrator.h"

#include <absl/strings/str_cat.h>

#include "common/config/runtime_config.h"
#include "common/text/plural.h"

namespace tenure {
namespace {

using namespace std::chrono_literals;

constexpr Duration kMigrationPollInterval = 10ms;
constexpr std::size_t kMaxPendingRelocations = 512;
// An owner ignores the request until it knows of the copy, and a destination may reject it.
constexpr Duration kRelocationRetryInterval = 2s;

}  // namespace

ObjectMigrator::ObjectMigrator(Endpoint& endpoint, const ObjectTable& objects,
                               std::function<std::vector<NodeId>()> destinations)
    : endpoint_(endpoint),
      objects_(objects),
      destinations_(std::move(destinations)),
      timer_(endpoint.timers(), [this] { OnTimer(); }) {}

void ObjectMigrator::MigrateObjects(std::function<void(absl::Status)> done) {
  done_ = std::move(done);
  last_progress_time_ = endpoint_.Now();
  timer_.FireWithin({});
}

std::string ObjectMigrator::DescribeProgress() const {
  if (endpoint_.Now() - last_progress_time_ <= kRelocationRetryInterval) {
    return "Moving " + FormatCount(objects_.pinned(), "object") + ".";
  }
  return absl::StrCat("Still trying, until nothing has moved for ",
                      std::chrono::duration<double>(endpoint_.config().drain_stall_timeout).count(),
                      " s. So far, ", DescribeStall(), ".");
}

std::string ObjectMigrator::DescribeStall() const {
  std::string example;
  if (!request_times_.empty()) {
    const ObjectKey& key = request_times_.begin()->first;
    example = ", such as " + ObjectId{key.owner.value, key.sequence}.Hex() + ",";
  }
  return absl::StrCat(FormatCount(objects_.pinned(), "object"), example,
                      " did not move: the other nodes lack space, or the owner does not reply; "
                      "`tenure memory` has the sizes, and a node that joins is used at once");
}

void ObjectMigrator::OnTimer() {
  if (objects_.pinned() == 0) return Finish(absl::OkStatus());
  const Time now = endpoint_.Now();
  const auto is_removed = [this](const auto& entry) {
    return objects_.Find(entry.first) == nullptr;
  };
  if (std::erase_if(request_times_, is_removed) != 0) last_progress_time_ = now;

  const std::vector<NodeId> nodes = destinations_();
  if (nodes.empty()) {
    return Finish(absl::FailedPreconditionError(absl::StrCat(
        "no other node can take its ", objects_.pinned(), " objects; start one first")));
  }
  if (now - last_progress_time_ > endpoint_.config().drain_stall_timeout) {
    return Finish(absl::DeadlineExceededError(DescribeStall()));
  }
  for (const auto& [key, request_time] : request_times_) {
    if (now - request_time > kRelocationRetryInterval) RequestRelocation(key, nodes);
  }
  auto next = objects_.objects().lower_bound(cursor_);
  for (; next != objects_.objects().end() && request_times_.size() < kMaxPendingRelocations;
       ++next) {
    if (next->second.replica_kind() == ReplicaKind::kPrimary &&
        !request_times_.contains(next->first)) {
      RequestRelocation(next->first, nodes);
    }
  }
  cursor_ = next == objects_.objects().end() ? ObjectKey{} : next->first;
  timer_.FireWithin(kMigrationPollInterval);
}

void ObjectMigrator::RequestRelocation(const ObjectKey& key, const std::vector<NodeId>& nodes) {
  request_times_[key] = endpoint_.Now();
  wire::RelocateObjectRequest request;
  request.set_sequence(key.sequence);
  request.set_attempt(key.attempt.value);
  request.set_node(GetNodeId(endpoint_.self()).value);
  request.set_drain_to(nodes[next_destination_++ % nodes.size()].value);
  endpoint_.Send(key.owner, request);
}

void ObjectMigrator::Finish(absl::Status status) {
  request_times_.clear();
  std::exchange(done_, nullptr)(std::move(status));
}

}  // namespace tenure
