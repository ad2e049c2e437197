// tenure: starts, stops and inspects clusters.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cstdlib>
#include <iostream>
#include <map>

#include "cli/subcommand.h"
#include "common/text/escape.h"
#include "common/text/flag_utils.h"
#include "common/types/protocol_version.h"

namespace tenure::cli {
namespace {

struct SubcommandInfo {
  const char* name;
  const char* summary;
  std::unique_ptr<Subcommand> (*make)();
};

constexpr std::array kSubcommands = {
    SubcommandInfo{"start", "Start a cluster's head, or a node that joins one", MakeStartCommand},
    SubcommandInfo{"stop", "Stop what `tenure start` started under this run directory",
                   MakeStopCommand},
    SubcommandInfo{"status", "Show the nodes, their resources and stores, and what waits",
                   MakeStatusCommand},
    SubcommandInfo{"drain", "Move a node's objects away, then stop it", MakeDrainCommand},
    SubcommandInfo{"memory", "List every reference, and the call sites that hold most",
                   MakeMemoryCommand},
    SubcommandInfo{"why", "Show the chain of holders that keeps an object alive", MakeWhyCommand},
    SubcommandInfo{"kept", "List the published objects and the detached actors", MakeKeptCommand},
    SubcommandInfo{"events", "Follow ref-removed, eviction, spill and restore events",
                   MakeEventsCommand},
    SubcommandInfo{"metrics", "Print the raylets' counters for Prometheus", MakeMetricsCommand},
    SubcommandInfo{"dashboard", "Serve the memory reports and the metrics over HTTP",
                   MakeDashboardCommand},
};

class Cli11Flags final : public Flags {
 public:
  explicit Cli11Flags(CLI::App& app) : app_(app) {}

  void AddText(const std::string& name, const std::string& value_name, std::string& value,
               const std::string& help) override {
    app_.add_option(name, value, help)
        ->type_name(value_name)
        ->default_str(value)
        ->required(!name.starts_with('-'));
  }
  void AddRepeated(const std::string& name, const std::string& value_name,
                   std::vector<std::string>& values, const std::string& help) override {
    app_.add_option(name, values, help)->type_name(value_name)->allow_extra_args(false);
  }
  void AddChoice(const std::string& name, const std::vector<std::string>& choices,
                 std::string& value, const std::string& help) override {
    app_.add_option(name, value, help)
        ->type_name("{" + absl::StrJoin(choices, ",") + "}")
        ->default_str(value)
        ->transform(CLI::IsMember(choices, CLI::ignore_case).description(""));
  }
  void AddSwitch(const std::string& name, bool& value, const std::string& help) override {
    app_.add_flag(name, value, help);
  }

 private:
  CLI::App& app_;
};

int Main(int argc, char** argv) {
  CLI::App app("Starts, stops and inspects Tenure clusters.", "tenure");
  app.footer("Sockets, logs and credentials are under $TENURE_TMPDIR, or else /tmp/tenure-UID.");
  app.set_version_flag("--version",
                       absl::StrCat("tenure " TENURE_VERSION ", protocol ", kProtocolVersion));
  app.require_subcommand(0, 1);
  std::map<std::string, std::unique_ptr<Subcommand>> subcommands;
  for (const SubcommandInfo& info : kSubcommands) {
    Cli11Flags flags(*app.add_subcommand(info.name, info.summary));
    (subcommands[info.name] = info.make())->DeclareFlags(flags);
  }
  ConfigureFlagErrors(app);
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return EXIT_FAILURE;
  }

  const std::string name = app.get_subcommands().front()->get_name();
  absl::Status status = subcommands.at(name)->Run();
  if (status.ok() && !std::cout.flush()) status = SystemError("cannot write the output");
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tenure " << name << ": " << EscapeForTerminal(std::string(status.message()))
            << '\n';
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace tenure::cli

int main(int argc, char** argv) { return tenure::cli::Main(argc, argv); }
