#include "object_store/admission/request_errors.h"

#include <absl/strings/str_cat.h>

#include <set>
#include <utility>

#include "common/text/sizes.h"
#include "common/types/error_info.h"
#include "object_store/admission/memory_pressure.h"

namespace tenure {
namespace {

constexpr const char* kCapacityAdvice =
    "raise object_store_bytes (--object-store-memory for tenure start).";

std::uint64_t GetRequestBytes(const StoreRequest& request) {
  std::set<std::pair<std::uint32_t, std::uint64_t>> counted;
  std::uint64_t bytes = request.size;
  for (const wire::ObjectLocation& object : request.objects) {
    for (int i = 0; i < object.sizes_size(); ++i) {
      const bool is_new = counted.emplace(object.node(), object.blobs(i)).second;
      if (is_new) bytes += object.sizes(i);
    }
  }
  return bytes;
}

std::string FormatErrorPrefix(const StoreRequest& request, const StoreUsageSources& sources) {
  return absl::StrCat("The object store of node ", sources.node.Hex(), " cannot allocate ",
                      DescribeRequest(request, sources.sites), ": ");
}

}  // namespace

std::string DescribeRequest(const StoreRequest& request, const CallSiteTable& sites) {
  const char* purpose = " for the read at ";
  if (request.kind == StoreRequest::Kind::kCreate) purpose = " for the value made at ";
  if (request.IsArguments()) purpose = " for the arguments of the task at ";
  return absl::StrCat(FormatSize(GetRequestBytes(request)), purpose, sites.GetText(request.site));
}

StoreError MakeTooLargeError(const StoreRequest& request, const CallSiteTable& sites,
                             std::uint64_t capacity) {
  return {MakeErrorInfo(
      wire::ERROR_STORE_FULL,
      absl::StrCat("The object store cannot allocate ", DescribeRequest(request, sites),
                   ": that is more than the whole store of ", FormatSize(capacity),
                   ". Use less data at a time, or ", kCapacityAdvice))};
}

StoreError MakeTableFullError(const absl::Status& cause) {
  return {MakeRetryableErrorInfo(wire::ERROR_STORE_FULL,
                                 absl::StrCat("This node's object store cannot add a value: ",
                                              cause.message(), ". Use fewer, larger objects."))};
}

StoreError MakeOutOfDiskError(const StoreRequest& request, const StoreUsageSources& sources) {
  return {MakeRetryableErrorInfo(
      wire::ERROR_OUT_OF_DISK,
      absl::StrCat(FormatErrorPrefix(request, sources), "its memory is full, and ",
                   sources.spill_manager.DescribeDiskError(),
                   ". Older objects are intact. The largest users are:",
                   DescribeTopSites(sources.pool, sources.sites),
                   "\nDrop refs that you no longer need, raise max_spill_bytes, or set spill_dir "
                   "to a disk with more free space."))};
}

StoreError MakeStoreFullError(const StoreRequest& request, const StoreUsageSources& sources) {
  std::string message = absl::StrCat(
      FormatErrorPrefix(request, sources), "of its ", FormatSize(sources.pool.capacity()), ", ",
      FormatSize(sources.spill_manager.GetBytesInUse()),
      " is in use and cannot be spilled. The largest holders are:",
      DescribeMemoryUsers(sources.pool, sources.arena, sources.sites, sources.node),
      "\nDrop Arrays that you no longer read (keep their refs instead). A running task holds its "
      "arguments too, unless it takes an ObjectRef and Gets it. Or ",
      kCapacityAdvice);
  if (const absl::Status& error = sources.pool.allocator().segment_error(); !error.ok()) {
    absl::StrAppend(&message, "\nThe store also cannot extend its address range to compensate ",
                    "for fragmentation: ", error.message(), ".");
  }
  return {MakeRetryableErrorInfo(wire::ERROR_STORE_FULL, std::move(message))};
}

}  // namespace tenure
