#include "core_worker/inspect/state_serializer.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>

namespace tenure {
namespace {

using Ref = wire::RefPage::Ref;
using State = PendingTask::State;

template <class Table>
void ListPages(ProcessId owner, const Table& table, wire::PageSet& page_set) {
  page_set.set_owner(owner.value);
  table.ForEachPage([&](std::uint64_t number) { page_set.add_pages(number); });
}

Ref::ValueState GetValueState(const ObjectEntry& entry) {
  if (entry.origin() == RefOrigin::kActor || entry.has_submit_queue() ||
      std::holds_alternative<ActorAddress>(entry.result())) {
    return Ref::ACTOR;
  }
  if (entry.GetState() == ObjectEntry::State::kFailed) return Ref::FAILED;
  if (!entry.pending()) return entry.location() != nullptr ? Ref::STORED : Ref::INLINE;
  return entry.is_owned() && !entry.IsInScope() ? Ref::RELEASED : Ref::UNKNOWN;
}

void Describe(const ObjectEntry& entry, Time now, Ref& ref) {
  ref.set_sequence(entry.id.sequence);
  ref.set_origin(ToWire(entry.origin()));
  ref.set_value_state(GetValueState(entry));
  // Unsigned, so that the difference is correct when the coarse clock wraps around.
  ref.set_age_tenths(ToTenthsOfSecond(now.time_since_epoch()) - entry.creation_time().count());
  ref.set_size(GetReportedSize(entry));
  ref.set_inline_bytes(entry.value() != nullptr ? entry.value()->payload.size() : ref.size());
  ref.set_local(entry.handles.load(std::memory_order_relaxed));
  ref.set_submitted(entry.ref_count(RefKind::kSubmitted));
  ref.set_contained(entry.ref_count(RefKind::kContained));
  ref.set_transit(entry.ref_count(RefKind::kTransit));
  ref.set_lineage(entry.ref_count(RefKind::kLineage));
  ref.set_borrowers(entry.borrower_count());
}

void Describe(wire::ReferenceEdge::Kind kind, ObjectId source, RefSpan targets,
              wire::ReferenceEdge& edge) {
  edge.set_kind(kind);
  SetObjectId(*edge.mutable_source(), source);
  for (const detail::RefState* ref : targets) SetObjectId(*edge.add_targets(), ref->id);
}

// A retained task lives as long as any of its results, so a remaining result represents it.
ObjectId GetRepresentativeId(const CoreWorkerView& core, const PendingTask& task) {
  const ProcessId self = core.endpoint.self();
  for (std::uint32_t i = 0; task.state() == State::kRetained && i < task.result_count(); ++i) {
    if (core.reference_counter.FindEntriesOwnedBy(self)->Contains(task.id.value + i)) {
      return {self.value, task.id.value + i};
    }
  }
  if (task.state() == State::kRetained && task.stream != nullptr) {
    for (const auto& [sequence, item] : task.stream->recoverable_items()) {
      if (core.reference_counter.FindEntriesOwnedBy(self)->Contains(sequence)) {
        return {self.value, sequence};
      }
    }
  }
  return {self.value, task.id.value};
}

bool IsBeingReconstructed(const ObjectEntry& entry) {
  const ObjectEntry::State state = entry.GetState();
  return state == ObjectEntry::State::kRepinning || state == ObjectEntry::State::kReleased ||
         state == ObjectEntry::State::kReconstructing;
}

// What an unfinished task waits for.
struct BlockingReason {
  wire::WaitInfo::Reason reason;
  const ObjectEntry* entry = nullptr;
  ProcessId executor;
};

BlockingReason GetBlockingReason(const PendingTask& task) {
  if (task.state() == State::kSent || task.state() == State::kProcessingReply) {
    return {.reason = wire::WaitInfo::EXECUTION, .executor = task.worker};
  }
  for (detail::RefState* ref : task.inputs.prerequisites()) {
    const ObjectEntry& entry = ToEntry(ref);
    if (entry.ready()) continue;
    return {IsBeingReconstructed(entry) ? wire::WaitInfo::REBUILD : wire::WaitInfo::DEPENDENCY,
            &entry};
  }
  if (task.kind != wire::ACTOR_TASK) return {wire::WaitInfo::WORKER};
  return {wire::WaitInfo::ACTOR, task.inputs.actor()};
}

// Merges tasks with the same call site, name and blocking reason into one WaitInfo, which describes
// the first of them.
class WaitAggregator {
 public:
  WaitAggregator(const CoreWorkerView& core, wire::CallPage& page) : core_(core), page_(page) {}

  void AddTask(const PendingTask& task) {
    const BlockingReason blocking = GetBlockingReason(task);
    const bool shows_name = task.options && waits_.size() < kMaxNamedWaits;
    wire::WaitInfo*& wait =
        waits_[{task.site, shows_name ? std::string_view(task.options->name()) : std::string_view(),
                blocking.reason, blocking.entry != nullptr ? blocking.entry->site() : CallSiteId{},
                blocking.executor}];
    if (wait == nullptr) {
      wait = page_.add_waits();
      wait->set_waiter(shows_name ? core_.task_manager.DescribeTask(task)
                                  : core_.reference_counter.sites().GetText(task.site));
      Describe(blocking, *wait);
    }
    wait->set_count(wait->count() + 1);
  }

 private:
  // Later tasks are merged without their names, since each may have its own.
  static constexpr std::size_t kMaxNamedWaits = 32;

  void Describe(const BlockingReason& blocking, wire::WaitInfo& wait) const {
    wait.set_process(core_.endpoint.self().value);
    wait.set_reason(blocking.reason);
    wait.set_executor(blocking.executor.value);
    if (blocking.reason == wire::WaitInfo::ACTOR) {
      wait.set_detail((blocking.entry->ready() ? "earlier calls to " : "the start of ") +
                      core_.reference_counter.DescribeEntry(*blocking.entry));
    } else if (blocking.entry != nullptr) {
      DescribeWaitFor(core_, *blocking.entry, wait);
    }
  }

  const CoreWorkerView& core_;
  wire::CallPage& page_;
  std::map<std::tuple<CallSiteId, std::string_view, wire::WaitInfo::Reason, CallSiteId, ProcessId>,
           wire::WaitInfo*>
      waits_;
};

}  // namespace

wire::RefOrigin ToWire(RefOrigin origin) {
  switch (origin) {
    case RefOrigin::kPut:
      return wire::ORIGIN_PUT;
    case RefOrigin::kTask:
      return wire::ORIGIN_TASK;
    case RefOrigin::kActorTask:
      return wire::ORIGIN_ACTOR_CALL;
    case RefOrigin::kActor:
      return wire::ORIGIN_ACTOR;
    case RefOrigin::kPlacementGroup:
      return wire::ORIGIN_PLACEMENT_GROUP;
    case RefOrigin::kStoredArguments:
      return wire::ORIGIN_CALL_ARGUMENTS;
    case RefOrigin::kTaskArgument:
      return wire::ORIGIN_TASK_ARGUMENT;
    case RefOrigin::kConstructorArgument:
      return wire::ORIGIN_CONSTRUCTOR_ARGUMENT;
    case RefOrigin::kResult:
      return wire::ORIGIN_RESULT;
    case RefOrigin::kValue:
      return wire::ORIGIN_VALUE;
    case RefOrigin::kName:
      break;
  }
  return wire::ORIGIN_NAME;
}

std::uint64_t GetReportedSize(const ObjectEntry& entry) {
  return entry.location() != nullptr ? GetStoredBytes(*entry.location()) : entry.GetValueBytes();
}

void ListPageSets(const CoreWorkerView& core, wire::ProcessState& state) {
  const ProcessId self = core.endpoint.self();
  ListPages(self, *core.reference_counter.FindEntriesOwnedBy(self), *state.add_refs());
  for (const ProcessId peer : core.reference_counter.GetPeers()) {
    const SequenceMap<ObjectEntry*>& borrowed = *core.reference_counter.FindEntriesOwnedBy(peer);
    if (peer != self && !borrowed.empty()) ListPages(peer, borrowed, *state.add_refs());
  }
  ListPages(self, core.task_manager.table(), *state.mutable_calls());
}

void ListRefs(const CoreWorkerView& core, const wire::PageSet& page_set, wire::RefPage& page) {
  page.set_owner(page_set.owner());
  const SequenceMap<ObjectEntry*>* entries =
      core.reference_counter.FindEntriesOwnedBy({page_set.owner()});
  if (entries == nullptr) return;
  CallSiteEncoder sites(*page.mutable_sites());
  for (const std::uint64_t number : page_set.pages()) {
    entries->ForEachOnPage(number, [&](const ObjectEntry* entry) {
      Ref& ref = *page.add_refs();
      ref.set_site(sites.GetSiteIndex(core.reference_counter.sites().GetEncoded(entry->site())));
      Describe(*entry, core.endpoint.Now(), ref);
      if (page_set.with_edges() && entry->value() != nullptr && !entry->value()->refs.empty()) {
        wire::ReferenceEdge& edge = *page.add_edges();
        edge.set_site(ref.site());
        Describe(wire::ReferenceEdge::CONTAINED, entry->id, entry->value()->refs.refs(), edge);
      }
    });
  }
}

void ListTasks(const CoreWorkerView& core, const wire::PageSet& page_set, wire::CallPage& page) {
  CallSiteEncoder sites(*page.mutable_sites());
  WaitAggregator waits(core, page);
  for (const std::uint64_t number : page_set.pages()) {
    core.task_manager.table().ForEachOnPage(number, [&](const std::unique_ptr<PendingTask>& task) {
      const bool is_retained = task->state() == State::kRetained;
      if (!page_set.with_edges()) {
        if (!is_retained) waits.AddTask(*task);
      } else if (!task->inputs.all().empty()) {
        wire::ReferenceEdge& edge = *page.add_edges();
        edge.set_site(sites.GetSiteIndex(core.reference_counter.sites().GetEncoded(task->site)));
        Describe(is_retained ? wire::ReferenceEdge::LINEAGE : wire::ReferenceEdge::SUBMITTED,
                 GetRepresentativeId(core, *task), task->inputs.all(), edge);
      }
    });
  }
}

void DescribeWaitFor(const CoreWorkerView& core, const ObjectEntry& entry, wire::WaitInfo& wait) {
  const bool reconstructing = IsBeingReconstructed(entry);
  wait.set_reason(reconstructing ? wire::WaitInfo::REBUILD : wire::WaitInfo::DEPENDENCY);
  wait.set_detail((reconstructing ? "the rebuild of lost " : "") +
                  core.reference_counter.DescribeEntry(entry));
}

}  // namespace tenure
