#pragma once

// LOG, CHECK and DCHECK with glog's syntax. libtenure.so cannot use glog itself: glog loads gflags,
// and a second copy of gflags in the host program makes it exit before main.
//
//   LOG(DEBUG) << "Retrying task " << id;   // or INFO, WARNING, ERROR, FATAL
//   LOG_IF(WARNING, is_late) << ...;
//   PLOG(WARNING) << "accept failed";       // appends strerror(errno)
//   CHECK(condition) << ...;                // also PCHECK and CHECK_{EQ,NE,LT,LE,GT,GE}
//   DCHECK(condition) << ...;               // also DCHECK_{EQ,NE,LT,LE,GT,GE}
//
// A disabled LOG or DCHECK costs one branch and does not evaluate its arguments. A failed check
// aborts, so use checks for Tenure's own invariants, never for what a user, a peer or a disk did.
// Never include this from include/tenure/.

#include <cerrno>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <type_traits>
#include <utility>

#include "common/util/log_sink.h"

namespace tenure::logging_internal {

// Collects one statement's text, and passes it to the sink when destroyed. Preserves errno.
class LogMessage {
 public:
  [[gnu::cold]] LogMessage(LogSeverity severity, const char* file, int line);
  LogMessage(const LogMessage&) = delete;
  LogMessage& operator=(const LogMessage&) = delete;
  [[gnu::cold]] ~LogMessage();

  // Ends the message with the description of errno.
  LogMessage& AppendErrno();
  std::ostream& stream();

 protected:
  void Flush();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

class FatalLogMessage : public LogMessage {
 public:
  [[gnu::cold]] FatalLogMessage(const char* file, int line);
  [[noreturn]] ~FatalLogMessage();
};

// Converts a stream expression to void. `&` binds less tightly than `<<`, and more than `?:`.
struct Voidifier {
  void operator&(std::ostream& /*stream*/) const {}
};

template <class T>
void PrintOperand(std::ostream& out, const T& operand) {
  if constexpr (std::is_enum_v<T>) {
    out << +static_cast<std::underlying_type_t<T>>(operand);
  } else if constexpr (std::is_integral_v<T>) {
    out << +operand;
  } else if constexpr (requires { out << operand; }) {
    out << operand;
  } else if constexpr (requires { out << operand.value; }) {
    out << operand.value;
  } else {
    out << "(not printable)";
  }
}

// The operands of a failed comparison, as "(1 vs. 2) ". Converts to false if it succeeded.
class FailedComparison {
 public:
  FailedComparison() = default;
  [[gnu::cold]] explicit FailedComparison(const std::function<void(std::ostream&)>& print);

  explicit operator bool() const { return text_ != nullptr; }
  [[nodiscard]] const std::string& text() const { return *text_; }

 private:
  const std::string* text_ = nullptr;  // never freed, because the process aborts
};

template <class T>
concept StandardInteger =
    std::is_integral_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>;

// Integers of different signedness are compared by value.
template <class Comparison, class Left, class Right>
FailedComparison Compare(const Left& left, const Right& right) {
  bool is_satisfied = false;
  if constexpr (StandardInteger<Left> && StandardInteger<Right>) {
    is_satisfied =
        Comparison()(int{std::cmp_greater(left, right)}, int{std::cmp_less(left, right)});
  } else {
    is_satisfied = Comparison()(left, right);
  }
  if (is_satisfied) [[likely]] {
    return {};
  }
  return FailedComparison([&](std::ostream& out) {
    PrintOperand(out, left);
    out << " vs. ";
    PrintOperand(out, right);
  });
}

}  // namespace tenure::logging_internal

// The headers of recent gRPC releases define Abseil's macros of the same names.
#undef LOG
#undef LOG_IF
#undef PLOG
#undef CHECK
#undef PCHECK
#undef CHECK_EQ
#undef CHECK_NE
#undef CHECK_LT
#undef CHECK_LE
#undef CHECK_GT
#undef CHECK_GE
#undef DCHECK
#undef DCHECK_EQ
#undef DCHECK_NE
#undef DCHECK_LT
#undef DCHECK_LE
#undef DCHECK_GT
#undef DCHECK_GE

// NOLINTBEGIN(bugprone-macro-parentheses): the expansions end in a stream that the caller extends

#define TENURE_STREAM_IF(condition, message) \
  __builtin_expect(!(condition), true)       \
      ? static_cast<void>(0)                 \
      : ::tenure::logging_internal::Voidifier() & message.stream()

#define TENURE_FATAL_MESSAGE ::tenure::logging_internal::FatalLogMessage(__FILE__, __LINE__)
#define TENURE_LOG_AT(severity, condition, suffix)                                         \
  TENURE_STREAM_IF((condition) && ::tenure::IsLogEnabled(::tenure::LogSeverity::severity), \
                   ::tenure::logging_internal::LogMessage(::tenure::LogSeverity::severity, \
                                                          __FILE__, __LINE__) suffix)
#define TENURE_LOG_DEBUG(condition, suffix) TENURE_LOG_AT(kDebug, condition, suffix)
#define TENURE_LOG_INFO(condition, suffix) TENURE_LOG_AT(kInfo, condition, suffix)
#define TENURE_LOG_WARNING(condition, suffix) TENURE_LOG_AT(kWarning, condition, suffix)
#define TENURE_LOG_ERROR(condition, suffix) TENURE_LOG_AT(kError, condition, suffix)
#define TENURE_LOG_FATAL(condition, suffix) TENURE_STREAM_IF(condition, TENURE_FATAL_MESSAGE suffix)

#define LOG(severity) TENURE_LOG_##severity(true, )
#define LOG_IF(severity, condition) TENURE_LOG_##severity(condition, )
#define PLOG(severity) TENURE_LOG_##severity(true, .AppendErrno())

#define CHECK(condition) LOG_IF(FATAL, !(condition)) << "Check failed: " #condition " "
#define PCHECK(condition) \
  TENURE_LOG_FATAL(!(condition), .AppendErrno()) << "Check failed: " #condition " "
#define DCHECK(condition) \
  LOG_IF(FATAL, ::tenure::AreDchecksEnabled() && !(condition)) << "Check failed: " #condition " "

#define TENURE_CHECK_OP(is_enabled, comparison, symbol, left, right)                            \
  while (const auto tenure_failed_comparison =                                                  \
             (is_enabled) ? ::tenure::logging_internal::Compare<std::comparison<>>(left, right) \
                          : ::tenure::logging_internal::FailedComparison())                     \
  TENURE_FATAL_MESSAGE.stream() << "Check failed: " #left " " symbol " " #right " "             \
                                << tenure_failed_comparison.text()
#define TENURE_DCHECK_OP(...) \
  TENURE_CHECK_OP(__builtin_expect(::tenure::AreDchecksEnabled(), false), __VA_ARGS__)

// NOLINTEND(bugprone-macro-parentheses)

#define CHECK_EQ(left, right) TENURE_CHECK_OP(true, equal_to, "==", left, right)
#define CHECK_NE(left, right) TENURE_CHECK_OP(true, not_equal_to, "!=", left, right)
#define CHECK_LT(left, right) TENURE_CHECK_OP(true, less, "<", left, right)
#define CHECK_LE(left, right) TENURE_CHECK_OP(true, less_equal, "<=", left, right)
#define CHECK_GT(left, right) TENURE_CHECK_OP(true, greater, ">", left, right)
#define CHECK_GE(left, right) TENURE_CHECK_OP(true, greater_equal, ">=", left, right)

#define DCHECK_EQ(left, right) TENURE_DCHECK_OP(equal_to, "==", left, right)
#define DCHECK_NE(left, right) TENURE_DCHECK_OP(not_equal_to, "!=", left, right)
#define DCHECK_LT(left, right) TENURE_DCHECK_OP(less, "<", left, right)
#define DCHECK_LE(left, right) TENURE_DCHECK_OP(less_equal, "<=", left, right)
#define DCHECK_GT(left, right) TENURE_DCHECK_OP(greater, ">", left, right)
#define DCHECK_GE(left, right) TENURE_DCHECK_OP(greater_equal, ">=", left, right)
