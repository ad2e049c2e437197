#include "support.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace example {
namespace {

constexpr std::size_t kMaxSizeBytes = std::size_t{1} << 40;

void AddFlag(CLI::App& app, const Flag& flag) {
  if (const auto* count = std::get_if<Count>(&flag.target)) {
    app.add_option(flag.name, *count->value, flag.help)
        ->check(CLI::Range(count->min, count->max).description(""))
        ->capture_default_str();
  } else if (const auto* size = std::get_if<Size>(&flag.target)) {
    app.add_option(flag.name, *size->bytes, flag.help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->check(CLI::Range(size->min, kMaxSizeBytes).description(""))
        ->type_name("SIZE")
        ->capture_default_str();
  } else {
    app.add_flag(flag.name, *std::get<bool*>(flag.target), flag.help);
  }
}

}  // namespace

int Main(int argc, char** argv, const std::string& description, const std::vector<Flag>& flags,
         void (*run)(int, char**)) try {
  CLI::App app(description);
  for (const Flag& flag : flags) AddFlag(app, flag);
  CLI11_PARSE(app, argc, argv);
  run(argc, argv);
  return 0;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}

}  // namespace example
