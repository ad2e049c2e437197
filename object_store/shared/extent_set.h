#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "common/util/math.h"

namespace tenure {

// A byte range of the arena or of a file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  [[nodiscard]] std::uint64_t end() const { return offset + size; }
  bool operator==(const Extent&) const = default;
};

// A set of byte offsets, stored as maximal contiguous runs.
class ExtentSet {
 public:
  // `extent` may overlap the set partly, fully or not at all.
  void Add(Extent extent);
  void Remove(Extent extent);

  // Returns the run that contains `offset`.
  [[nodiscard]] std::optional<Extent> FindRun(std::uint64_t offset) const;
  [[nodiscard]] bool Overlaps(Extent extent) const;
  // Returns the shortest run of at least `size` bytes, with the lowest offset on a tie.
  [[nodiscard]] std::optional<Extent> FindBestFit(std::uint64_t size) const;
  // Returns an empty extent if the set is empty.
  [[nodiscard]] Extent GetLongestRun() const;
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  void Insert(Extent run);
  void Erase(Extent run);

  absl::btree_map<std::uint64_t, std::uint64_t> size_by_offset_;
  absl::btree_set<std::pair<std::uint64_t, std::uint64_t>> sizes_and_offsets_;
  std::uint64_t bytes_ = 0;
};

}  // namespace tenure
