// The layout text is compared between programs from different compilers, so these tests assert on
// the exact text.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tenure/tenure.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <stdexcept>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace {

using tenure::detail::HookRun;
using ::testing::HasSubstr;

template <class T>
std::string GetLayout(HookRun hook_run = HookRun::kComplete) {
  const tenure::detail::TypeLayout type = tenure::detail::GetTypeLayout<T>();
  return tenure::detail::DescribeLayout({&type, 1}, hook_run);
}

struct Point {
  float x;
  float y;
};

struct Polygon {
  const std::string name;
  int bounds[2];
  std::vector<Point> points;
  struct {
    bool is_closed;
  } flags;
};

TEST(Layout, AggregatesListTheTypesAndNamesOfTheirFields) {
  EXPECT_EQ(GetLayout<Polygon>(),
            "struct Polygon {std::string name; int [2] bounds; std::vector<Point> points; "
            "Polygon::{unnamed type} flags}; struct Point {float x; float y}; "
            "struct Polygon::{unnamed type} {bool is_closed}");
  EXPECT_EQ(GetLayout<std::vector<std::string>>(), "");
}

template <class... Types>
void ExpectEachContainsPoint() {
  for (const std::string& layout : {GetLayout<Types>()...}) {
    EXPECT_THAT(layout, HasSubstr("struct Point {float x; float y}"));
  }
}

TEST(Layout, TypesAreFoundInsideEveryWrapper) {
  ExpectEachContainsPoint<std::map<int, Point>, std::optional<Point>, std::variant<int, Point>,
                          std::tuple<int, Point>, std::unique_ptr<Point>, std::array<Point, 2>,
                          Point[2][3], std::queue<Point>, tenure::Array<Point>,
                          tenure::ObjectRef<std::vector<tenure::ObjectRef<Point>>>>();
}

struct Undefined;
struct TreeNode {
  std::vector<TreeNode> children;
  tenure::ObjectRef<TreeNode> parent;
  tenure::ObjectRef<Undefined> opaque;
  tenure::ObjectRef<void> done;
  tenure::ActorHandle<Point> actor;
};

TEST(Layout, RecursiveTypesAreDefinedOnceAndActorsByNameOnly) {
  EXPECT_EQ(GetLayout<TreeNode>(),
            "struct TreeNode {std::vector<TreeNode> children; tenure::ObjectRef<TreeNode> parent; "
            "tenure::ObjectRef<Undefined> opaque; tenure::ObjectRef<void> done; "
            "tenure::ActorHandle<Point> actor}");
}

// NOLINTNEXTLINE(performance-enum-size): tests an enum without a fixed underlying type
enum Unscoped { kFirst, kSecond, kFlag = 4096 };
enum class Signed : std::int64_t { kMinusOne = -1, kHighBit = std::int64_t{1} << 40 };
enum class Punctuation : char { kComma = ',', kLess = '<' };
template <class T>
struct Generic {
  enum class Mode : std::uint8_t { kOff, kOn };
};

TEST(Layout, EnumsListTheirEnumerators) {
  EXPECT_EQ(GetLayout<Unscoped>(),
            "enum Unscoped : unsigned int {kFirst = 0, kSecond = 1, kFlag = 4096}");
  EXPECT_EQ(GetLayout<Signed>(), "enum Signed : long {kMinusOne = -1, kHighBit = 1099511627776}");
  EXPECT_EQ(GetLayout<Punctuation>(), "enum Punctuation : char {kComma = 44, kLess = 60}");
  EXPECT_EQ(GetLayout<Generic<int>::Mode>(),
            "enum Generic<int>::Mode : unsigned char {kOff = 0, kOn = 1}");
}

class OpaqueElement {
  [[maybe_unused]] std::array<int, 3> values_;
};

TEST(Layout, ArrayElementsHaveTheirSize) {
  EXPECT_EQ(GetLayout<tenure::Array<OpaqueElement>>(), "sizeof(OpaqueElement) = 12");
}

struct [[gnu::packed]] PackedRecord {
  char tag;
  int value;
};

struct WithBitField {
  int low : 4;
  int high : 4;
};

TEST(Layout, PackedFieldsAndBitFieldsHaveTypesButNoNames) {
  EXPECT_EQ(GetLayout<PackedRecord>(), "struct PackedRecord {char; int}");
  EXPECT_EQ(GetLayout<tenure::Array<WithBitField>>(),
            "sizeof(WithBitField) = 4; struct WithBitField {int; int}");
}

class WithHook {
  friend void TenureFields(auto& fields, WithHook& self) {
    fields(self.second_, self.first_);
    if (self.first_ != 0) fields(self.point_);
  }

  int first_ = 0;
  int second_ = 0;
  Point point_{};
};

TEST(Layout, HooksListOffsetsAndConditionalFields) {
  EXPECT_EQ(GetLayout<WithHook>(),
            "TenureFields(WithHook) {(int at 4, int at 0)conditionally(Point)}; "
            "struct Point {float x; float y}");
}

int validation_count = 0;

struct WithValidation {
  friend void TenureFields(auto& fields, WithValidation& self) {
    fields(self.size);
    ++validation_count;
    if (self.size == 0) throw std::invalid_argument("size must be positive");
  }

  int size = 0;
};

TEST(Layout, CodeAfterAHooksFieldsMayThrowAndIsSkippedForSignatures) {
  const std::string expected = "TenureFields(WithValidation) {(int at 0)}";
  validation_count = 0;
  EXPECT_EQ(GetLayout<WithValidation>(HookRun::kUntilAllCallsSeen), expected);
  EXPECT_EQ(validation_count, 0);
  EXPECT_EQ(GetLayout<WithValidation>(HookRun::kComplete), expected);
}

}  // namespace
