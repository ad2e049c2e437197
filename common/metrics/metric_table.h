#pragma once

// Helpers for building and formatting the messages of proto/inspect.proto.

#include <absl/container/flat_hash_map.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "common/rpc/pubsub.h"
#include "proto/inspect.pb.h"

namespace tenure {

// A page of the reference table has up to 32 entries, so building one reply holds a worker's lock
// for well under 1 ms.
inline constexpr int kMaxPagesPerRequest = 64;

// Converts `age` to the unit of the `age_tenths` fields.
std::uint32_t ToTenthsOfSecond(Duration age);

// Fills the `sites` field of a reply, with each distinct call site once.
class CallSiteEncoder {
 public:
  explicit CallSiteEncoder(google::protobuf::RepeatedPtrField<std::string>& sites)
      : sites_(sites) {}

  // Returns the index of `text` in `sites`. The key is its address, so it must be in a
  // CallSiteTable.
  std::uint32_t GetSiteIndex(const std::string& text);

 private:
  google::protobuf::RepeatedPtrField<std::string>& sites_;
  absl::flat_hash_map<const std::string*, std::uint32_t> indexes_;
};

// One value of a wire::MetricTable, with the name and help text of its column.
struct MetricSample {
  template <class Number>
  MetricSample(const char* column_name, Number number, const char* help_text)
      : name(column_name), value(static_cast<double>(number)), help(help_text) {}

  const char* name;
  double value;
  const char* help;
};

// `label` is empty for a table of one row.
wire::MetricTable MakeMetricTable(const char* name, const char* label = "");
// Every row of a table must have the same columns, in the same order.
void AddMetricRow(wire::MetricTable& table, std::string_view label,
                  std::initializer_list<MetricSample> samples);
wire::MetricTable MakePubsubTable(const Pubsub& pubsub);

// Formats `tables` as indented text.
std::string FormatMetricTables(const google::protobuf::RepeatedPtrField<wire::MetricTable>& tables);

}  // namespace tenure
