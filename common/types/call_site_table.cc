#include "common/types/call_site_table.h"

#include <absl/strings/str_cat.h>

#include <utility>

namespace tenure {
namespace {

std::string FormatFunction(const wire::FunctionDescriptor& function) {
  switch (function.kind()) {
    case wire::FunctionDescriptor::METHOD:
      return "method " + function.name();
    case wire::FunctionDescriptor::CONSTRUCTOR:
      return "actor " + function.name();
    default:
      return "task " + function.name();
  }
}

std::string EncodeWithoutDetails(wire::CallSiteInfo info) {
  if (info.has_function()) {
    wire::FunctionDescriptor& function = *info.mutable_function();
    function.clear_module();
    if (function.has_signature()) {
      function.mutable_signature()->clear_name();
      function.mutable_signature()->clear_layout();
    }
  }
  return info.SerializeAsString();
}

}  // namespace

wire::CallSiteInfo MakeCallSiteInfo(std::string file, std::uint32_t line,
                                    wire::CallSiteInfo::Operation operation) {
  wire::CallSiteInfo info;
  info.set_file(std::move(file));
  info.set_line(line);
  info.set_operation(operation);
  return info;
}

wire::CallSiteInfo DecodeCallSite(const std::string& encoded) {
  wire::CallSiteInfo info;
  if (!info.ParseFromString(encoded)) info.Clear();
  return info;
}

std::string FormatOperation(const wire::CallSiteInfo& site) {
  switch (site.operation()) {
    case wire::CallSiteInfo::CALL:
      return FormatFunction(site.function());
    case wire::CallSiteInfo::PUT:
      return "put";
    case wire::CallSiteInfo::ARRAY_BUILDER:
      return "array builder";
    case wire::CallSiteInfo::LOOKUP:
      return "lookup";
    case wire::CallSiteInfo::GET_ACTOR:
      return "actor by name";
    case wire::CallSiteInfo::DEFINITION:
      return "function definition";
    case wire::CallSiteInfo::PLACEMENT_GROUP:
      return "placement group";
    case wire::CallSiteInfo::PLACEMENT_GROUP_READY:
      return "placement group's Ready";
    case wire::CallSiteInfo::REMOTE_READ:
      return "another node";
    case wire::CallSiteInfo::STORE_OVERHEAD:
      return "(the store itself)";
    default:
      return "an unknown call site";
  }
}

std::string FormatCallSite(const wire::CallSiteInfo& site) {
  if (site.file().empty() && site.line() == 0) return FormatOperation(site);
  std::string text = site.file();
  if (site.line() != 0) absl::StrAppend(&text, ":", site.line());
  if (site.operation() != wire::CallSiteInfo::UNSPECIFIED) {
    absl::StrAppend(&text, " (", FormatOperation(site), ")");
  }
  return text;
}

CallSiteTable::CallSiteTable() { AddEntry("", {}); }

CallSiteId CallSiteTable::Intern(const std::string& encoded) {
  if (const auto it = ids_.find(encoded); it != ids_.end()) return it->second;
  wire::CallSiteInfo info;
  if (!info.ParseFromString(encoded)) return {};
  if (entries_.size() < kMaxCallSites) return AddEntry(encoded, std::move(info));

  // The function is kept, because the executor checks its signature.
  info.clear_file();
  info.clear_line();
  const std::string key = info.SerializeAsString();
  if (const auto it = ids_.find(key); it != ids_.end()) return it->second;
  return entries_.size() < 2 * kMaxCallSites ? AddEntry(key, std::move(info)) : CallSiteId{};
}

CallSiteId CallSiteTable::AddEntry(const std::string& key, wire::CallSiteInfo info) {
  const CallSiteId id{static_cast<std::uint32_t>(entries_.size())};
  Entry& entry = entries_.emplace_back();
  entry.encoded = EncodeWithoutDetails(info);
  entry.text = FormatCallSite(info);
  entry.info = std::move(info);
  ids_.emplace(key, id);
  return id;
}

}  // namespace tenure
