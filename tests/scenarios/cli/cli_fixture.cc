#include "tests/scenarios/cli/cli_fixture.h"

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

namespace tenure::scenarios {
namespace {

std::string ToText(const nlohmann::json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Record ToRecord(const nlohmann::json& object) {
  Record record;
  for (const auto& [key, value] : object.items()) record[key] = ToText(value);
  const nlohmann::json flat = object.flatten();
  for (const auto& [path, value] : flat.items()) {
    if (path.rfind('/') != 0) record[path] = ToText(value);
  }
  return record;
}

}  // namespace

Records ParseLines(const std::string& text) {
  Records records;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    records.push_back(ToRecord(nlohmann::json::parse(line)));
  }
  return records;
}

std::string RunCli(const Command& arguments) {
  return GetCommandOutput(ConcatCommands({GetProgramPath("tenure")}, arguments));
}

Records RunJsonReport(const Command& arguments) {
  return ParseLines(RunCli(ConcatCommands(arguments, {"--format", "json"})));
}

Records ListObjectRows(ObjectId object) {
  return RunJsonReport({"memory", "--filter", "id=" + object.Hex()});
}

Records ListWaits() {
  Records waits;
  for (const Record& node : RunJsonReport({"status"})) {
    if (!node.contains("waiting")) continue;
    for (const auto& wait : nlohmann::json::parse(node.at("waiting"))) {
      waits.push_back(ToRecord(wait));
    }
  }
  return waits;
}

std::uint64_t SumField(const Records& records, const std::string& key) {
  std::uint64_t sum = 0;
  for (const Record& record : records) {
    if (record.contains(key)) sum += std::stoull(record.at(key));
  }
  return sum;
}

std::string BackgroundCommand::ReadStdout() const {
  const std::string text = child_.ReadStdout();
  return text.substr(0, text.rfind('\n') + 1);
}

void BackgroundCommand::Stop() const {
  SignalProcess(child_.pid(), SIGTERM);
  child_.Wait();
}

}  // namespace tenure::scenarios
