// tenure-sim: runs a range of seeds. Each is one simulated cluster with its own faults.

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <cstring>
#include <iostream>

#include "common/rpc/timers.h"
#include "common/util/log_sink.h"
#include "tests/sim/scale.h"
#include "tests/sim/simulation.h"

namespace tenure::sim {
namespace {

struct Flags {
  std::uint64_t first = 0;
  std::uint64_t count = 1;
  std::uint64_t max_failures = 1;
  std::uint32_t nodes = 0;
  bool trace = false;
  bool twice = false;
  bool coverage = false;
};

std::array<char, 64> crash_message;

// A crash or a failed CHECK must print its seed too.
void PrintCrashMessage(int signal) {
  const ssize_t ignored [[maybe_unused]] =
      write(STDOUT_FILENO, crash_message.data(), std::strlen(crash_message.data()));
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

bool ReportCoverage(const Coverage& coverage) {
  for (std::size_t i = 0; i < coverage.size(); ++i) {
    std::cout << absl::StrFormat("%10d  ", coverage[i]) << kCoveragePointNames[i]
              << (coverage[i] == 0 ? "  <- NEVER\n" : "\n");
  }
  return std::ranges::count(coverage, 0) == 0;
}

int Run(const Flags& flags) {
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS})
    static_cast<void>(std::signal(signal, PrintCrashMessage));
  const Time start = Clock::now();
  Coverage coverage{};
  std::uint64_t ran = 0;
  std::uint64_t failures = 0;
  std::uint64_t messages = 0;
  for (; ran < flags.count && failures < flags.max_failures; ++ran) {
    const std::uint64_t seed = flags.first + ran;
    absl::SNPrintF(crash_message.data(), crash_message.size(), "seed %d: crashed\n", seed);
    SimulationResult result = Simulate(seed, coverage, flags.trace ? &std::cout : nullptr);
    if (Coverage again{}; flags.twice && Simulate(seed, again, nullptr).digest != result.digest) {
      result.violation = "a second run of the seed had a different digest";
    }
    messages += result.messages;
    if (result.violation.empty()) continue;
    ++failures;
    std::cout << "seed " << seed << ": " << result.violation << '\n' << std::flush;
  }
  const bool covered = !flags.coverage || ReportCoverage(coverage);
  std::cout << absl::StrFormat("%d seeds, %d failed, %d messages, %.1f s\n", ran, failures,
                               messages,
                               std::chrono::duration<double>(Clock::now() - start).count());
  return failures == 0 && covered ? 0 : 1;
}

}  // namespace
}  // namespace tenure::sim

int main(int argc, char** argv) {
  tenure::EnableDchecks();
  tenure::sim::Flags flags;
  CLI::App app("Runs simulated clusters, one for each seed, and checks the invariants.");
  app.add_option("first", flags.first, "The first seed");
  app.add_option("count", flags.count, "How many seeds to run");
  app.add_option("--failures", flags.max_failures, "Stop after this many have failed");
  app.add_flag("--trace", flags.trace, "Print every message, death and fault");
  app.add_flag("--twice", flags.twice, "Run each seed twice, and fail if the runs differ");
  app.add_flag("--coverage", flags.coverage,
               "Count the rare events, and fail if one never occurred");
  app.add_option("--scale", flags.nodes, "Instead of seeds, count the messages of this many nodes")
      ->check(CLI::Range(256, 10'000));
  CLI11_PARSE(app, argc, argv);
  if (flags.nodes != 0) return tenure::sim::CheckScale(flags.nodes, std::cout) ? 0 : 1;
  return tenure::sim::Run(flags);
}
