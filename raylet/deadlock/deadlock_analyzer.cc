#include "raylet/deadlock/deadlock_analyzer.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "common/placement/placement_groups.h"
#include "common/text/escape.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxDescriptionLines = 20;

// Not absl::Hash, since keys are compared between processes.
std::uint64_t HashReportKey(const std::string& text) { return XXH64(text.data(), text.size(), 0); }

}  // namespace

// Follows stuck edges breadth first from one root, and writes a line for each.
class DeadlockAnalyzer::ReportBuilder {
 public:
  explicit ReportBuilder(const DeadlockAnalyzer& analyzer)
      : analyzer_(analyzer), graph_(analyzer.graph_) {}

  void AddThread(ProcessId process, const WaitGraph::Thread& thread) {
    if (!visited_threads_.emplace(process, thread.wait_id()).second) return;
    const std::string key = absl::StrCat(process.value, "/", thread.wait_id());
    info_.add_keys(HashReportKey(key));
    AddWait(process, thread.operation());
    absl::StrAppend(&fingerprint_, key, ";");
    const std::string prefix =
        absl::StrCat(DescribeProcess(process), " waits in ", thread.operation(), " for ",
                     thread.awaits_stream_credit() ? "its stream's reader, which waits for " : "");
    if (thread.awaits_stream_credit()) has_suspended_generator_ = true;
    std::vector<ObjectId> objects;
    for (const auto& object : thread.objects()) objects.push_back(ToObjectId(object));
    std::set<ObjectId> visited;
    // Grows as dependencies that other processes own are reached.
    for (std::size_t index = 0; index < objects.size(); ++index) {
      const ObjectId id = objects[index];
      if (!analyzer_.stuck_objects_.contains(id) || !visited.insert(id).second) continue;
      absl::StrAppend(&fingerprint_, id.sequence, ",");
      for (const wire::WaitEdge& edge : graph_.objects.at(id).edges()) {
        if (!analyzer_.IsEdgeStuck(edge)) continue;
        AddWait(GetOwnerId(id), edge.site());
        if (edge.has_object()) {
          objects.push_back(ToObjectId(edge.object()));
        } else if (edge.has_executor()) {
          AddLine(absl::StrCat(prefix, edge.site(), ", which must run in ",
                               DescribeProcess({edge.executor()})));
          pending_processes_.push_back({edge.executor()});
        } else {
          AddDemand(prefix + edge.site() + ", which", GetLeaseDemand(edge));
        }
      }
    }
  }

  void AddRequest(ProcessId holder, const std::string& site, const LeaseDemand& demand) {
    AddWait(holder, site);
    AddDemand(absl::StrCat(site, ", submitted by ", DescribeProcess(holder), ","), demand);
  }

  DeadlockReport Finish() && {
    for (; !pending_processes_.empty(); pending_processes_.pop_front()) {
      const ProcessId process = pending_processes_.front();
      for (const WaitGraph::Thread& thread : graph_.processes.at(process).threads()) {
        if (!thread.runs_task() || !analyzer_.IsThreadStuck(thread)) continue;
        if (!thread.awaits_stream_credit()) has_stuck_task_ = true;
        AddThread(process, thread);
      }
    }
    std::string& text = *info_.mutable_description();
    if (lines_.size() > kMaxDescriptionLines) {
      absl::StrAppend(&text, "  ... and ", lines_.size() - kMaxDescriptionLines, " more\n");
    }
    if (has_stuck_task_) {
      text +=
          "A task that is blocked in Get or Wait keeps its actor's thread and every resource but "
          "CPU. Pass the ref as an argument instead, or raise MaxConcurrency.\n";
    }
    if (has_suspended_generator_) {
      text +=
          "A generator with MaxBuffered unread items keeps its actor's thread and every resource "
          "but CPU. Read or destroy its stream first, or raise MaxBuffered.\n";
    }
    if (has_actor_blocker_) {
      text +=
          "An actor holds its resources until it is destroyed. Drop or Kill one, request less, or "
          "add resources to the cluster.\n";
    }
    if (has_group_blocker_) {
      text +=
          "A placement group holds its bundles until its last handle, task and actor are gone. "
          "Drop or remove it, run the work inside it, or add resources to the cluster.\n";
    }
    return {std::move(info_), HashReportKey(fingerprint_)};
  }

 private:
  void AddDemand(const std::string& subject, const LeaseDemand& demand) {
    std::string resources = FormatResources(demand.resources);
    if (demand.selector != NodeSelector{}) {
      absl::StrAppend(&resources, " on a node with ", FormatNodeSelector(demand.selector));
    }
    if (demand.bundle.index == kWholeGroupIndex) {
      resources = "room for all of placement group " + demand.bundle.group.Hex();
    } else if (demand.bundle.group != ObjectId{}) {
      absl::StrAppend(&resources, " in ", FormatBundleSelector(demand.bundle));
    }
    AddLine(absl::StrCat(subject, " needs ", resources));
    if (!visited_demands_.insert(demand).second) return;
    std::string key = resources;
    for (const auto& [worker, group] : analyzer_.FindBlockers(demand)) {
      absl::StrAppend(&key, "/", worker.value);
      if (group != ObjectId{}) {
        AddLine(absl::StrCat(resources, " is unavailable because of placement group ", group.Hex(),
                             ", created at ", graph_.objects.at(group).site(), " and held by ",
                             DescribeProcess(worker)));
        has_group_blocker_ = true;
        continue;
      }
      AddLine(absl::StrCat(resources, " is unavailable because of ", DescribeProcess(worker)));
      if (analyzer_.stuck_processes_.contains(worker)) pending_processes_.push_back(worker);
      if (graph_.processes.at(worker).has_actor()) has_actor_blocker_ = true;
    }
    info_.add_keys(HashReportKey(key));
    absl::StrAppend(&fingerprint_, key, ";");
  }

  void AddLine(const std::string& line) {
    if (!lines_.insert(line).second || lines_.size() > kMaxDescriptionLines) return;
    absl::StrAppend(info_.mutable_description(), "  ", EscapeForTerminal(line), "\n");
  }

  void AddWait(ProcessId process, const std::string& waiter) {
    if (!waits_.emplace(process, waiter).second) return;
    wire::WaitInfo& wait = *info_.add_waits();
    wait.set_process(process.value);
    wait.set_waiter(waiter);
  }

  [[nodiscard]] std::string DescribeProcess(ProcessId id) const {
    const std::string node = GetNodeId(id).Hex();
    const WaitGraph::Process* process = graph_.FindProcess(id);
    if (process == nullptr) return "a process on node " + node;
    return absl::StrCat(process->site(), " [pid ", process->pid(), ", node ", node, "]");
  }

  const DeadlockAnalyzer& analyzer_;
  const WaitGraph& graph_;
  wire::DeadlockInfo info_;
  std::string fingerprint_;
  std::deque<ProcessId> pending_processes_;
  std::set<std::pair<ProcessId, std::uint64_t>> visited_threads_;
  std::set<LeaseDemand> visited_demands_;
  std::set<std::pair<ProcessId, std::string>> waits_;
  std::set<std::string> lines_;
  bool has_stuck_task_ = false;
  bool has_suspended_generator_ = false;
  bool has_actor_blocker_ = false;
  bool has_group_blocker_ = false;
};

DeadlockAnalyzer::DeadlockAnalyzer(const WaitGraph& graph) : graph_(graph) {
  for (const auto& [id, process] : graph.processes) stuck_processes_.insert(id);
  for (const auto& [id, object] : graph.objects) stuck_objects_.insert(id);
  while (RemoveLiveVertices()) {
  }
}

bool DeadlockAnalyzer::RemoveLiveVertices() {
  const std::size_t process_count = std::erase_if(
      stuck_processes_, [this](ProcessId id) { return !IsProcessStuck(graph_.processes.at(id)); });
  if (process_count != 0) blocker_cache_.clear();
  const std::size_t object_count = std::erase_if(stuck_objects_, [this](ObjectId id) {
    return std::ranges::none_of(graph_.objects.at(id).edges(),
                                [this](const wire::WaitEdge& edge) { return IsEdgeStuck(edge); });
  });
  if (object_count != 0) blocker_cache_.clear();
  return process_count + object_count != 0;
}

bool DeadlockAnalyzer::IsProcessStuck(const WaitGraph::Process& process) const {
  const auto stuck_count = std::ranges::count_if(process.threads(), [this](const auto& thread) {
    return thread.runs_task() && IsThreadStuck(thread);
  });
  return process.running_count() != 0 &&
         std::cmp_greater_equal(stuck_count, process.running_count());
}

bool DeadlockAnalyzer::IsThreadStuck(const WaitGraph::Thread& thread) const {
  const auto stuck_count = std::ranges::count_if(thread.objects(), [this](const auto& object) {
    return stuck_objects_.contains(ToObjectId(object));
  });
  return std::cmp_greater(stuck_count, thread.optional_count());
}

bool DeadlockAnalyzer::IsEdgeStuck(const wire::WaitEdge& edge) const {
  if (edge.has_object()) return stuck_objects_.contains(ToObjectId(edge.object()));
  if (edge.has_executor()) return stuck_processes_.contains({edge.executor()});
  return edge.has_lease() && !FindBlockers(GetLeaseDemand(edge)).empty();
}

bool DeadlockAnalyzer::IsLeasePermanent(ProcessId worker) const {
  if (stuck_processes_.contains(worker)) return true;
  const WaitGraph::Process* process = graph_.FindProcess(worker);
  if (process == nullptr || !process->has_actor()) return false;
  // Without handles, the actor is destroyed when its pending tasks finish.
  const WaitGraph::Object* actor = graph_.FindObject(ToObjectId(process->actor()));
  return actor != nullptr && actor->has_handles();
}

// Groups queue for each other routinely, so one whose owner makes progress is expected to end.
bool DeadlockAnalyzer::IsReservationPermanent(ObjectId group) const {
  const WaitGraph::Object* object = graph_.FindObject(group);
  const WaitGraph::Process* owner = graph_.FindProcess(GetOwnerId(group));
  if (object == nullptr || owner == nullptr || !object->has_handles()) return false;
  if (object->is_detached()) return true;
  if (owner->running_count() != 0) return stuck_processes_.contains(GetOwnerId(group));
  const auto is_stuck = [this](const WaitGraph::Thread& thread) { return IsThreadStuck(thread); };
  return !owner->threads().empty() && std::ranges::all_of(owner->threads(), is_stuck);
}

const std::vector<Blocker>& DeadlockAnalyzer::FindBlockers(const LeaseDemand& demand) const {
  const auto is_permanent = [this](const Blocker& holder) {
    return holder.group != ObjectId{} ? IsReservationPermanent(holder.group)
                                      : IsLeasePermanent(holder.process);
  };
  const auto [entry, is_new] = blocker_cache_.try_emplace(demand);
  if (is_new) entry->second = FindPermanentBlockers(graph_, demand, is_permanent);
  return entry->second;
}

std::optional<DeadlockReport> DeadlockAnalyzer::AnalyzeThread(
    ProcessId process, const WaitGraph::Thread& thread) const {
  if (!IsThreadStuck(thread)) return std::nullopt;
  ReportBuilder builder(*this);
  builder.AddThread(process, thread);
  return std::move(builder).Finish();
}

std::optional<DeadlockReport> DeadlockAnalyzer::AnalyzeRequest(
    ProcessId holder, const std::string& site, const LeaseDemand& demand,
    const WaitGraph& previous_graph) const {
  const auto is_in_long_task = [&](const Blocker& blocker) {
    const ProcessId worker = blocker.process;
    const WaitGraph::Process& process = graph_.processes.at(worker);
    const WaitGraph::Process* previous = previous_graph.FindProcess(worker);
    return !stuck_processes_.contains(worker) && process.running_count() != 0 &&
           previous != nullptr && previous->oldest_task_id() == process.oldest_task_id();
  };
  const std::vector<Blocker>& blockers = FindBlockers(demand);
  if (blockers.empty() || std::ranges::any_of(blockers, is_in_long_task)) return std::nullopt;
  ReportBuilder builder(*this);
  builder.AddRequest(holder, site, demand);
  return std::move(builder).Finish();
}

}  // namespace tenure
