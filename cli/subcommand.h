#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/util/status_macros.h"

namespace tenure::cli {

// Declares a subcommand's flags. This interface confines CLI11, which is slow to compile, to
// main.cc. A `name` without dashes is a required positional argument. The initial content of
// `value` is the default.
class Flags {
 public:
  // `value_name` is the placeholder that --help shows, such as "HOST:PORT".
  virtual void AddText(const std::string& name, const std::string& value_name, std::string& value,
                       const std::string& help) = 0;
  virtual void AddRepeated(const std::string& name, const std::string& value_name,
                           std::vector<std::string>& values, const std::string& help) = 0;
  virtual void AddChoice(const std::string& name, const std::vector<std::string>& choices,
                         std::string& value, const std::string& help) = 0;
  virtual void AddSwitch(const std::string& name, bool& value, const std::string& help) = 0;

 protected:
  ~Flags() = default;
};

// A subcommand of `tenure`. main.cc lists the implementations.
class Subcommand {
 public:
  virtual ~Subcommand() = default;

  virtual void DeclareFlags(Flags& flags) = 0;
  // An error is printed on standard error as "tenure NAME: MESSAGE", with exit status 1.
  virtual absl::Status Run() = 0;
};

std::unique_ptr<Subcommand> MakeStartCommand();
std::unique_ptr<Subcommand> MakeStopCommand();
std::unique_ptr<Subcommand> MakeStatusCommand();
std::unique_ptr<Subcommand> MakeDrainCommand();
std::unique_ptr<Subcommand> MakeMemoryCommand();
std::unique_ptr<Subcommand> MakeWhyCommand();
std::unique_ptr<Subcommand> MakeKeptCommand();
std::unique_ptr<Subcommand> MakeEventsCommand();
std::unique_ptr<Subcommand> MakeMetricsCommand();
std::unique_ptr<Subcommand> MakeDashboardCommand();

}  // namespace tenure::cli
