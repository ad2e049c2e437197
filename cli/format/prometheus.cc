#include "cli/format/prometheus.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <map>

#include "common/text/escape.h"

namespace tenure::cli {
namespace {

// The exposition format requires all samples of a metric to follow its one HELP and TYPE header.
class MetricFamilies {
 public:
  void AddSample(const std::string& name, const std::string& help, const std::string& labels,
                 double value) {
    std::string& text = texts_[name];
    if (text.empty()) {
      absl::StrAppend(&text, "# HELP tenure_", name, " ", help, "\n# TYPE tenure_", name,
                      name.ends_with("_total") ? " counter\n" : " gauge\n");
    }
    absl::StrAppendFormat(&text, "tenure_%s{%s} %.15g\n", name, labels, value);
  }

  [[nodiscard]] std::string ToText() const {
    std::string all;
    for (const auto& [name, text] : texts_) all += text;
    return all;
  }

 private:
  std::map<std::string, std::string> texts_;
};

// Backslashes are also doubled before escaping, so that distinct values get distinct labels.
std::string FormatLabel(const std::string& name, const std::string& value) {
  const std::string text = EscapeForTerminal(absl::StrReplaceAll(value, {{"\\", "\\\\"}}));
  return absl::StrCat(name, "=\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

void AddTable(const wire::MetricTable& table, const std::string& node_label,
              MetricFamilies& families) {
  for (const wire::MetricTable::Row& row : table.rows()) {
    const std::string labels = table.label().empty()
                                   ? node_label
                                   : node_label + "," + FormatLabel(table.label(), row.label());
    for (int i = 0; i < table.columns_size(); ++i) {
      families.AddSample(table.name() + "_" + table.columns(i).name(), table.columns(i).help(),
                         labels, row.values(i));
    }
  }
}

}  // namespace

std::string FormatPrometheusMetrics(const ClusterSnapshot& snapshot) {
  MetricFamilies families;
  for (const auto& [id, node] : snapshot.nodes) {
    const std::string label = FormatLabel("node", id.Hex());
    families.AddSample("node_up", "Whether the raylet answered.", label, node.stats ? 1 : 0);
    if (!node.stats) continue;
    for (const wire::MetricTable& table : node.stats->tables()) AddTable(table, label, families);
  }
  return families.ToText();
}

}  // namespace tenure::cli
