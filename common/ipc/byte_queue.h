#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <span>

namespace tenure {

// A FIFO of bytes, in chunks that never move and are freed as they are consumed.
class ByteQueue {
 public:
  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  // Appends `size` contiguous bytes, at least one, for the caller to fill.
  std::byte* Append(std::size_t size) {
    if (chunks_.empty() || chunks_.back().capacity - chunks_.back().end < size) {
      const std::size_t capacity = std::max(size, chunks_.empty() ? kFirstChunkBytes : kChunkBytes);
      chunks_.push_back({std::make_unique_for_overwrite<Bytes>(capacity), capacity});
    }
    Chunk& last = chunks_.back();
    last.end += size;
    size_ += size;
    return &last.bytes[last.end - size];
  }

  // Returns the first contiguous bytes. The queue must not be empty.
  [[nodiscard]] std::span<const std::byte> Front() const {
    const Chunk& first = chunks_.front();
    return {&first.bytes[first.begin], first.end - first.begin};
  }
  // Removes `size` bytes, which must be at most Front().size().
  void Pop(std::size_t size) {
    Chunk& first = chunks_.front();
    first.begin += size;
    size_ -= size;
    if (first.begin == first.end) chunks_.pop_front();
  }

 private:
  static constexpr std::size_t kFirstChunkBytes = 512;
  static constexpr std::size_t kChunkBytes = std::size_t{32} << 10;

  using Bytes = std::byte[];  // a vector would zero-fill them
  struct Chunk {
    std::unique_ptr<Bytes> bytes;
    std::size_t capacity = 0;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  std::list<Chunk> chunks_;
  std::size_t size_ = 0;
};

}  // namespace tenure
