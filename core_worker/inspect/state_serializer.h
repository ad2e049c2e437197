#pragma once

// Serializes a core worker's tables for proto/inspect.proto, one page at a time. No function here
// modifies the worker or adds a reference.

#include "common/metrics/metric_table.h"
#include "core_worker/core_worker.h"

namespace tenure {

wire::RefOrigin ToWire(RefOrigin origin);

// Excludes the inline bytes of a stored value, so that sizes add up to the store's total.
std::uint64_t GetReportedSize(const ObjectEntry& entry);

// Lists the numbers of the pages that currently exist.
void ListPageSets(const CoreWorkerView& core, wire::ProcessState& state);
// These skip the pages of `page_set` that no longer exist.
void ListRefs(const CoreWorkerView& core, const wire::PageSet& page_set, wire::RefPage& page);
void ListTasks(const CoreWorkerView& core, const wire::PageSet& page_set, wire::CallPage& page);

// Fills in the reason and detail of a wait for an entry that is not ready.
void DescribeWaitFor(const CoreWorkerView& core, const ObjectEntry& entry, wire::WaitInfo& wait);

}  // namespace tenure
