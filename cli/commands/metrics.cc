// tenure metrics

#include "cli/format/output.h"
#include "cli/format/prometheus.h"

namespace tenure::cli {
namespace {

class MetricsCommand final : public Subcommand {
  void DeclareFlags(Flags& flags) override { ClusterSession::DeclareAddressFlag(flags, address_); }

  absl::Status Run() override {
    TENURE_ASSIGN_OR_RETURN(session, ClusterSession::Open(address_));
    InspectClient client(*session);
    TENURE_ASSIGN_OR_RETURN(snapshot, TakeSnapshot(client, {.tables = true}));
    Output output;
    output.Write(FormatPrometheusMetrics(snapshot));
    return output.Flush();
  }

  std::string address_;
};

}  // namespace

std::unique_ptr<Subcommand> MakeMetricsCommand() { return std::make_unique<MetricsCommand>(); }

}  // namespace tenure::cli
