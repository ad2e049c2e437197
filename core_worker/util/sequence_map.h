#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace tenure {

// A paged map from one owner's sequence numbers to values. T{} marks an empty slot, and cannot be
// stored.
//
// Consecutive numbers are usually created, sent and released together, so most lookups hit the same
// page as the previous one. Not thread-safe: even Find updates the current page.
template <class T>
class SequenceMap {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  // Returns null if `sequence` is absent. The pointer is valid until `sequence` is extracted.
  T* Find(std::uint64_t sequence) {
    if (!SeekPage(sequence / kPageSize)) return nullptr;
    T& slot = page_->slots[sequence % kPageSize];
    return slot ? &slot : nullptr;
  }

  // Slower than the non-const overload, since it does not use the current page.
  [[nodiscard]] const T* Find(std::uint64_t sequence) const {
    const auto page = pages_.find(sequence / kPageSize);
    if (page == pages_.end()) return nullptr;
    const T& slot = page->second->slots[sequence % kPageSize];
    return slot ? &slot : nullptr;
  }

  // `sequence` must be absent.
  T& Insert(std::uint64_t sequence, T value) {
    if (!SeekPage(sequence / kPageSize)) {
      std::unique_ptr<Page>& page = pages_[page_number_];
      page = cached_page_ ? std::move(cached_page_) : std::make_unique<Page>();
      page_ = page.get();
    }
    ++page_->used_count;
    ++size_;
    return page_->slots[sequence % kPageSize] = std::move(value);
  }

  // Removes and returns the value, or returns T{} if `sequence` is absent.
  T Extract(std::uint64_t sequence) {
    T* slot = Find(sequence);
    if (slot == nullptr) return T{};
    --page_->used_count;
    --size_;
    return std::exchange(*slot, T{});
  }

  [[nodiscard]] std::vector<std::uint64_t> GetSortedKeys() const {
    std::vector<std::uint64_t> numbers;
    numbers.reserve(pages_.size());
    for (const auto& [number, page] : pages_) numbers.push_back(number);
    std::ranges::sort(numbers);
    std::vector<std::uint64_t> keys;
    keys.reserve(size_);
    for (const std::uint64_t number : numbers) {
      const Page& page = *pages_.at(number);
      for (std::uint64_t i = 0; i < kPageSize; ++i) {
        if (page.slots[i]) keys.push_back((number * kPageSize) + i);
      }
    }
    return keys;
  }

  [[nodiscard]] bool Contains(std::uint64_t sequence) const { return Find(sequence) != nullptr; }
  // For paginated iteration. ForEachPage visits the page numbers in unspecified order, and
  // ForEachOnPage visits one page's values in ascending order of sequence number.
  template <class Visitor>
  void ForEachPage(const Visitor& visit) const {
    for (const auto& [number, page] : pages_) visit(number);
  }
  template <class Visitor>
  void ForEachOnPage(std::uint64_t number, const Visitor& visit) const {
    const auto page = pages_.find(number);
    if (page == pages_.end()) return;
    for (const T& slot : page->second->slots) {
      if (slot) visit(slot);
    }
  }

 private:
  static constexpr std::uint64_t kPageSize = 32;

  struct Page {
    std::array<T, kPageSize> slots{};
    std::uint32_t used_count = 0;
  };

  // Makes `number` the current page, and returns whether it exists. An empty page is freed only
  // when it stops being current, so a loop that inserts and extracts one value does not allocate.
  bool SeekPage(std::uint64_t number) {
    return number == page_number_ ? page_ != nullptr : SwitchPage(number);
  }
  [[gnu::noinline]] bool SwitchPage(std::uint64_t number) {
    if (page_ != nullptr && page_->used_count == 0) {
      cached_page_ = std::move(pages_.extract(page_number_).mapped());
    }
    const auto found = pages_.find(number);
    page_ = found == pages_.end() ? nullptr : found->second.get();
    page_number_ = number;
    return page_ != nullptr;
  }

  absl::flat_hash_map<std::uint64_t, std::unique_ptr<Page>> pages_;
  std::unique_ptr<Page> cached_page_;
  Page* page_ = nullptr;  // null if page `page_number_` does not exist
  std::uint64_t page_number_ = 0;
  std::size_t size_ = 0;
};

}  // namespace tenure
