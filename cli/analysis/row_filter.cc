#include "cli/analysis/row_filter.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <span>

#include "common/text/sizes.h"

namespace tenure::cli {
namespace {

using Condition = RowFilter::Condition;
using ConditionOrError = absl::StatusOr<Condition>;

std::string NormalizeName(std::string_view text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(std::string(text)), {{"-", "_"}, {" ", "_"}});
}

ConditionOrError ParseEnumCondition(std::span<const std::string_view> names,
                                    const std::string& value,
                                    std::string_view (*get_name)(const Row&)) {
  const auto found = std::ranges::find(names, NormalizeName(value), NormalizeName);
  if (found == names.end()) {
    return absl::InvalidArgumentError("expected one of " +
                                      absl::StrJoin(names, ", ", absl::StreamFormatter()));
  }
  return [name = *found, get_name](const Row& row, const ClusterSnapshot&) {
    return get_name(row) == name;
  };
}

ConditionOrError ParseTypeCondition(const std::string& value) {
  return ParseEnumCondition(kRowTypeNames, value, [](const Row& row) { return ToName(row.type); });
}

ConditionOrError ParseLocationCondition(const std::string& value) {
  return ParseEnumCondition(kLocationNames, value,
                            [](const Row& row) { return ToName(row.location); });
}

ConditionOrError ParseOriginCondition(const std::string& value) {
  return ParseEnumCondition(kOriginNames, value, [](const Row& row) {
    return row.is_overhead() ? "" : ToName(row.origin);
  });
}

ConditionOrError ParseObjectCondition(const std::string& value) {
  TENURE_ASSIGN_OR_RETURN(digits, ParseIdPrefix(value));
  return [prefix = digits](const Row& row, const ClusterSnapshot&) {
    return row.object != ObjectId{} && row.object.Hex().starts_with(prefix);
  };
}

// Matches a substring of the call site, except that "main.cc:1" does not match "main.cc:12".
ConditionOrError ParseSiteCondition(const std::string& value) {
  const std::size_t colon = value.find_last_not_of("0123456789");
  const bool ends_in_line =
      colon != std::string::npos && colon + 1 < value.size() && value[colon] == ':';
  return
      [part = ends_in_line ? value + " " : value](const Row& row, const ClusterSnapshot& snapshot) {
        return absl::StrContains(snapshot.sites.GetText(row.site), part);
      };
}

ConditionOrError ParseHolderCondition(const std::string& value) {
  return [value](const Row& row, const ClusterSnapshot& snapshot) {
    return absl::StrContains(snapshot.GetRole(row.holder), value);
  };
}

ConditionOrError ParseProcessCondition(const std::string& value,
                                       std::uint32_t (*get_pid)(const Row&,
                                                                const ClusterSnapshot&)) {
  std::uint32_t pid = 0;
  if (!absl::SimpleAtoi(value, &pid)) return absl::InvalidArgumentError("expected a process ID");
  return [pid, get_pid](const Row& row, const ClusterSnapshot& snapshot) {
    return get_pid(row, snapshot) == pid;
  };
}

ConditionOrError ParsePidCondition(const std::string& value) {
  return ParseProcessCondition(value,
                               [](const Row& row, const ClusterSnapshot&) { return row.pid; });
}

ConditionOrError ParseOwnerCondition(const std::string& value) {
  return ParseProcessCondition(value, [](const Row& row, const ClusterSnapshot& snapshot) {
    return snapshot.GetPid(GetOwnerId(row.object));
  });
}

ConditionOrError ParseNodeCondition(const std::string& value) {
  NodeId node;
  if (!absl::SimpleHexAtoi(value, &node.value)) {
    return absl::InvalidArgumentError(
        "expected a hexadecimal node ID, as `tenure status` shows it");
  }
  return [node](const Row& row, const ClusterSnapshot&) { return GetNodeId(row.holder) == node; };
}

ConditionOrError ParseMinSizeCondition(const std::string& value) {
  TENURE_ASSIGN_OR_RETURN(bytes, ParseSize(value));
  return
      [min_bytes = bytes](const Row& row, const ClusterSnapshot&) { return row.size >= min_bytes; };
}

struct Key {
  const char* name;  // as in JSON
  const char* short_name;
  ConditionOrError (*parse)(const std::string&);
};

constexpr std::array kKeys = {
    Key{"object_id", "id", ParseObjectCondition},
    Key{"reference_type", "type", ParseTypeCondition},
    Key{"call_site", "site", ParseSiteCondition},
    Key{"origin", "origin", ParseOriginCondition},
    Key{"location", "location", ParseLocationCondition},
    Key{"holder", "worker", ParseHolderCondition},
    Key{"pid", "pid", ParsePidCondition},
    Key{"owner_pid", "owner", ParseOwnerCondition},
    Key{"node_id", "node", ParseNodeCondition},
    Key{"min_size", "min_size", ParseMinSizeCondition},
};

}  // namespace

absl::StatusOr<RowFilter> RowFilter::Parse(const std::vector<std::string>& conditions) {
  RowFilter filter;
  for (const std::string& text : conditions) {
    const std::size_t equals = text.find('=');
    const std::string name = NormalizeName(text.substr(0, equals));
    const auto* const key = std::ranges::find_if(
        kKeys, [&](const Key& item) { return name == item.name || name == item.short_name; });
    if (equals == std::string::npos || key == kKeys.end()) {
      const auto append_name = [](std::string* out, const Key& item) { *out += item.name; };
      return absl::InvalidArgumentError(absl::StrCat("--filter ", text,
                                                     ": expected KEY=VALUE, where KEY is one of ",
                                                     absl::StrJoin(kKeys, ", ", append_name)));
    }
    ConditionOrError condition = key->parse(text.substr(equals + 1));
    if (!condition.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--filter ", text, ": ", condition.status().message()));
    }
    filter.conditions_[key->name].push_back(*std::move(condition));
  }
  return filter;
}

bool RowFilter::MatchesRow(const Row& row, const ClusterSnapshot& snapshot) const {
  return std::ranges::all_of(conditions_, [&](const auto& key_conditions) {
    return std::ranges::any_of(key_conditions.second, [&](const Condition& condition) {
      return condition(row, snapshot);
    });
  });
}

absl::StatusOr<std::string> ParseIdPrefix(const std::string& text) {
  std::string prefix = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (prefix.empty() || prefix.size() > ObjectId{}.Hex().size() ||
      !std::ranges::all_of(prefix, absl::ascii_isxdigit)) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", text, "\" is not an object ID: expected 1 to 32 hexadecimal digits"));
  }
  return prefix;
}

}  // namespace tenure::cli
