#include "core_worker/ownership/object_entry.h"

#include <algorithm>
#include <numeric>

#include "common/types/error_info.h"
#include "common/util/logging.h"
#include "core_worker/ownership/reference_counter.h"

namespace tenure {

ScopedRefs::ScopedRefs(RefKind kind, ObjectEntry& entry) : refs_{&entry}, kind_(kind) {
  ++entry.ref_counts_[static_cast<std::size_t>(kind)];
}

void ScopedRefs::Acquire(RefSpan refs) {
  refs_.assign(refs.begin(), refs.end());
  for (detail::RefState* ref : refs) {
    ObjectEntry& entry = ToEntry(ref);
    if (entry.visited_) {
      has_duplicates_ = true;
    } else {
      entry.visited_ = true;
      ++entry.ref_counts_[static_cast<std::size_t>(kind_)];
    }
  }
  for (detail::RefState* ref : refs) ToEntry(ref).visited_ = false;
}

void ScopedRefs::Release() {
  for (detail::RefState* ref : refs_) {
    ObjectEntry& entry = ToEntry(ref);
    if (has_duplicates_ && std::exchange(entry.visited_, true)) continue;
    std::uint32_t& count = entry.ref_counts_[static_cast<std::size_t>(kind_)];
    DCHECK(count != 0);
    --count;
    if (count == 0 || entry.has_lineage_record_) {
      entry.reference_counter_->MaybeScheduleRelease(entry);
    }
  }
  if (has_duplicates_) {
    for (detail::RefState* ref : refs_) ToEntry(ref).visited_ = false;
  }
  refs_.clear();
}

ObjectResult MakeResult(const std::string& payload) {
  SmallValue small_value{};
  if (payload.size() > small_value.bytes.size()) {
    return std::make_shared<const ObjectValue>(ObjectValue{payload});
  }
  std::ranges::copy(payload, small_value.bytes.begin());
  small_value.size = static_cast<std::uint8_t>(payload.size());
  return small_value;
}

ObjectResult MakeResult(ObjectValue value) {
  if (value.refs.empty() && !value.location && value.payload.size() <= sizeof(SmallValue::bytes)) {
    return MakeResult(value.payload);
  }
  return std::make_shared<const ObjectValue>(std::move(value));
}

ErrorPtr MakeErrorPtr(wire::ErrorKind kind, std::string message) {
  return std::make_shared<const wire::ErrorInfo>(MakeErrorInfo(kind, std::move(message)));
}

ErrorPtr MakeIntentionalError(wire::ErrorKind kind, std::string message) {
  auto error = std::make_shared<wire::ErrorInfo>(MakeErrorInfo(kind, std::move(message)));
  error->set_intentional(true);
  return error;
}

ObjectEntry::State ObjectEntry::GetState() const {
  if (error() != nullptr) return State::kFailed;
  if (!pending()) return ready() ? State::kAvailable : State::kRepinning;
  if (producer() == nullptr) return State::kPending;
  if (producer()->finished) return State::kReleased;
  return producer()->reconstructing ? State::kReconstructing : State::kPending;
}

void ObjectEntry::BeginRepinning() {
  DCHECK(location() != nullptr);
  GetOwnerState().repinning = true;
}

bool ObjectEntry::HasDuplicates(RefSpan refs) {
  bool has_duplicates = false;
  for (detail::RefState* ref : refs) has_duplicates |= std::exchange(ToEntry(ref).visited_, true);
  for (detail::RefState* ref : refs) ToEntry(ref).visited_ = false;
  return has_duplicates;
}

std::uint64_t ObjectEntry::GetValueBytes() const {
  if (const auto* small_value = std::get_if<SmallValue>(&result_)) return small_value->size;
  if (value() == nullptr) return 0;
  return value()->payload.size() + (location() != nullptr ? GetStoredBytes(*location()) : 0);
}

std::uint64_t GetStoredBytes(const wire::ObjectLocation& location) {
  return std::accumulate(location.sizes().begin(), location.sizes().end(), std::uint64_t{0});
}

}  // namespace tenure
