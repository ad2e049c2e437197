#include "tests/sim/workload/values.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <span>

#include "tests/sim/simulated_cluster.h"

namespace tenure::sim {
namespace {

// The pattern is sparse, because filling and checking every byte would dominate the run time.
constexpr std::size_t kPatternStride = 256;
// A payload is these words (the label and the array count), the arrays' tags, and the refs' labels.
constexpr std::size_t kHeaderWordCount = 2;

std::uint32_t GetPatternWord(std::uint32_t tag, std::size_t offset) {
  return tag + (offset * 0x9e37);
}

std::vector<std::uint32_t> SplitWords(std::span<const std::byte> payload) {
  std::vector<std::uint32_t> words(payload.size() / sizeof(std::uint32_t));
  std::ranges::copy(payload.first(words.size() * sizeof(std::uint32_t)),
                    reinterpret_cast<std::byte*>(words.data()));
  return words;
}

void CheckGetFailure(Process& process, const GetOperation& operation,
                     const std::vector<Ref>& refs) {
  InvariantChecker& checker = process.cluster().invariant_checker;
  const auto has_failed = [](const Ref& ref) { return ref.entry().error() != nullptr; };
  if (operation.status() == GetOperation::Status::kObjectFailed) {
    const auto failed = std::ranges::find(refs, operation.current_entry(),
                                          [](const Ref& ref) { return &ref.entry(); });
    checker.OnError(process.id(), operation.error(), &failed->entry(), failed->label());
    if (!std::ranges::all_of(refs.begin(), failed, &ObjectEntry::ready, &Ref::entry)) {
      checker.RecordCoverage(CoveragePoint::kGetFailedFast);
    }
  } else if (operation.status() == GetOperation::Status::kReadFailed) {
    checker.OnError(process.id(), operation.error());
  } else if (operation.status() == GetOperation::Status::kResultTimeout &&
             std::ranges::any_of(std::span(refs).subspan(operation.batch_index()), has_failed)) {
    checker.ReportViolation(process.id(), "a Get timed out although one of its refs had failed");
  }
}

}  // namespace

Ref::Ref(Process& holder, LocalRef ref, Label label)
    : holder_(&holder), ref_(std::move(ref)), label_(label) {
  holder.cluster().invariant_checker.AddHandle(holder.id(), entry().id);
}

Ref& Ref::operator=(Ref other) noexcept {
  std::swap(holder_, other.holder_);
  std::swap(ref_, other.ref_);
  std::swap(label_, other.label_);
  return *this;
}

Ref::~Ref() {
  if (ref_) holder_->cluster().invariant_checker.RemoveHandle(holder_->id(), entry().id);
}

bool Array::IsIntact() const {
  for (std::size_t offset = 0; offset < bytes.size; offset += kPatternStride) {
    const std::uint32_t expected = GetPatternWord(tag, offset);
    if (std::memcmp(bytes.data.get() + offset, &expected, sizeof expected) != 0) return false;
  }
  return true;
}

void ValueContents::Append(ValueContents other) {
  std::ranges::move(other.refs, std::back_inserter(refs));
  std::ranges::move(other.arrays, std::back_inserter(arrays));
}

std::vector<detail::RefState*> GetEntries(const std::vector<Ref>& refs) {
  std::vector<detail::RefState*> entries;
  entries.reserve(refs.size());
  for (const Ref& ref : refs) entries.push_back(&ref.entry());
  return entries;
}

SerializedValue SerializeValue(Label label, const ValueContents& contents) {
  SerializedValue value;
  const auto append_word = [&](std::uint32_t word) {
    value.payload.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  append_word(label);
  append_word(contents.arrays.size());
  for (const Array& array : contents.arrays) {
    append_word(array.tag);
    value.blobs.push_back(array.bytes);
  }
  for (const Ref& ref : contents.refs) append_word(ref.label());
  return value;
}

Label ParseLabel(std::string_view payload) {
  return SplitWords(std::as_bytes(std::span(payload))).at(0);
}

ValueContents DeserializeValue(Process& process, const detail::IncomingValue& value,
                               Label expected_label) {
  const std::vector<std::uint32_t> words = SplitWords(value.payload);
  const std::size_t first_ref_index = kHeaderWordCount + value.arrays.size();
  bool is_valid = words.size() >= first_ref_index && words[0] == expected_label &&
                  words[1] == value.arrays.size() &&
                  words.size() <= first_ref_index + value.refs.size();
  ValueContents contents;
  for (std::size_t i = kHeaderWordCount; is_valid && i < words.size(); ++i) {
    if (i < first_ref_index) {
      contents.arrays.push_back({value.arrays[i - kHeaderWordCount], words[i]});
      is_valid = contents.arrays.back().IsIntact();
    } else {
      contents.refs.emplace_back(process, ToEntry(value.refs[i - first_ref_index]), words[i]);
    }
  }
  if (!is_valid) {
    process.cluster().invariant_checker.ReportViolation(
        process.id(), absl::StrCat("value ", expected_label, " is wrong"));
  }
  return contents;
}

Co<std::optional<wire::ErrorInfo>> AddArray(Process& process, ValueContents& contents) {
  SimulatedCluster& cluster = process.cluster();
  const std::size_t size = cluster.random.OneOf({256, 1024, 4096, 4096, 6144, 8192});
  process.RunDeferred();
  AllocateOperation allocation = process.core_worker().AllocateBuffer(size, {});
  co_await process.RunToCompletion(allocation);
  if (const wire::ErrorInfo* error = allocation.error()) {
    cluster.invariant_checker.OnError(process.id(), *error);
    co_return *error;
  }
  detail::WritableBytes buffer = allocation.TakeBuffer();
  const auto tag = static_cast<std::uint32_t>(cluster.random.Next());
  for (std::size_t offset = 0; offset < size; offset += kPatternStride) {
    const std::uint32_t word = GetPatternWord(tag, offset);
    std::memcpy(buffer.data + offset, &word, sizeof word);
  }
  contents.arrays.push_back({std::move(buffer.sealed), tag});
  co_return std::nullopt;
}

Co<ValueContents> GetValues(Process& process, std::vector<Ref> refs, Time deadline) {
  InvariantChecker& checker = process.cluster().invariant_checker;
  const std::vector<detail::RefState*> entries = GetEntries(refs);
  GetOperation operation = process.core_worker().GetObjects(entries, deadline);
  const auto find_pending_entry = [&] { return operation.current_entry(); };
  const bool runs_task = process.core_worker().task_lifecycle().running_task_count() != 0;
  const WorkerInspector::ScopedWaitRecord record(
      process.inspector(), {"Get", find_pending_entry, entries, entries.size(), runs_task});
  ValueContents all_contents;
  while (!operation.is_finished()) {
    co_await process.RunToCompletion(operation);
    if (operation.status() != GetOperation::Status::kOk) {
      CheckGetFailure(process, operation, refs);
      break;
    }
    for (std::size_t i = 0; i < operation.batch().size(); ++i) {
      const Ref& outer = refs[operation.batch_index() + i];
      checker.OnValue(process.id(), outer.entry().id);
      ValueContents contents = DeserializeValue(process, operation.batch()[i], outer.label());
      for (const Ref& inner : contents.refs) {
        checker.OnNested(process.id(), outer.entry().id, inner.entry().id, inner.label());
      }
      all_contents.Append(std::move(contents));
    }
    operation.ReleaseBatch();
  }
  co_return all_contents;
}

}  // namespace tenure::sim
