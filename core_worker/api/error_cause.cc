// The library's side of an error's cause.

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <tenure/detail/error_backend.h>
#include <tenure/errors.h>

#include <algorithm>
#include <future>
#include <ios>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/type_descriptor.h"

namespace tenure {
namespace {

// Replaces a category that only the thrower's code can name.
class UnknownErrorCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "unknown"; }
  [[nodiscard]] std::string message(int value) const override {
    return absl::StrCat("error ", value);
  }
};

const std::error_category& FindErrorCategory(const std::string& name) {
  for (const std::error_category* category : {&std::generic_category(), &std::system_category(),
                                              &std::iostream_category(), &std::future_category()}) {
    if (name == category->name()) return *category;
  }
  static const auto* const kUnknownCategory = new UnknownErrorCategory;
  return *kUnknownCategory;
}

// Returns an empty cause if `error` has none.
const wire::ErrorCause& GetWireCause(const Error& error) {
  const detail::ErrorDetails* details = detail::GetErrorDetails(error);
  return details != nullptr ? details->error.cause() : wire::ErrorCause::default_instance();
}

std::span<const std::byte> AsBytes(const std::string& text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

std::string Error::type_name() const { return GetWireCause(*this).type_name(); }

std::string Error::message() const { return details_ ? GetWireCause(*this).message() : what(); }

namespace detail {

std::string_view GetErrorPayload(const Error& error) {
  const ErrorDetails* details = GetErrorDetails(error);
  return details != nullptr ? details->error.payload() : std::string_view();
}

bool HasCauseOfType(const Error& error, const char* mangled_name) {
  return std::ranges::count(GetWireCause(error).types(), mangled_name) != 0;
}

void ReadCause(const Error& error, const char* mangled_name, const TypeDescription& type,
               FunctionRef<void(const IncomingValue&)> read) {
  const auto& encodings = GetWireCause(error).encodings();
  const auto encoding =
      std::ranges::find(encodings, mangled_name, &wire::ErrorCause::Encoding::type);
  if (encoding == encodings.end()) return;
  const wire::TypeDescriptor expected = MakeTypeDescriptor(type);
  if (!encoding->failure().empty()) {
    throw UsageError(absl::StrCat(
        "GetCause<", expected.name(),
        "> has no value, because the exception could not be sent: ", encoding->failure()));
  }
  if (encoding->descriptor().hash() != expected.hash()) {
    throw TypeMismatchError(absl::StrCat(
        "GetCause<", expected.name(), "> has another definition than the program that threw it.\n",
        FormatTypeMismatch("Thrown", encoding->descriptor(), "Expected", expected)));
  }
  std::vector<SharedBytes> arrays;
  for (const std::string& array : encoding->arrays()) {
    arrays.push_back(CopyBytes(AsBytes(array), CallSite()));
  }
  read({AsBytes(encoding->payload()), {}, arrays});
}

StandardCause GetStandardCause(const Error& error) {
  const wire::ErrorCause& cause = GetWireCause(error);
  const std::error_code code(cause.error_code(), FindErrorCategory(cause.error_category()));
  // The constructors add this prefix and this suffix again.
  std::string what_argument(absl::StripPrefix(cause.message(), "filesystem error: "));
  what_argument.resize(std::min(what_argument.size(), what_argument.rfind(": " + code.message())));
  return {what_argument, code, {cause.paths().begin(), cause.paths().end()}};
}

}  // namespace detail
}  // namespace tenure
