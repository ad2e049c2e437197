#include "raylet/jobs/binary_versions.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

namespace tenure {
namespace {

constexpr int kMaxRecordedBinaries = 10'000;

absl::Status MakeVersionError(const wire::LoadedBinary& loaded,
                              const wire::LoadedBinary& recorded) {
  return absl::FailedPreconditionError(absl::StrCat(
      "it loaded ", loaded.path(), " with the build ID ", absl::BytesToHexString(loaded.build_id()),
      ", but its job runs ", recorded.path(), " with the build ID ",
      absl::BytesToHexString(recorded.build_id()),
      ". The file was rebuilt during the job, or differs between nodes. Restore the job's version "
      "on this node, or start the job again"));
}

}  // namespace

absl::Status CheckAndRecordBinaries(const wire::WorkerReady& worker, wire::JobSpec& spec) {
  // A process can load two libraries with one name from different directories.
  std::multimap<std::string_view, const wire::LoadedBinary*> recorded;
  for (const wire::LoadedBinary& binary : spec.binaries()) recorded.emplace(binary.name(), &binary);

  std::vector<const wire::LoadedBinary*> new_binaries;
  for (const wire::LoadedBinary& loaded : worker.binaries()) {
    const auto [first, last] = recorded.equal_range(loaded.name());
    const auto is_same_build = [&loaded](const auto& entry) {
      return entry.second->build_id() == loaded.build_id();
    };
    if (first == last) {
      if (!loaded.is_system()) new_binaries.push_back(&loaded);
    } else if (std::none_of(first, last, is_same_build)) {
      return MakeVersionError(loaded, *first->second);
    }
  }
  for (const wire::LoadedBinary* binary : new_binaries) {
    if (spec.binaries_size() < kMaxRecordedBinaries) *spec.add_binaries() = *binary;
  }
  return absl::OkStatus();
}

}  // namespace tenure
