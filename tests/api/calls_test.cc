// The kinds of function, argument and actor that the templates accept, run on real workers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tenure/tenure.h>

#include <algorithm>
#include <future>
#include <memory>
#include <numeric>
#include <set>
#include <unordered_set>

#include "tests/api/same_name_functions.h"

constexpr int kStaticFunctionResult = 5;
// NOLINTNEXTLINE(*-anonymous-namespace): tests `static`
static int SameNameStaticFunction() { return kStaticFunctionResult; }

namespace {

using tenure::Actor;
using tenure::Array;
using tenure::ObjectRef;
using tenure::Put;
using tenure::Task;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::chrono::seconds kTestTimeout(60);

template <class Refs>
auto Await(const Refs& refs) {
  return tenure::Get(refs, kTestTimeout);
}

template <class T>
T Echo(T value) {
  return value;
}
std::string Join(const std::string& a, std::string&& b, std::size_t times) noexcept {
  std::string joined = a;
  while (times-- > 0) joined += b;
  return joined;
}
std::vector<int> ConcatenateArguments(int first, std::vector<int> middle, const ObjectRef<int>& ref,
                                      int last) {
  middle.insert(middle.begin(), first);
  middle.insert(middle.end(), {tenure::Get(ref), last});
  return middle;
}
void DoNothing() {}
int ThrowError() { throw std::runtime_error("test error"); }

// same_name_functions.cc defines these three names too.
int SameNameFunction() { return 1; }
constexpr auto kSameNameLambda = [] { return 2; };
std::vector<ObjectRef<int>> SubmitSameNameFunctions() {
  return {Task<SameNameFunction>().Remote(), Task<kSameNameLambda>().Remote(),
          Task<[] { return 3; }>().Remote(), Task<[] { return 4; }>().Remote()};
}

const auto kMadeBeforeMain = Task<Echo<short>>();

class Calls : public ::testing::Test {
  static inline std::array<char*, 2> arguments_{const_cast<char*>("calls_test"), nullptr};
  tenure::Runtime runtime_ =
      tenure::Init(1, arguments_.data(), {.num_cpus = 2, .object_store_bytes = 64 << 20});
};

TEST_F(Calls, PutTakesLiteralsSpansAndArrays) {
  EXPECT_EQ(Await(Put("text")), std::string("text"));
  std::array numbers{1, 2, 3};
  EXPECT_THAT(Await(Put(std::span(numbers))), ElementsAre(1, 2, 3));
  EXPECT_THAT(Await(Put(std::span<const int>())), ElementsAre());
  EXPECT_THAT(Await(Put<std::vector<int>>({4, 5})), ElementsAre(4, 5));
  EXPECT_THAT(tenure::Get({Put(1), Put(2)}, std::chrono::hours::max()), ElementsAre(1, 2));

  for (const std::size_t size : {102'400, 102'401}) {
    const std::vector<char> text(size, 'x');
    const Array<char> array = Await(Put(Await(Put(std::span(text)))));
    EXPECT_TRUE(std::ranges::equal(array, text));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(array.data()) % 64, 0);
  }
}

TEST_F(Calls, ArgumentsConvertToTheirParameters) {
  EXPECT_EQ(Await(Task<Join>().Remote("a", Put("b"), 2)), "abb");
  EXPECT_THAT(Await(Task<Echo<std::vector<int>>>().Remote({1, 2})), ElementsAre(1, 2));
  EXPECT_EQ(*Await(Task<Echo<std::unique_ptr<int>>>().Remote(std::make_unique<int>(3))), 3);
  EXPECT_EQ(Await(Task<&Echo<std::optional<double>>>().Remote(4)), 4.0);
  EXPECT_EQ(Await(kMadeBeforeMain.Remote(5)), 5);
  Await(std::vector{Task<DoNothing>().Remote(), Task<DoNothing>().Remote()});
}

TEST_F(Calls, DependenciesAndBorrowedRefsKeepTheirArgumentOrder) {
  auto mix = Task<ConcatenateArguments>().Cpus(0.5).MaxRetries(0);
  EXPECT_THAT(Await(mix.Remote(Put(1), std::vector{Put(2), Put(3)}, Put(4), Put(5))),
              ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(Await(mix.Remote(1, Put(std::vector{2}), Put(Put(3)), 4)), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Await(mix.Remote(1, std::vector<ObjectRef<int>>(), Put(2), 3)), ElementsAre(1, 2, 3));
  EXPECT_THROW(mix.Remote(ObjectRef<int>(), std::vector<int>(), Put(1), 2), tenure::UsageError);
}

TEST_F(Calls, ReturnsSplitsAVectorOfTheRightSize) {
  const auto echo = Task<Echo<std::vector<bool>>>();
  EXPECT_THAT(Await(echo.Returns(2).Cpus(1).Remote({true, false})), ElementsAre(true, false));
  EXPECT_THAT(Await(echo.Returns(1).Remote({true})), ElementsAre(true));
  for (const auto& ref : echo.Returns(2).Remote({true})) {
    EXPECT_THAT([&] { Await(ref); }, ThrowsMessage<tenure::TaskError>(HasSubstr("Returns(2)")));
  }
  EXPECT_THROW(static_cast<void>(echo.Returns(0)), tenure::UsageError);
  EXPECT_THROW(echo.Returns(SIZE_MAX).Remote({}), tenure::UsageError);
}

TEST_F(Calls, FunctionsWithTheSameNameStayDistinct) {
  EXPECT_THAT(Await(SubmitSameNameFunctions()), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Await(SubmitOtherSameNameFunctions()), ElementsAre(11, 12, 13, 14, 15));
  EXPECT_EQ(Await(Task<[](int n) mutable { return ++n; }>().Remote(1)), 2);
  EXPECT_EQ(Await(Task<[](int n) mutable { return --n; }>().Remote(1)), 0);
  EXPECT_EQ(Await(Task<SameNameStaticFunction>().Remote()), kStaticFunctionResult);
}

struct Named {
  [[nodiscard]] const std::string& Name() const& noexcept { return name; }
  std::string name = "named";
};
struct Shape {
  virtual ~Shape() = default;
  virtual int Sides() { return 0; }
};
class Square : public Shape, public Named {
 public:
  Square(int value, ObjectRef<int> ref, const std::vector<int>& values, const std::string& text)
      : sum_(std::accumulate(values.begin(), values.end(), value)), ref_(std::move(ref)) {
    name = text;
  }
  int Sides() override { return 4; }
  int Sum() && { return sum_ + tenure::Get(ref_); }

 private:
  int sum_;
  ObjectRef<int> ref_;
};

TEST_F(Calls, MethodsMayBeInheritedVirtualOrQualified) {
  const auto square = Actor<Square>().Remote(Put(1), Put(2), std::vector{Put(3), Put(4)}, "box");
  EXPECT_EQ(Await(square.Task<&Square::Sum>().Remote()), 10);
  EXPECT_EQ(Await(square.Task<&Square::Name>().Remote()), "box");
  EXPECT_EQ(Await(square.Task<&Shape::Sides>().Remote()), 4);
}

struct ValueOrRefConstructor {
  explicit ValueOrRefConstructor(int /*value*/) {}
  explicit ValueOrRefConstructor(const ObjectRef<int>& /*ref*/) : got_ref(true) {}
  [[nodiscard]] bool GotRef() const { return got_ref; }
  bool got_ref = false;
};

TEST_F(Calls, ConstructorPrefersRefsAndBuilderRetainsItsActor) {
  const auto got_ref =
      Actor<ValueOrRefConstructor>().Remote(Put(1)).Task<&ValueOrRefConstructor::GotRef>();
  EXPECT_TRUE(Await(got_ref.Remote()));
  EXPECT_TRUE(Await(got_ref.Remote()));
}

TEST_F(Calls, RefsAndHandlesAreKeys) {
  const auto a = Put(1);
  const auto b = Put(1);
  EXPECT_EQ((std::set<ObjectRef<int>>{a, b, a, {}}).size(), 3);
  auto actor = Actor<Named>().Remote();
  EXPECT_EQ((std::unordered_set{actor, actor}).size(), 1);
  EXPECT_EQ(tenure::Counts(actor).local, 1);
  const auto freed = std::make_shared<std::promise<void>>();
  tenure::OnFreed(actor, [freed] { freed->set_value(); });
  actor.Reset();
  EXPECT_FALSE(actor);
  EXPECT_EQ(freed->get_future().wait_for(kTestTimeout), std::future_status::ready);
}

TEST_F(Calls, WaitPreservesTheOrderOfReadyAndPending) {
  const std::vector refs{Put(1), Put(2), Put(3)};
  const auto [ready, pending] = tenure::Wait(refs, 2, kTestTimeout);
  EXPECT_TRUE(ready == std::vector({refs[0], refs[1]}));
  EXPECT_TRUE(pending == std::vector({refs[2]}));
}

struct EagerCoroutine {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name
    EagerCoroutine get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

EagerCoroutine AwaitThree(std::promise<std::string> result) {
  const std::string text = co_await Task<Join>().Remote("a", "b", 1);
  co_await Task<DoNothing>().Remote();
  try {
    co_await Task<ThrowError>().Remote();
  } catch (const tenure::TaskError& error) {
    result.set_value(text + error.what());
  }
}

TEST_F(Calls, CoroutinesAndCallbacksSeeValuesAndErrors) {
  std::promise<std::string> promise;
  auto result = promise.get_future();
  AwaitThree(std::move(promise));
  ASSERT_EQ(result.wait_for(kTestTimeout), std::future_status::ready);
  EXPECT_THAT(result.get(), ::testing::AllOf(::testing::StartsWith("ab"), HasSubstr("test error")));

  std::promise<int> move_only;
  auto number = move_only.get_future();
  tenure::OnReady(Task<Echo<int>>().Remote(7),
                  [to = std::move(move_only)](const ObjectRef<int>& ref) mutable {
                    to.set_value(tenure::Get(ref));
                  });
  ASSERT_EQ(number.wait_for(kTestTimeout), std::future_status::ready);
  EXPECT_EQ(number.get(), 7);
}

}  // namespace

int main(int argc, char** argv) {
  if (tenure::IsWorker()) tenure::RunWorker();
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
