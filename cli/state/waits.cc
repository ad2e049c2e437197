#include "cli/state/waits.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

namespace tenure::cli {
namespace {

using wire::WaitInfo;
using Waiter = std::pair<ProcessId, std::string>;

Waiter GetWaiter(const WaitInfo& wait) { return {{wait.process()}, wait.waiter()}; }

class WaitMerger {
 public:
  explicit WaitMerger(const ClusterSnapshot& snapshot) : snapshot_(snapshot) {}

  void AddFromRaylet(const WaitInfo& wait) {
    if (wait.reason() == WaitInfo::RESOURCES) {
      lease_reasons_[{wait.process()}][wait.waiter()].insert(wait.detail());
      return;
    }
    AddOnExecutor(wait);
  }

  void AddOnExecutor(const WaitInfo& wait) {
    on_executor_[GetWaiter(wait)] += wait.count();
    MergeWait(wait);
  }

  // Must be called after every AddFromRaylet and AddOnExecutor.
  void AddFromWorker(WaitInfo wait) {
    if (wait.reason() == WaitInfo::WORKER) {
      wait.set_reason(WaitInfo::RESOURCES);
      wait.set_detail(DescribeLeaseWait(wait));
    } else if (wait.reason() == WaitInfo::EXECUTION) {
      // A task that is blocked at its executor, by the store or a drain, is listed there instead.
      std::uint64_t& executor_count = on_executor_[{{wait.executor()}, wait.waiter()}];
      const std::uint64_t duplicate_count = std::min(executor_count, wait.count());
      executor_count -= duplicate_count;
      wait.set_count(wait.count() - duplicate_count);
      wait.set_detail(wait.executor() != 0
                          ? snapshot_.DescribeProcess({wait.executor()}) + " to run it"
                          : "its results to be handed over");
    }
    if (wait.count() != 0) MergeWait(wait);
  }

  std::vector<WaitInfo> Finish() && {
    std::vector<WaitInfo> waits;
    waits.reserve(waits_.size());
    for (auto& [key, wait] : waits_) waits.push_back(std::move(wait));
    return waits;
  }

 private:
  // One lease request serves all of a caller's tasks of one scheduling class, and carries the call
  // site of only one of them.
  std::string DescribeLeaseWait(const WaitInfo& wait) {
    const auto& by_site = lease_reasons_[{wait.process()}];
    if (const auto site_reasons = by_site.find(wait.waiter()); site_reasons != by_site.end()) {
      return absl::StrJoin(site_reasons->second, ", or ");
    }
    std::set<std::string> all_reasons;
    for (const auto& [site, reasons] : by_site) all_reasons.insert(reasons.begin(), reasons.end());
    if (all_reasons.empty()) return "a worker, after its caller's earlier tasks";
    return "a worker; its caller's requests wait for " + absl::StrJoin(all_reasons, ", or ");
  }

  // Waits for different objects from one call site are merged, and name the first object.
  void MergeWait(const WaitInfo& wait) {
    const std::string& detail = wait.detail();
    const bool for_object =
        wait.reason() == WaitInfo::DEPENDENCY || wait.reason() == WaitInfo::REBUILD;
    const std::size_t id_length = for_object ? std::min(detail.find(','), detail.size()) : 0;
    const auto [existing, is_new] =
        waits_.try_emplace({GetWaiter(wait), wait.reason(), detail.substr(id_length)}, wait);
    if (!is_new) existing->second.set_count(existing->second.count() + wait.count());
  }

  const ClusterSnapshot& snapshot_;
  std::map<ProcessId, std::map<std::string, std::set<std::string>>> lease_reasons_;  // then by site
  std::map<Waiter, std::uint64_t> on_executor_;
  std::map<std::tuple<Waiter, WaitInfo::Reason, std::string>, WaitInfo> waits_;
};

}  // namespace

std::vector<WaitInfo> CollectWaits(InspectClient& client, const ClusterSnapshot& snapshot) {
  WaitMerger merger(snapshot);
  for (const auto& [id, node] : snapshot.nodes) {
    if (!node.stats) continue;
    for (const WaitInfo& wait : node.stats->waits()) merger.AddFromRaylet(wait);
  }
  for (const auto& [id, process] : snapshot.processes) {
    for (const WaitInfo& wait : process.state.waits()) {
      if (wait.reason() == WaitInfo::DRAIN) {
        merger.AddOnExecutor(wait);
      } else {
        merger.AddFromWorker(wait);
      }
    }
  }
  for (const auto& [id, process] : snapshot.processes) {
    RequestPages(client, id, process.state.calls(), &wire::InspectRequest::mutable_calls,
                 /*with_edges=*/false, [&merger](wire::InspectReply& reply) {
                   for (const WaitInfo& wait : reply.calls().waits()) merger.AddFromWorker(wait);
                 });
  }
  client.AwaitAllWindowed();
  return std::move(merger).Finish();
}

DeadlockSummary CollectDeadlocks(const ClusterSnapshot& snapshot) {
  std::vector<const wire::DeadlockInfo*> deadlocks;
  for (const auto& [id, node] : snapshot.nodes) {
    if (!node.stats) continue;
    for (const wire::DeadlockInfo& deadlock : node.stats->deadlocks())
      deadlocks.push_back(&deadlock);
  }
  // Every waiter has its own report. Of those that overlap, the most complete is described.
  std::ranges::stable_sort(deadlocks, std::greater{},
                           [](const auto* deadlock) { return deadlock->description().size(); });
  DeadlockSummary summary;
  std::set<std::uint64_t> described_keys;
  for (const wire::DeadlockInfo* deadlock : deadlocks) {
    for (const WaitInfo& wait : deadlock->waits()) summary.waiters.insert(GetWaiter(wait));
    const auto is_described = [&](std::uint64_t key) { return described_keys.contains(key); };
    if (std::ranges::any_of(deadlock->keys(), is_described)) continue;
    described_keys.insert(deadlock->keys().begin(), deadlock->keys().end());
    summary.descriptions.push_back(deadlock->description());
  }
  return summary;
}

std::string ToName(WaitInfo::Reason reason) {
  return absl::AsciiStrToLower(WaitInfo::Reason_Name(reason));
}

}  // namespace tenure::cli
