#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>

#include "common/types/ids.h"
#include "proto/call_site.pb.h"

namespace tenure {

// An index into one process's CallSiteTable. Zero is the unknown call site.
using CallSiteId = StrongId<struct SiteTag, std::uint32_t>;

wire::CallSiteInfo MakeCallSiteInfo(
    std::string file, std::uint32_t line = 0,
    wire::CallSiteInfo::Operation operation = wire::CallSiteInfo::UNSPECIFIED);

// Parses a serialized CallSiteInfo. Returns the unknown call site if `encoded` is malformed.
wire::CallSiteInfo DecodeCallSite(const std::string& encoded);

// "put", "task Add", "method Counter::Add" or "actor Counter".
std::string FormatOperation(const wire::CallSiteInfo& site);
// "main.cc:12 (task Add)". It starts with `site.file()`. For display only: never parse it.
std::string FormatCallSite(const wire::CallSiteInfo& site);

// Interns call sites, so that each ref spends four bytes on its own. Entries are immutable, and
// references to them stay valid for the table's lifetime. Not thread-safe.
class CallSiteTable {
 public:
  CallSiteTable();

  // `encoded` is a serialized CallSiteInfo. Beyond kMaxCallSites entries, new sites lose their file
  // and line; beyond twice that, they are the unknown site.
  CallSiteId Intern(const std::string& encoded);
  CallSiteId InternInfo(const wire::CallSiteInfo& info) { return Intern(info.SerializeAsString()); }

  [[nodiscard]] const wire::CallSiteInfo& GetInfo(CallSiteId site) const {
    return entries_[site.value].info;
  }
  // The form for the `site` field of a message. It omits the function's module and the text of its
  // signature, which only an executor needs.
  [[nodiscard]] const std::string& GetEncoded(CallSiteId site) const {
    return entries_[site.value].encoded;
  }
  // FormatCallSite's result, for messages that a user reads.
  [[nodiscard]] const std::string& GetText(CallSiteId site) const {
    return entries_[site.value].text;
  }

 private:
  static constexpr std::size_t kMaxCallSites = 100'000;

  struct Entry {
    wire::CallSiteInfo info;
    std::string encoded;
    std::string text;
  };

  CallSiteId AddEntry(const std::string& key, wire::CallSiteInfo info);

  std::deque<Entry> entries_;
  absl::flat_hash_map<std::string, CallSiteId> ids_;
};

}  // namespace tenure
