#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tenure/tenure.h>

#include <cmath>
#include <filesystem>
#include <list>
#include <numeric>
#include <queue>
#include <random>
#include <stack>
#include <unordered_set>

#include "tests/api/samples.h"

namespace tenure::samples {
namespace {

using detail::Decode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <class T>
T RoundTrip(const T& value) {
  return Decode<T>(Encode(value).view());
}

template <class T>
bool RoundTripsEqual(const T& value) {
  return RoundTrip(value) == value;
}

TEST(Serialization, EveryKindRoundTrips) {
  StandaloneRefState entry(1);
  EXPECT_TRUE(RoundTripsEqual(MakeAllTypes(entry.NewRef())));
  EXPECT_TRUE(RoundTripsEqual(AllTypes{}));
  EXPECT_EQ(entry.handles(), 0);
}

TEST(Serialization, OtherStandardTypesRoundTrip) {
  EXPECT_TRUE(RoundTripsEqual(std::list<std::wstring>{L"a", L""}));
  EXPECT_TRUE(RoundTripsEqual(std::unordered_multiset<int>{1, 1, 2}));
  EXPECT_TRUE(
      RoundTripsEqual(std::multimap<int, char, std::greater<>>{{1, 'b'}, {2, 'c'}, {1, 'a'}}));
  EXPECT_TRUE(RoundTripsEqual(std::stack<int>({1, 2, 3})));
  EXPECT_TRUE(RoundTripsEqual(std::queue<int>({1, 2, 3})));
  EXPECT_EQ(RoundTrip(std::priority_queue<int>({}, {1, 9, 3})).top(), 9);
  EXPECT_TRUE(RoundTripsEqual(std::filesystem::path("/a b/\xff")));
  EXPECT_TRUE(RoundTripsEqual(std::chrono::system_clock::time_point(std::chrono::hours(5))));
  EXPECT_TRUE(
      RoundTripsEqual(std::tuple<std::tuple<>, std::array<int, 0>, std::tuple<int>>{{}, {}, {4}}));
  EXPECT_TRUE(RoundTripsEqual(std::optional<std::optional<bool>>(std::in_place, std::nullopt)));
  EXPECT_TRUE(RoundTripsEqual(std::variant<int, int>(std::in_place_index<1>, 7)));
  EXPECT_TRUE(RoundTripsEqual(std::string("a\0b", 3)));
  EXPECT_TRUE(RoundTripsEqual(__int128_t{1} << 100));
}

TEST(Serialization, ContiguousContainersRoundTripAtEveryBoundary) {
  for (const std::size_t size : {0, 1, 254, 255, 256, 4096, 4097, 4098, 25600, 25601, 1 << 20}) {
    std::vector<int> numbers(size);
    std::iota(numbers.begin(), numbers.end(), 1);
    EXPECT_TRUE(RoundTripsEqual(std::pair('x', numbers))) << size;
  }
}

struct Padded {
  char small;
  double large;
};
struct Dense {
  float x;
  std::array<float, 1'000'000> rest;
};
static_assert(detail::TriviallySerializable<Dense> && !detail::TriviallySerializable<Padded> &&
              !detail::TriviallySerializable<bool>);

TEST(Serialization, PaddingIsNotSerialized) { EXPECT_EQ(Encode(Padded{}).payload.size(), 9); }

TEST(Serialization, AggregatesNeedNoDefaultConstructorOrAssignment) {
  struct WithConstMembers {
    const int number;
    const std::string name;
  };
  struct Outer {
    int first;
    std::array<WithConstMembers, 2> both;
    std::vector<WithConstMembers> more;
  };
  const Outer outer = RoundTrip(Outer{1, {{{2, "b"}, {3, "c"}}}, {{4, "d"}}});
  EXPECT_EQ(outer.both[1].name, "c");
  EXPECT_EQ(outer.more.at(0).number, 4);
}

TEST(Serialization, MoveOnlyValuesRoundTrip) {
  struct Owner {
    std::vector<std::unique_ptr<int>> numbers;
    std::string names[2];
  };
  Owner owner{{}, {"a", "b"}};
  owner.numbers.push_back(nullptr);
  owner.numbers.push_back(std::make_unique<int>(5));
  const Owner copy = RoundTrip(owner);
  EXPECT_EQ(copy.numbers.at(0).get(), nullptr);
  EXPECT_EQ(*copy.numbers.at(1), 5);
  EXPECT_THAT(copy.names, ElementsAre("a", "b"));
}

// Any of these would otherwise arrive without the members that it adds.
struct DerivedFromHooked : Account {
  int rate;
};
struct DerivedFromVector : std::vector<int> {
  int cost;
};
struct WithReferenceMember {
  const std::string& text;
};
static_assert(detail::GetSerializationKind<DerivedFromHooked>() ==
              detail::SerializationKind::kUnsupported);
static_assert(detail::GetSerializationKind<DerivedFromVector>() ==
              detail::SerializationKind::kUnsupported);
static_assert(detail::GetSerializationKind<WithReferenceMember>() ==
              detail::SerializationKind::kUnsupported);

TEST(Serialization, RefsGoInTheTableInOrderAndNullsDoNot) {
  std::deque<StandaloneRefState> entries;
  std::vector<ObjectRef<int>> refs{{}};
  for (int i = 1; i <= 20; ++i) refs.push_back(entries.emplace_back(i).NewRef());
  const std::pair value(refs, entries[0].NewRef<ActorHandle<Account>>());

  const Encoded encoded = Encode(value);
  ASSERT_EQ(encoded.refs.size(), 21);
  EXPECT_EQ(encoded.refs[19], &entries[19].state);
  EXPECT_TRUE(RoundTripsEqual(value));
}

TEST(Serialization, ASmallArrayIsCopiedToAlignedMemory) {
  const std::vector<double> numbers{1, 2, 3};
  const Encoded encoded = Encode(std::pair('x', Array<double>(numbers)));
  EXPECT_TRUE(encoded.arrays.empty());
  const auto [letter, array] = Decode<std::pair<char, Array<double>>>(encoded.view());
  EXPECT_THAT(array, ElementsAre(1, 2, 3));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(array.data()) % 64, 0);
  EXPECT_TRUE(RoundTrip(Array<int>()).empty());
}

TEST(Serialization, ALargeArrayIsSharedAndItsSizeIsChecked) {
  const auto bytes = std::make_shared<std::array<std::byte, detail::kInlineLimit + 1>>();
  Array<char> array;
  detail::PrivateAccess::GetBytes(array) = {{bytes, bytes->data()}, bytes->size()};

  Encoded encoded = Encode(std::vector(3, array));
  EXPECT_LT(encoded.payload.size(), 64);
  EXPECT_EQ(Decode<std::vector<Array<char>>>(encoded.view()).at(2).data(), array.data());
  EXPECT_THROW(Decode<std::vector<Array<int>>>(encoded.view()), Error);
  --encoded.arrays[1].size;
  EXPECT_THROW(Decode<std::vector<Array<char>>>(encoded.view()), Error);
}

TEST(Serialization, EveryTruncationIsAnErrorAndKeepsNoRef) {
  StandaloneRefState entry(1);
  const Encoded original = Encode(MakeAllTypes(entry.NewRef()));
  for (std::size_t size = 0; size < original.payload.size(); ++size) {
    const std::vector payload(original.payload.data(), original.payload.data() + size);
    EXPECT_THROW(Decode<AllTypes>({payload, original.refs, {}}), Error) << size;
  }
  EXPECT_THROW(Decode<AllTypes>({original.payload, std::span(original.refs).first(1), {}}), Error);
  EXPECT_EQ(entry.handles(), 0);
}

TEST(Serialization, LeftoverBytesAreAnError) {
  EXPECT_THAT([] { Decode<int>(Encode(0.5).view()); },
              ThrowsMessage<Error>(HasSubstr("left over")));
}

TEST(Serialization, InvalidCountAllocatesNothing) {
  const Encoded huge = Encode(std::pair(detail::kLongCountMarker, std::uint64_t{1} << 61));
  EXPECT_THROW(Decode<std::vector<double>>(huge.view()), Error);
  EXPECT_THROW(Decode<std::vector<EmptyStruct>>(huge.view()), Error);
  EXPECT_THROW(Decode<std::string>(huge.view()), Error);
  EXPECT_THROW(Decode<Array<char>>(huge.view()), Error);
}

TEST(Serialization, CorruptBytesGiveAValueOrAnError) {
  StandaloneRefState entry(1);
  const Encoded original = Encode(MakeAllTypes(entry.NewRef()));
  std::mt19937 random(1);
  int rejected_count = 0;
  for (int round = 0; round < 2000; ++round) {
    Encoded damaged = original;
    damaged.payload[random() % damaged.payload.size()] = static_cast<std::byte>(random());
    try {
      Decode<AllTypes>(damaged.view());
    } catch (const Error&) {
      ++rejected_count;
    }
  }
  EXPECT_GT(rejected_count, 0);
  EXPECT_EQ(entry.handles(), 0);
}

TEST(Serialization, NestingIsLimitedInEncodingAndDecoding) {
  ListNode head{};
  for (int i = 1; i <= detail::kMaxDepth; ++i)
    head = {i, std::make_unique<ListNode>(std::move(head))};
  Encoded encoded = Encode(head);
  EXPECT_EQ(Decode<ListNode>(encoded.view()).next->value, detail::kMaxDepth - 1);

  const auto too_deep = ThrowsMessage<UsageError>(HasSubstr("more than 2000 deep"));
  head = {0, std::make_unique<ListNode>(std::move(head))};
  EXPECT_THAT([&] { Encode(head); }, too_deep);
  const Encoded one_more = Encode(std::pair(0, true));
  encoded.payload.insert(encoded.payload.begin(), one_more.payload.begin(), one_more.payload.end());
  EXPECT_THAT([&] { Decode<ListNode>(encoded.view()); }, too_deep);
}

struct GrowsWhenVisited {
  friend void TenureFields(auto& fields, GrowsWhenVisited& self) { fields(self.text += "more"); }
  std::string text;
};

TEST(Serialization, AValueThatChangesBetweenThePassesOverrunsNothing) {
  GrowsWhenVisited value;
  EXPECT_THAT([&] { Encode(value); }, ThrowsMessage<UsageError>(HasSubstr("changed")));
}

TEST(Timeouts, AnyDurationIsClampedAndRoundedUp) {
  using Seconds = std::chrono::duration<double>;
  EXPECT_EQ(Timeout(std::chrono::milliseconds(5)).length(), std::chrono::milliseconds(5));
  EXPECT_EQ(Timeout(Seconds(1e-12)).length().count(), 1);
  EXPECT_EQ(Timeout(std::chrono::hours::min()).length().count(), 0);
  EXPECT_EQ(Timeout(Seconds(NAN)).length().count(), 0);
  EXPECT_EQ(Timeout(std::chrono::hours::max()).length(), detail::kNoTimeout);
  EXPECT_EQ(Timeout(Seconds(INFINITY)).length(), detail::kNoTimeout);
}

TEST(Arrays, ABuilderStartsZeroedAndSealsInPlace) {
  ArrayBuilder<int> builder(3);
  builder[1] = 5;
  const int* builder_data = builder.data();
  const Array<int> array = std::move(builder).Seal();
  EXPECT_EQ(std::span<const int>(array).data(), builder_data);
  EXPECT_THAT(array, ElementsAre(0, 5, 0));
  EXPECT_THROW(static_cast<void>(array.at(3)), std::out_of_range);
  EXPECT_THROW(ArrayBuilder<int>(SIZE_MAX / 2), ObjectStoreFullError);
}

}  // namespace
}  // namespace tenure::samples
