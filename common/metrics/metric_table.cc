#include "common/metrics/metric_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include "common/text/sizes.h"
#include "common/text/text_table.h"

namespace tenure {
namespace {

std::string FormatMetricValue(const wire::MetricTable::Column& column, double value) {
  if (absl::StrContains(column.name(), "bytes")) {
    return FormatSize(static_cast<std::uint64_t>(value));
  }
  if (absl::StrContains(column.name(), "seconds")) {
    return absl::FormatDuration(absl::Trunc(absl::Seconds(value), absl::Microseconds(1)));
  }
  return absl::StrFormat("%.15g", value);
}

std::string FormatHeading(const std::string& name) {
  return absl::AsciiStrToUpper(
      absl::StrReplaceAll(name, {{"_bytes", ""}, {"_seconds", ""}, {"_total", ""}, {"_", " "}}));
}

// Prints one line for each column, with its help text.
TextTable FormatSingleRowTable(const wire::MetricTable& table) {
  TextTable text({{FormatHeading(table.name())}, {"", TextTable::Align::kRight}, {""}});
  for (int i = 0; i < table.columns_size(); ++i) {
    const wire::MetricTable::Column& column = table.columns(i);
    text.AddRow(
        {"  " + column.name(), FormatMetricValue(column, table.rows(0).values(i)), column.help()});
  }
  return text;
}

TextTable FormatMultiRowTable(const wire::MetricTable& table) {
  std::vector<TextTable::Column> columns{{FormatHeading(table.name())}};
  for (const wire::MetricTable::Column& column : table.columns()) {
    columns.push_back({FormatHeading(column.name()), TextTable::Align::kRight});
  }
  TextTable text(columns);
  for (const wire::MetricTable::Row& row : table.rows()) {
    std::vector<std::string> cells{"  " + row.label()};
    for (int i = 0; i < table.columns_size(); ++i) {
      cells.push_back(FormatMetricValue(table.columns(i), row.values(i)));
    }
    text.AddRow(cells);
  }
  return text;
}

}  // namespace

std::uint32_t ToTenthsOfSecond(Duration age) {
  return static_cast<std::uint32_t>(std::max(age, Duration{}) / std::chrono::milliseconds(100));
}

std::uint32_t CallSiteEncoder::GetSiteIndex(const std::string& text) {
  const auto [it, inserted] = indexes_.try_emplace(&text, sites_.size());
  if (inserted) *sites_.Add() = text;
  return it->second;
}

wire::MetricTable MakeMetricTable(const char* name, const char* label) {
  wire::MetricTable table;
  table.set_name(name);
  table.set_label(label);
  return table;
}

void AddMetricRow(wire::MetricTable& table, std::string_view label,
                  std::initializer_list<MetricSample> samples) {
  wire::MetricTable::Row& row = *table.add_rows();
  row.set_label(std::string(label));
  for (const MetricSample& sample : samples) {
    row.add_values(sample.value);
    if (table.rows_size() > 1) continue;
    wire::MetricTable::Column& column = *table.add_columns();
    column.set_name(sample.name);
    column.set_help(sample.help);
  }
}

wire::MetricTable MakePubsubTable(const Pubsub& pubsub) {
  wire::MetricTable table = MakeMetricTable("pubsub", "channel");
  for (const auto& [channel, name] : {std::pair{wire::CHANNEL_REF_REMOVED, "ref-removed"},
                                      std::pair{wire::CHANNEL_EVICTION, "eviction"},
                                      std::pair{wire::CHANNEL_LOCATIONS, "locations"}}) {
    const Pubsub::Counters& counters = pubsub.counters(channel);
    AddMetricRow(table, name,
                 {{"published_total", counters.published, "Events published."},
                  {"received_total", counters.received, "Events received."},
                  {"subscriptions", counters.subscriptions, "Subscriptions being served."}});
  }
  return table;
}

std::string FormatMetricTables(
    const google::protobuf::RepeatedPtrField<wire::MetricTable>& tables) {
  std::string text;
  for (const wire::MetricTable& table : tables) {
    if (table.rows().empty()) continue;
    absl::StrAppend(
        &text, "\n",
        (table.label().empty() ? FormatSingleRowTable(table) : FormatMultiRowTable(table))
            .ToString("  "));
  }
  return text;
}

}  // namespace tenure
