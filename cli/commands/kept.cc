// tenure kept

#include "cli/format/json.h"
#include "cli/format/output.h"
#include "common/text/sizes.h"
#include "common/text/text_table.h"
#include "common/types/call_site_table.h"

namespace tenure::cli {
namespace {

class KeptCommand final : public ReportCommand {
  using Item = wire::DetachedPage::Item;

  absl::Status WriteReport(InspectClient& client, Output& output) override {
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {}));
    bool found_any = false;
    TextTable table({{"KIND"},
                     {"NAME"},
                     {"TYPE"},
                     {"SIZE", TextTable::Align::kRight},
                     {"NODE"},
                     {"ID"},
                     {"MADE AT"}});
    const std::function<void(const Item&)> show = [&](const Item& item) {
      found_any = true;
      if (as_json()) {
        output.Write(ToJsonLine(ToJson(item, snapshot)));
      } else {
        table.AddRow(ToCells(item));
      }
    };
    // There may be two keepers for a while, after a head is replaced.
    for (const auto& [id, process] : snapshot.processes) {
      if (process.registration.role() == wire::RegisterProcess::KEEPER)
        RequestPage(client, id, {}, show);
    }
    client.AwaitAllWindowed();
    PrintUnresponsiveProcesses(client, snapshot);
    if (as_json()) return absl::OkStatus();
    if (found_any) {
      output.Write(table.ToString());
    } else if (client.unresponsive().empty()) {
      output.Write("No object is published, and no actor is detached.\n");
    }
    return absl::OkStatus();
  }

  static void RequestPage(InspectClient& client, ProcessId keeper,
                          const wire::DetachedCursor& cursor,
                          const std::function<void(const Item&)>& show) {
    wire::InspectRequest request;
    *request.mutable_detached() = cursor;
    client.EnqueueRequest(keeper, request, [&client, keeper, &show](wire::InspectReply& reply) {
      for (const Item& item : reply.detached().items()) show(item);
      if (reply.detached().has_next()) RequestPage(client, keeper, reply.detached().next(), show);
    });
  }

  static std::string GetKindName(const Item& item) { return item.is_actor() ? "actor" : "object"; }
  static std::string GetTypeName(const Item& item) {
    wire::TypeDescriptor type;
    return type.ParseFromString(item.type()) ? type.name() : "";
  }

  static std::string FormatName(const Item& item) {
    if (item.name().empty()) return "-";
    if (item.name_space().empty()) return item.name();
    return item.name() + " (namespace " + item.name_space() + ")";
  }

  static Json ToJson(const Item& item, const ClusterSnapshot& snapshot) {
    Json row = {{"kind", GetKindName(item)},
                {"name", item.name()},
                {"type", GetTypeName(item)},
                {"object_id", ToObjectId(item.object()).Hex()},
                {"call_site", FormatCallSite(DecodeCallSite(item.site()))}};
    if (!item.name_space().empty()) row["namespace"] = item.name_space();
    if (!item.is_actor()) row["size"] = item.size();
    if (const ProcessId process{item.process()}) {
      row["node_id"] = GetNodeId(process).Hex();
      row["pid"] = snapshot.GetPid(process);
    }
    return row;
  }

  static std::vector<std::string> ToCells(const Item& item) {
    const std::string node = item.process() != 0 ? GetNodeId({item.process()}).Hex() : "starting";
    return {GetKindName(item),
            FormatName(item),
            GetTypeName(item),
            item.is_actor() ? "-" : FormatSize(item.size()),
            item.is_actor() ? node : "-",
            ToObjectId(item.object()).Hex(),
            FormatCallSite(DecodeCallSite(item.site()))};
  }
};

}  // namespace

std::unique_ptr<Subcommand> MakeKeptCommand() { return std::make_unique<KeptCommand>(); }

}  // namespace tenure::cli
