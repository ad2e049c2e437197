#pragma once

// The three passes over a value: a SizeCalculator computes its size and collects its refs and
// arrays, a Writer fills a payload of that size, and a Reader parses one. Numbers use the host's
// byte order.

#include <tenure/detail/backend.h>
#include <tenure/detail/handle.h>
#include <tenure/detail/shared_bytes.h>
#include <tenure/errors.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tenure::detail {

// The maximum nesting of containers and unique_ptrs. It bounds the recursion's stack use.
inline constexpr int kMaxDepth = 2000;

// A count below this takes one byte; any other takes this byte and eight more.
inline constexpr std::uint8_t kLongCountMarker = 0xff;

[[noreturn, gnu::cold]] inline void ThrowUsageError(const char* message) {
  throw UsageError(message);
}

[[noreturn, gnu::cold]] inline void ThrowMalformed(const char* problem) {
  throw Error(std::string("Cannot deserialize a value: ") + problem +
              ". Check that its writer and its reader were built with the same definition of it.");
}

[[noreturn, gnu::cold]] inline void ThrowMaxDepthExceeded() {
  throw UsageError("A value nests containers or pointers more than " + std::to_string(kMaxDepth) +
                   " deep. Flatten it, or link its parts with ObjectRefs.");
}

// An append-only vector that does not allocate until it exceeds N elements.
template <class T, std::size_t N>
class SmallVector {  // `inline_elements_` is written before use
 public:
  void Add(const T& element) {
    if (size_ < N) [[likely]] {
      inline_elements_[size_] = element;
    } else {
      if (size_ == N) heap_elements_.assign(inline_elements_.begin(), inline_elements_.end());
      heap_elements_.push_back(element);
    }
    ++size_;
  }

  [[nodiscard]] std::span<const T> span() const {
    return {size_ <= N ? inline_elements_.data() : heap_elements_.data(), size_};
  }

 private:
  std::size_t size_ = 0;
  std::array<T, N> inline_elements_;
  std::vector<T> heap_elements_;
};

using RefList = SmallVector<RefState*, 8>;

// Tracks the nesting depth of a pass. A pass must not be reused after it throws.
class DepthCounter {
 public:
  void Enter() {
    if (++depth_ > kMaxDepth) ThrowMaxDepthExceeded();
  }
  void Leave() { --depth_; }

 private:
  int depth_ = 0;
};

// A result of Serializer<T>::Encode. It lasts until the value is sent, since it may be the only
// holder of a ref or an array.
using EncodedValue = std::unique_ptr<const void, void (*)(const void*)>;

class SizeCalculator : public DepthCounter {
 public:
  void WriteBytes(const void* /*from*/, std::size_t size) { size_ += size; }
  void AddRef(RefState* ref) { refs_.Add(ref); }
  void AddLargeArray(const SharedBytes& bytes) { arrays_.Add(bytes); }
  // Calls `encode`, and retains the result for the Writer.
  template <class Encode>
  const auto& EncodeOnce(const Encode& encode) {
    using Encoded = decltype(encode());
    EncodedValue value(new Encoded(encode()),
                       [](const void* encoded) { delete static_cast<const Encoded*>(encoded); });
    return *static_cast<const Encoded*>(encoded_values_.emplace_back(std::move(value)).get());
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::span<RefState* const> refs() const { return refs_.span(); }
  [[nodiscard]] std::span<const SharedBytes> arrays() const { return arrays_.span(); }
  [[nodiscard]] std::span<const EncodedValue> encoded_values() const { return encoded_values_; }

 private:
  std::size_t size_ = 0;
  RefList refs_;
  SmallVector<SharedBytes, 2> arrays_;
  std::vector<EncodedValue> encoded_values_;
};

class Writer {
 public:
  Writer(std::byte* payload, const SizeCalculator& size_calculator)
      : next_(payload),
        remaining_bytes_(size_calculator.size()),
        encoded_values_(size_calculator.encoded_values()) {}

  void WriteBytes(const void* from, std::size_t size) {
    if (size > remaining_bytes_) ThrowValueChanged();
    if (size > kInlineLimit) {
      CopyLarge(next_, static_cast<const std::byte*>(from), size);
    } else if (size > 0) {
      std::memcpy(next_, from, size);
    }
    next_ += size;
    remaining_bytes_ -= size;
  }
  // Returns the result that the SizeCalculator retained.
  template <class Encode>
  const auto& EncodeOnce(const Encode& encode) {
    if (encoded_values_.empty()) ThrowValueChanged();
    const void* encoded = encoded_values_.front().get();
    encoded_values_ = encoded_values_.subspan(1);
    return *static_cast<const decltype(encode())*>(encoded);
  }
  void Finish() const {
    if (remaining_bytes_ != 0) ThrowValueChanged();
  }

  // The SizeCalculator has already handled these.
  void AddRef(RefState* /*ref*/) {}
  void AddLargeArray(const SharedBytes& /*bytes*/) {}
  void Enter() {}
  void Leave() {}

 private:
  [[noreturn]] static void ThrowValueChanged() {
    ThrowUsageError(
        "A value changed during serialization. No other thread may modify it meanwhile.");
  }

  std::byte* next_;
  std::size_t remaining_bytes_;
  std::span<const EncodedValue> encoded_values_;
};

template <class Out>
void WriteByte(Out& out, std::uint8_t byte) {
  out.WriteBytes(&byte, 1);
}

template <class Out>
void WriteCount(Out& out, std::uint64_t count) {
  if (count < kLongCountMarker) return WriteByte(out, static_cast<std::uint8_t>(count));
  WriteByte(out, kLongCountMarker);
  out.WriteBytes(&count, sizeof(count));
}

// Treats its input as untrusted: any out-of-bounds read throws Error.
class Reader : public DepthCounter {
 public:
  explicit Reader(const IncomingValue& value) : remaining_(value) {}

  const std::byte* ReadBytes(std::size_t size) { return TakePrefix(remaining_.payload, size); }
  // The bytes of `count` elements.
  const std::byte* ReadElementBytes(std::uint64_t count, std::size_t element_size) {
    if (count > remaining_bytes() / element_size) ThrowMalformed("it is truncated");
    return ReadBytes(count * element_size);
  }
  std::uint8_t ReadByte() { return static_cast<std::uint8_t>(*ReadBytes(1)); }
  bool ReadBool() {
    const std::uint8_t byte = ReadByte();
    if (byte > 1) ThrowMalformed("a bool is neither 0 nor 1");
    return byte == 1;
  }
  std::uint64_t ReadCount() {
    std::uint64_t count = ReadByte();
    if (count == kLongCountMarker) std::memcpy(&count, ReadBytes(sizeof(count)), sizeof(count));
    return count;
  }
  RefState* ReadRef() { return *TakePrefix(remaining_.refs, 1); }
  const SharedBytes& ReadLargeArray() { return *TakePrefix(remaining_.arrays, 1); }

  [[nodiscard]] std::size_t remaining_bytes() const { return remaining_.payload.size(); }
  void Finish() const {
    if (remaining_bytes() != 0 || !remaining_.refs.empty() || !remaining_.arrays.empty()) {
      ThrowMalformed("bytes, refs or arrays are left over");
    }
  }

 private:
  template <class T>
  static T* TakePrefix(std::span<T>& from, std::size_t count) {
    if (count > from.size()) ThrowMalformed("it is truncated");
    T* taken = from.data();
    from = {taken + count, from.size() - count};
    return taken;
  }

  IncomingValue remaining_;
};

// Returns send(OutgoingValue) for what `write(out)` writes. `write` runs once per pass.
template <class Write, class Send>
auto WithEncoding(const Write& write, const Send& send) {
  SizeCalculator size_calculator;
  write(size_calculator);
  const std::size_t size = size_calculator.size();
  const auto fill = [&write, &size_calculator](std::byte* payload) {
    Writer writer(payload, size_calculator);
    write(writer);
    writer.Finish();
  };
  return send(OutgoingValue{size, fill, size_calculator.refs(), size_calculator.arrays()});
}

}  // namespace tenure::detail
