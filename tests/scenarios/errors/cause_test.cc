// An exception's type, message and value reach the caller.

#include <tenure/detail/error_backend.h>

#include <filesystem>
#include <future>
#include <regex>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

using ErrorCause = OneNode;

class QuotaError : public std::runtime_error {
 public:
  QuotaError() : std::runtime_error("") {}
  QuotaError(int limit, Data sample)
      : std::runtime_error("over " + std::to_string(limit)),
        limit_(limit),
        sample_(std::move(sample)) {}

  [[nodiscard]] int limit() const { return limit_; }
  [[nodiscard]] const Data& sample() const { return sample_; }

  friend void TenureFields(auto& fields, QuotaError& self) { fields(self.limit_, self.sample_); }

 private:
  int limit_ = 0;
  Data sample_;
};

struct Tagged {
  int tag = 0;
};

// No program names it, so only its bases are registered.
struct TaggedQuotaError : Tagged, QuotaError {
  TaggedQuotaError() : Tagged{9}, QuotaError(3, {}) {}
};

struct PrefixedError : std::invalid_argument {
  explicit PrefixedError(const std::string& text) : std::invalid_argument("prefix: " + text) {}
};

struct ErrorWithRef {
  ObjectRef<int> ref;
};

template <class Expected = TaskError, class T>
Expected CatchError(const ObjectRef<T>& ref) {
  try {
    Await(ref);
  } catch (const Expected& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

template <auto Function>
TaskError RunFailingTask() {
  return CatchError(Task<Function>().Remote());
}

int ThrowQuotaError() { throw QuotaError(7, MakeData(5, kLarge)); }

TEST_F(ErrorCause, StandardExceptionMatchesItsTypeAndItsBases) {
  const TaskError error = RunFailingTask<[] { throw std::out_of_range("index 4"); }>();
  EXPECT_EQ(error.type_name(), "std::out_of_range");
  EXPECT_EQ(error.message(), "index 4");
  EXPECT_THAT(error.what(), AllOf(HasSubstr("index 4"), HasSubstr("cause_test.cc")));
  EXPECT_STREQ(error.GetCause<std::out_of_range>().value().what(), "index 4");
  EXPECT_STREQ(error.GetCause<std::logic_error>().value().what(), "index 4");
  EXPECT_TRUE(error.GetCause<std::exception>());
  EXPECT_FALSE(error.GetCause<std::runtime_error>());
  EXPECT_FALSE(error.GetCause<QuotaError>());
  EXPECT_TRUE(RunFailingTask<[] { throw std::bad_alloc(); }>().GetCause<std::bad_alloc>());
}

TEST_F(ErrorCause, StandardExceptionKeepsItsCodeAndPaths) {
  const TaskError error =
      RunFailingTask<[] { return std::filesystem::file_size("/nonexistent/file"); }>();
  const auto cause = error.GetCause<std::filesystem::filesystem_error>().value();
  EXPECT_EQ(cause.code(), std::errc::no_such_file_or_directory);
  EXPECT_EQ(cause.path1(), "/nonexistent/file");
  EXPECT_EQ(cause.what(), error.message());
  EXPECT_EQ(error.GetCause<std::system_error>().value().code(), cause.code());

  constexpr auto kBreakPromise = [] { throw std::future_error(std::future_errc::broken_promise); };
  EXPECT_EQ(RunFailingTask<kBreakPromise>().GetCause<std::future_error>().value().code(),
            std::future_errc::broken_promise);
  constexpr auto kFailRegex = [] { throw std::regex_error(std::regex_constants::error_brack); };
  EXPECT_EQ(RunFailingTask<kFailRegex>().GetCause<std::regex_error>().value().code(),
            std::regex_constants::error_brack);
}

TEST_F(ErrorCause, UserTypesArriveWhole) {
  const auto quota = RunFailingTask<ThrowQuotaError>().GetCause<QuotaError>().value();
  EXPECT_EQ(quota.limit(), 7);
  EXPECT_EQ(GetSeed(quota.sample()), 5);
  EXPECT_STREQ(quota.what(), "over 7");

  const TaskError derived = RunFailingTask<[] { throw TaggedQuotaError(); }>();
  EXPECT_THAT(derived.type_name(), HasSubstr("TaggedQuotaError"));
  EXPECT_EQ(derived.GetCause<QuotaError>().value().limit(), 3);
  EXPECT_EQ(derived.GetCause<Tagged>().value().tag, 9);

  const TaskError prefixed = RunFailingTask<[] { throw PrefixedError("a"); }>();
  EXPECT_STREQ(prefixed.GetCause<PrefixedError>().value().what(), "prefix: a");
  EXPECT_EQ(RunFailingTask<[] { throw 42; }>().GetCause<int>(), 42);
  EXPECT_EQ(RunFailingTask<[] { throw "literal"; }>().message(), "literal");
}

TEST_F(ErrorCause, CauseWithARefSaysWhyItWasNotSent) {
  const TaskError error = RunFailingTask<[] { throw ErrorWithRef{Put(1)}; }>();
  EXPECT_THAT(error.type_name(), HasSubstr("ErrorWithRef"));
  EXPECT_THAT(GetThrownMessage<UsageError>([&] { return error.GetCause<ErrorWithRef>(); }),
              HasSubstr("holds an ObjectRef"));
}

int GetBorrowedRef(const ObjectRef<int>& ref) { return Get(Task<Echo>().Remote(ref)); }

TEST_F(ErrorCause, SurvivesDependenciesBorrowersAndNestedGets) {
  const auto failed = Task<Echo>().Remote(Task<ThrowQuotaError>().Remote());
  const TaskError error = CatchError(Task<Echo>().Remote(Task<GetBorrowedRef>().Remote(failed)));
  EXPECT_THAT(error.type_name(), HasSubstr("QuotaError"));
  EXPECT_EQ(error.message(), "over 7");
  EXPECT_EQ(error.GetCause<QuotaError>().value().limit(), 7);
  EXPECT_THAT(error.what(), AllOf(HasSubstr("GetBorrowedRef"), HasSubstr("ThrowQuotaError")));
}

struct FailingConstructor {
  FailingConstructor() { throw QuotaError(2, {}); }
  void Run() {}
};

TEST_F(ErrorCause, ConstructorsExceptionIsTheCauseOfTheActorsDeath) {
  const auto actor = Actor<FailingConstructor>().Remote();
  const auto error = CatchError<ActorDiedError>(actor.Task<&FailingConstructor::Run>().Remote());
  EXPECT_EQ(error.GetCause<QuotaError>().value().limit(), 2);
}

int ThrowCallFailure(const FileBarrier& runs) {
  runs.Record(0);
  throw detail::CallFailure{.type_name = "ValueError",
                            .message = "bad value",
                            .description = "Traceback",
                            .payload = MakeText(3, 5 * kMiB),
                            .should_retry = true};
}

TEST_F(ErrorCause, BindingsPayloadArrivesAfterItsRetries) {
  const auto runs = FileBarrier::Create();
  const auto failed = Task<ThrowCallFailure>().MaxRetries(2).Remote(runs);
  const TaskError error = CatchError(Task<GetBorrowedRef>().Remote(failed));
  EXPECT_EQ(error.type_name(), "ValueError");
  EXPECT_EQ(error.message(), "bad value");
  EXPECT_THAT(error.what(), HasSubstr("Traceback"));
  EXPECT_EQ(GetTextSeed(std::string(detail::GetErrorPayload(error))), 3);
  EXPECT_THAT(runs.ReadRecords(), SizeIs(3));
}

}  // namespace
}  // namespace tenure::scenarios
