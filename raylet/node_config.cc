#include "raylet/node_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "common/os/shared_memory.h"
#include "common/text/escape.h"
#include "common/text/sizes.h"

namespace tenure {
namespace {

constexpr const char* kHeadNodeResource = "node:__internal_head__";  // Ray's name
constexpr int kMaxGpuCount = 1024;
constexpr std::uint64_t kMinStoreBytes = std::uint64_t{64} << 10;

absl::Status MakeFlagError(const std::string& name, absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat(name, ": ", reason));
}

std::string QuoteFlagValue(absl::string_view text) {
  return "'" + EscapeForTerminal({text.data(), text.size()}) + "'";
}

absl::StatusOr<ResourceQuantity> ParseResourceQuantity(const std::string& name,
                                                       const std::string& text) {
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || !(number >= 0 && number <= kMaxResourceUnits)) {
    return MakeFlagError(name, QuoteFlagValue(text) + " is not a number from 0 to 1e14");
  }
  const ResourceQuantity amount = ToResourceQuantity(number);
  if (amount == 0 && number > 0) {
    return MakeFlagError(name, QuoteFlagValue(text) + " is less than the minimum of 0.0001");
  }
  return amount;
}

// `noun` is what a key names, and `example` is a valid value of the flag.
absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& name, const std::string& text,
                                               const char* noun, const char* example) {
  // The parser would silently use the last value of a repeated key.
  std::size_t key_count = 0;
  const auto count_keys = [&](int depth, nlohmann::json::parse_event_t event, nlohmann::json&) {
    if (depth == 1 && event == nlohmann::json::parse_event_t::key) ++key_count;
    return true;
  };
  auto object = nlohmann::json::parse(text, count_keys, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    return MakeFlagError(
        name, absl::StrCat(QuoteFlagValue(text), " is not a JSON object like '", example, "'"));
  }
  if (key_count != object.size()) {
    return MakeFlagError(name,
                         absl::StrCat(QuoteFlagValue(text), " gives a ", noun, " more than once"));
  }
  return absl::StatusOr<nlohmann::json>(absl::in_place, std::move(object));
}

absl::StatusOr<StringMap> ParseLabelsFlag(const std::string& text) {
  StringMap labels;
  if (text.empty()) return labels;
  const std::string name = "--labels";
  TENURE_ASSIGN_OR_RETURN(object, ParseJsonObject(name, text, "label", R"({"zone": "a"})"));
  for (const auto& [key, value] : object.items()) {
    if (key.empty()) return MakeFlagError(name, "a label has an empty key");
    if (!value.is_string()) {
      return MakeFlagError(name,
                           absl::StrCat("the value of ", QuoteFlagValue(key), " has the type ",
                                        value.type_name(), "; expected a string"));
    }
    labels[key] = value.get<std::string>();
  }
  return labels;
}

// Returns the entries of a JSON object or a comma-separated list, each as NAME=AMOUNT.
absl::StatusOr<std::vector<std::string>> SplitResourceList(const std::string& name,
                                                           const std::string& text) {
  std::vector<std::string> entries;
  if (text.find_first_of("{[") == std::string::npos) {
    for (const absl::string_view entry : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      std::vector<absl::string_view> parts = absl::StrSplit(entry, '=');
      // With a wrong separator, as in "a=1 b=2" or "a=1;b=2", "a=1 b" would become one name.
      if (parts.size() > 2) {
        return MakeFlagError(name, QuoteFlagValue(entry) +
                                       " has more than one '='; separate resources with commas, "
                                       "as in a=1,b=2");
      }
      for (absl::string_view& part : parts) part = absl::StripAsciiWhitespace(part);
      entries.push_back(absl::StrJoin(parts, "="));
    }
    return entries;
  }
  TENURE_ASSIGN_OR_RETURN(object, ParseJsonObject(name, text, "resource", R"({"far": 1})"));
  for (const auto& [key, value] : object.items()) {
    entries.push_back(key + "=" + (value.is_structured() ? value.type_name() : value.dump()));
  }
  return entries;
}

absl::Status AddCustomResources(const NodeFlags& flags, ResourceSet& resources) {
  const std::string name = flags.from_options ? "resources" : "--resources";
  TENURE_ASSIGN_OR_RETURN(entries, SplitResourceList(name, flags.resources));
  entries.insert(entries.end(), flags.resource.begin(), flags.resource.end());
  for (const std::string& entry : entries) {
    const std::size_t equals_index = entry.rfind('=');
    if (equals_index == std::string::npos) {
      return MakeFlagError(
          name, QuoteFlagValue(entry) + R"( has no amount; write far=1 or '{"far": 1}')");
    }
    const std::string resource = entry.substr(0, equals_index);
    if (resource.empty()) return MakeFlagError(name, "a resource has an empty name");
    if (resource == kCpu || resource == kGpu) {
      return MakeFlagError(
          name, absl::StrCat(resource, "s are set by ", flags.from_options ? "num_" : "--num-",
                             absl::AsciiStrToLower(resource), "s"));
    }
    TENURE_ASSIGN_OR_RETURN(amount, ParseResourceQuantity(name + " " + QuoteFlagValue(resource),
                                                          entry.substr(equals_index + 1)));
    if (!resources.emplace(resource, amount).second) {
      return MakeFlagError(name, QuoteFlagValue(resource) + " is given more than once");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> SelectGpus(const NodeFlags& flags,
                                                    const SystemInfo& system_info) {
  std::vector<std::string> gpus = system_info.GetVisibleGpus();
  if (flags.num_gpus.empty()) return gpus;
  const std::string name = flags.from_options ? "num_gpus" : "--num-gpus";
  std::size_t count = 0;
  if (!absl::SimpleAtoi(flags.num_gpus, &count) || count > kMaxGpuCount) {
    return MakeFlagError(name, absl::StrCat(QuoteFlagValue(flags.num_gpus),
                                            " is not a whole number from 0 to ", kMaxGpuCount));
  }
  // Additional indexes would expose devices that CUDA_VISIBLE_DEVICES hides.
  const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
  if (count > gpus.size() && visible_devices != nullptr) {
    return MakeFlagError(
        name, absl::StrCat(count, " is more than the ", gpus.size(), " that CUDA_VISIBLE_DEVICES=",
                           QuoteFlagValue(visible_devices), " makes visible"));
  }
  while (gpus.size() < count) gpus.push_back(std::to_string(gpus.size()));
  gpus.resize(count);
  return gpus;
}

absl::StatusOr<std::uint64_t> ParseSizeFlag(const std::string& name, const std::string& text,
                                            std::uint64_t default_bytes) {
  if (text.empty()) return default_bytes;
  absl::StatusOr<std::uint64_t> size = ParseSize(text);
  if (!size.ok()) return MakeFlagError(name, size.status().message());
  return size;
}

absl::StatusOr<std::uint64_t> SelectStoreSize(const NodeFlags& flags,
                                              const SystemInfo& system_info) {
  const std::string name = flags.from_options ? "object_store_bytes" : "--object-store-memory";
  const std::uint64_t memory = system_info.GetMemoryLimitBytes();
  const std::uint64_t address_space_limit = GetAddressSpaceLimit();
  const std::uint64_t file_size_limit = GetFileSizeLimit();
  // The store is one file, which a process maps twice. By default it can double under both limits.
  const std::uint64_t bytes_within_limits = std::max<std::uint64_t>(
      std::min(address_space_limit / 8, file_size_limit / 2), kMinStoreBytes);
  const std::uint64_t default_bytes = std::min(memory / 10 * 3, bytes_within_limits);
  TENURE_ASSIGN_OR_RETURN(bytes, ParseSizeFlag(name, flags.object_store_memory, default_bytes));
  if (bytes < kMinStoreBytes) {
    return MakeFlagError(
        name, FormatSize(bytes) + " is too small; the minimum is " + FormatSize(kMinStoreBytes));
  }
  if (bytes > memory) {
    return MakeFlagError(name,
                         FormatSize(bytes) + " is more than the " + FormatSize(memory) +
                             " of memory allowed here; a smaller store spills the rest to disk");
  }
  if (bytes > file_size_limit) {
    return MakeFlagError(
        name, FormatSize(bytes) + " exceeds the file size limit (RLIMIT_FSIZE, ulimit -f) of " +
                  FormatSize(file_size_limit) +
                  ", which applies to shared memory; raise the limit or use a smaller store");
  }
  if (bytes > address_space_limit / 8 * 3) {
    return MakeFlagError(
        name, FormatSize(bytes) +
                  " exceeds 3/8 of the address space limit (RLIMIT_AS, ulimit -v) of " +
                  FormatSize(address_space_limit) +
                  ", and a process maps the store twice; raise the limit or use a smaller store");
  }
  return bytes;
}

// By default, tasks and actors can reserve the memory that the store does not occupy.
absl::Status AddMemoryResource(const NodeFlags& flags, const SystemInfo& system_info,
                               NodeConfig& config) {
  if (config.resources.contains(kMemory)) {
    if (flags.memory.empty()) return absl::OkStatus();
    return MakeFlagError("--memory", "'memory' is also given in --resources");
  }
  constexpr auto kMaxBytes = static_cast<std::uint64_t>(kMaxResourceUnits);
  const std::uint64_t default_bytes =
      std::min(system_info.GetMemoryLimitBytes() - config.store_bytes, kMaxBytes);
  TENURE_ASSIGN_OR_RETURN(bytes, ParseSizeFlag("--memory", flags.memory, default_bytes));
  if (bytes > kMaxBytes) {
    return MakeFlagError("--memory",
                         FormatSize(bytes) + " exceeds the maximum of " + FormatSize(kMaxBytes));
  }
  config.resources[kMemory] = static_cast<ResourceQuantity>(bytes) * kResourceScale;
  return absl::OkStatus();
}

}  // namespace

NodeResources MakeNodeResources(const NodeConfig& config, const std::string& ip_address,
                                bool is_head) {
  ResourceSet resources = config.resources;
  resources.try_emplace(kNodeResourcePrefix + ip_address, kResourceScale);
  if (is_head) resources.try_emplace(kHeadNodeResource, kResourceScale);
  return {std::move(resources), config.gpus};
}

absl::StatusOr<NodeConfig> ParseNodeConfig(const NodeFlags& flags, const SystemInfo& system_info) {
  NodeConfig config;
  TENURE_ASSIGN_OR_RETURN(
      cpus, ParseResourceQuantity(flags.from_options ? "num_cpus" : "--num-cpus",
                                  flags.num_cpus.empty() ? std::to_string(system_info.GetCpuCount())
                                                         : flags.num_cpus));
  config.resources[kCpu] = cpus;
  TENURE_RETURN_IF_ERROR(AddCustomResources(flags, config.resources));
  TENURE_ASSIGN_OR_RETURN(gpus, SelectGpus(flags, system_info));
  config.gpus = gpus;
  config.hide_gpus =
      gpus.empty() && (!flags.num_gpus.empty() || std::getenv("CUDA_VISIBLE_DEVICES") != nullptr);
  TENURE_ASSIGN_OR_RETURN(store_bytes, SelectStoreSize(flags, system_info));
  config.store_bytes = store_bytes;
  TENURE_RETURN_IF_ERROR(AddMemoryResource(flags, system_info, config));
  TENURE_ASSIGN_OR_RETURN(labels, ParseLabelsFlag(flags.labels));
  config.labels = labels;
  TENURE_ASSIGN_OR_RETURN(
      spill_bytes, ParseSizeFlag(flags.from_options ? "max_spill_bytes" : "--max-spill-bytes",
                                 flags.max_spill_bytes, 0));
  // Internally 0 means unlimited, which is the opposite of what the flag would say.
  if (spill_bytes == 0 && !flags.max_spill_bytes.empty()) {
    return MakeFlagError("--max-spill-bytes", "must be at least 1; omit the flag for no limit");
  }
  config.max_spill_bytes = spill_bytes;
  return config;
}

}  // namespace tenure
