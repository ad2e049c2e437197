#pragma once

// Types and helpers that the decoder's tests and its fuzzer share.

#include <tenure/tenure.h>

#include <array>
#include <bitset>
#include <chrono>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <forward_list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace tenure::samples {

// A serialized value. Its refs stay alive only while the original does.
struct Encoded {
  [[nodiscard]] detail::IncomingValue view() const { return {payload, refs, arrays}; }

  std::vector<std::byte> payload;
  std::vector<detail::RefState*> refs;
  std::vector<detail::SharedBytes> arrays;
};

template <class T>
Encoded Encode(const T& value) {
  return detail::Encode(value, [](const detail::OutgoingValue& out) {
    Encoded encoded{std::vector<std::byte>(out.size),
                    {out.refs.begin(), out.refs.end()},
                    {out.arrays.begin(), out.arrays.end()}};
    out.write(encoded.payload.data());
    return encoded;
  });
}

// A RefState outside any ReferenceCounter. It starts with one handle, so ReleaseLastHandle is never
// called.
struct StandaloneRefState {
  explicit StandaloneRefState(std::uint64_t sequence) : state{{1, sequence}, 1} {}

  template <class Ref = ObjectRef<int>>
  Ref NewRef() {
    return detail::PrivateAccess::WrapHandle<Ref>(detail::Handle(&state));
  }
  [[nodiscard]] std::uint32_t handles() const { return state.handles - 1; }

  detail::RefState state;
};

enum class Color : std::uint8_t { kRed, kGreen };

struct EmptyStruct {
  bool operator==(const EmptyStruct&) const = default;
};

struct Tree {
  std::string label;
  std::vector<Tree> children;
  bool operator==(const Tree&) const = default;
};

struct ListNode {
  int value;
  std::unique_ptr<ListNode> next;
};

class Account {
 public:
  Account() = default;
  Account(std::string owner, int cents) : owner_(std::move(owner)), cents_(cents) {}
  bool operator==(const Account&) const = default;

 private:
  friend void TenureFields(auto& fields, Account& self) { fields(self.owner_, self.cents_); }

  std::string owner_;
  int cents_ = 0;
};

// A field of each SerializationKind.
struct AllTypes {
  bool flag;
  Color color;
  std::int16_t grid[2][3];
  std::u16string text;
  std::vector<double> numbers;
  std::vector<bool> bits;
  std::bitset<5> mask;
  std::deque<EmptyStruct> empty_structs;
  std::forward_list<int> list;
  std::multiset<std::string> multiset;
  std::map<std::string, std::optional<Account>> accounts;
  std::unordered_map<int, std::array<std::string, 2>> table;
  std::vector<std::variant<std::monostate, int, Tree>> variants;
  std::tuple<std::chrono::seconds, std::complex<float>, std::pair<char, std::int64_t>> parts;
  std::vector<ObjectRef<int>> refs;
  bool operator==(const AllTypes&) const = default;
};

inline AllTypes MakeAllTypes(const ObjectRef<int>& ref) {
  return {true,
          Color::kGreen,
          {{1, 2, 3}, {4, 5, 6}},
          u"text",
          {0.5, -1e300},
          {true, false, true},
          0b10110,
          {{}, {}},
          {1, 2, 3},
          {"b", "a", "b"},
          {{"none", std::nullopt}, {"some", Account("ada", 7)}},
          {{4, {"four", ""}}},
          {{}, 3, Tree{"root", {{"leaf", {}}}}},
          {std::chrono::seconds(9), {1, 2}, {'x', -5}},
          {ref, {}, ref}};
}

}  // namespace tenure::samples
