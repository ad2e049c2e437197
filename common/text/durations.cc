#include "common/text/durations.h"

#include <absl/strings/ascii.h>
#include <absl/time/time.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <string_view>

namespace tenure {
namespace {

// `unit` is in lower case.
std::optional<absl::Duration> GetUnitDuration(std::string_view unit) {
  const auto is_one_of = [unit](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, unit) != names.end();
  };
  if (unit == "ns") return absl::Nanoseconds(1);
  if (unit == "us") return absl::Microseconds(1);
  if (is_one_of({"ms", "msec", "millisecond", "milliseconds"})) return absl::Milliseconds(1);
  if (is_one_of({"s", "sec", "secs", "second", "seconds"})) return absl::Seconds(1);
  if (is_one_of({"m", "min", "mins", "minute", "minutes"})) return absl::Minutes(1);
  if (is_one_of({"h", "hr", "hrs", "hour", "hours"})) return absl::Hours(1);
  if (is_one_of({"d", "day", "days"})) return absl::Hours(24);
  return std::nullopt;
}

// Removes and returns the longest prefix of `text` whose characters satisfy `predicate`.
std::string_view ConsumeWhile(std::string_view& text, bool (*predicate)(unsigned char)) {
  const std::string_view prefix(text.begin(), std::ranges::find_if_not(text, predicate));
  text.remove_prefix(prefix.size());
  return prefix;
}

}  // namespace

std::optional<Duration> ParseDuration(const std::string& text, Duration min_duration,
                                      Duration max_duration) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view rest = lower;
  absl::Duration duration;
  for (bool is_first = true; is_first || !rest.empty(); is_first = false) {
    double number = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
    if (error != std::errc() || !(number >= 0)) return std::nullopt;
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    ConsumeWhile(rest, absl::ascii_isspace);
    const bool is_bare_number = is_first && rest.empty();
    const auto unit =
        GetUnitDuration(is_bare_number ? "s" : ConsumeWhile(rest, absl::ascii_isalpha));
    if (!unit) return std::nullopt;
    duration += *unit * number;
    ConsumeWhile(rest, absl::ascii_isspace);
  }
  if (duration < absl::FromChrono(min_duration) || duration > absl::FromChrono(max_duration)) {
    return std::nullopt;
  }
  return absl::ToChronoNanoseconds(duration);
}

}  // namespace tenure
