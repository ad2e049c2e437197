#include "common/text/sizes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "common/text/escape.h"

namespace tenure {
namespace {

constexpr double kMaxSizeBytes = 0x1p62;

// `unit` is in lower case.
std::optional<double> GetUnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t index = std::string_view("kmgtp").find(unit.front());
  if (index == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(index + 1);
  unit.remove_prefix(1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024, power);
  if (unit == "b") return std::pow(1000, power);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::uint64_t> ParseSize(std::string_view text) {
  const auto make_error = [text](const char* reason) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' %s; write a size like 512MiB, 2G or 1000000", EscapeForTerminal(text), reason));
  };
  std::string lower = absl::AsciiStrToLower(std::string(text));
  absl::StripAsciiWhitespace(&lower);
  double number = 0;
  const auto [rest, error] = std::from_chars(lower.data(), lower.data() + lower.size(), number);
  if (error != std::errc() || !std::isfinite(number)) return make_error("is not a size");
  if (std::signbit(number)) return make_error("is negative");

  std::string unit = lower.substr(static_cast<std::size_t>(rest - lower.data()));
  absl::StripAsciiWhitespace(&unit);
  const std::optional<double> scale = GetUnitBytes(unit);
  if (unit.starts_with(',')) {
    return make_error("has a comma: the decimal separator is '.', and digits are not grouped");
  }
  if (!scale) return make_error("has an unknown unit");
  const double bytes = number * *scale;
  if (bytes > kMaxSizeBytes) return make_error("is too large");
  if (*scale == 1 && bytes != std::floor(bytes))
    return make_error("is not a whole number of bytes");
  return static_cast<std::uint64_t>(std::llround(bytes));
}

std::string FormatSize(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto number = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; number >= 1023.95; ++unit) number /= 1024;  // so that nothing rounds up to 1024
  return absl::StrFormat("%g %s", std::round(number * 10) / 10, kUnits.at(unit));
}

}  // namespace tenure
