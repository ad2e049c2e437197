#include "core_worker/operations/value_reader.h"

#include <absl/strings/str_cat.h>

#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "common/types/error_info.h"
#include "core_worker/ownership/message_size.h"

namespace tenure {

void ValueReader::AddToTotals(const Value& value, int sign) {
  if (value.location == nullptr) return;
  stored_count_ += sign;
  stored_bytes_ += sign * GetStoredBytes(*value.location);
}

void ValueReader::AssignValue(Value& value, const ObjectEntry& entry) {
  value.result = entry.result();
  value.location = entry.location();
  if (const ObjectValue* source = entry.value()) {
    value.payload = source->payload;
    if (!source->refs.empty()) value.refs = source->refs.refs();
  }
}

void ValueReader::AddValue(std::string_view payload, RefSpan refs,
                           const wire::ObjectLocation* location) {
  Value& value = values_.emplace_back();
  value.payload = payload;
  value.refs = refs;
  value.location = location;
  AddToTotals(value, 1);
}

void ValueReader::AddValue(const ObjectEntry& entry) {
  AssignValue(values_.emplace_back(), entry);
  AddToTotals(values_.back(), 1);
}

void ValueReader::ReplaceValue(std::size_t index, const ObjectEntry& entry) {
  Value& value = values_[index];
  AddToTotals(value, -1);
  // `refs` may point into the result that is about to be overwritten.
  if (!std::holds_alternative<Pending>(value.result)) value.refs = {};
  AssignValue(value, entry);
  AddToTotals(value, 1);
  read_error_.reset();
}

void ValueReader::Clear() {
  values_.erase(values_.begin(), values_.end());  // unlike clear(), this keeps the capacity
  blobs_.clear();
  stored_count_ = 0;
  stored_bytes_ = 0;
  is_reading_ = false;
  read_error_.reset();
  if (request_) core_.store->Finish(std::exchange(request_, {}));
}

bool ValueReader::TryReadMappedBlobs(StoreClient::ReadPurpose purpose) {
  StoreClient& store = *core_.store;
  bool all_mapped =
      purpose == StoreClient::ReadPurpose::kGet ||
      (purpose == StoreClient::ReadPurpose::kArguments && !store.NeedsAdmission(stored_bytes_));
  std::size_t blob_count = 0;
  for (Value& value : values_) {
    if (value.location == nullptr) continue;
    value.first_blob_index = blob_count;
    blob_count += value.location->blobs_size();
    all_mapped = all_mapped && store.TryRead(*value.location, blobs_);
  }
  if (!all_mapped) blobs_.clear();
  return all_mapped;
}

void ValueReader::ReadBlobs(StoreClient::ReadPurpose purpose, CallSiteId site) {
  if (TryReadMappedBlobs(purpose)) return;
  std::vector<const wire::ObjectLocation*> locations;
  std::uint64_t request_bytes = 0;
  for (const Value& value : values_) {
    if (value.location == nullptr) continue;
    locations.push_back(value.location);
    request_bytes += EstimateWireBytes(*value.location);
  }
  if (request_bytes > kMaxWireBytes) {
    read_error_ = ReadError{MakeErrorInfo(
        wire::ERROR_USAGE,
        absl::StrCat("Cannot read ", locations.size(), " stored values at once: their locations ",
                     "take ", request_bytes, " bytes, and the limit is ", kMaxWireBytes,
                     ". Get them in batches."))};
    return;
  }
  is_reading_ = true;
  request_ = core_.store->Read(locations, purpose, core_.reference_counter.sites().GetEncoded(site),
                               [this](std::variant<StoreClient::Blobs, StoreError> result) {
                                 is_reading_ = false;
                                 if (auto* blobs = std::get_if<StoreClient::Blobs>(&result)) {
                                   blobs_ = std::move(*blobs);
                                 } else {
                                   OnReadFailed(std::get<StoreError>(std::move(result)));
                                 }
                               });
}

void ValueReader::OnReadFailed(StoreError error) {
  request_ = {};
  core_.lease.store_contended = error.contended;
  ReadError& read_error = read_error_.emplace(ReadError{std::move(error.failure)});
  if (read_error.error.kind() != wire::ERROR_OBJECT_LOST) return;
  // `failed_index` counts only the stored values.
  std::size_t stored_index = 0;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].location == nullptr) continue;
    if (stored_index == error.failed_index) read_error.lost_index = i;
    ++stored_index;
  }
}

detail::IncomingValue ValueReader::operator[](std::size_t index) const {
  const Value& value = values_.at(index);
  if (const auto* small_value = std::get_if<SmallValue>(&value.result)) {
    return {small_value->payload()};
  }
  detail::IncomingValue incoming{std::as_bytes(std::span(value.payload)), value.refs};
  if (value.location == nullptr) return incoming;
  incoming.arrays = std::span(blobs_).subspan(value.first_blob_index, value.location->blobs_size());
  if (value.location->includes_payload()) {
    incoming.payload = {incoming.arrays.front().data.get(), incoming.arrays.front().size};
    incoming.stored_payload = &incoming.arrays.front();
    incoming.arrays = incoming.arrays.subspan(1);
  }
  return incoming;
}

}  // namespace tenure
