// tenure why

#include "cli/analysis/row_filter.h"
#include "cli/format/json_formatter.h"
#include "cli/format/output.h"
#include "cli/format/text_formatter.h"
#include "common/text/escape.h"

namespace tenure::cli {
namespace {

class WhyCommand final : public ReportCommand {
  void DeclareReportFlags(Flags& flags) override {
    flags.AddText("OBJECT_ID", "", id_,
                  "As `tenure memory` or an error gives it, or its first digits");
  }

  absl::Status ValidateFlags() override {
    TENURE_ASSIGN_OR_RETURN(prefix, ParseIdPrefix(id_));
    id_ = prefix;
    return absl::OkStatus();
  }

  absl::Status WriteReport(InspectClient& client, Output& output) override {
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.processes = true}));
    const ReferenceGraph graph = ReferenceGraph::Read(client, snapshot);
    PrintUnresponsiveProcesses(client, snapshot);
    TENURE_ASSIGN_OR_RETURN(object, graph.FindByPrefix(id_));
    const std::vector<ReferenceGraph::TreeRow> tree_rows = graph.BuildHolderTree(object.id);
    if (!as_json()) {
      output.Write(EscapeForTerminal(FormatDescription(object, snapshot)) + "\n");
      if (tree_rows.empty())
        output.Write("  no process that replied holds it; it may be about to be freed\n");
    }
    for (const ReferenceGraph::TreeRow& tree_row : tree_rows) {
      output.Write(
          (as_json() ? FormatTreeRowAsJson : FormatTreeRowAsText)(tree_row, graph, snapshot));
    }
    return absl::OkStatus();
  }

  std::string id_;
};

}  // namespace

std::unique_ptr<Subcommand> MakeWhyCommand() { return std::make_unique<WhyCommand>(); }

}  // namespace tenure::cli
