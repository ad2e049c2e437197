#pragma once

#include <cstddef>
#include <functional>

namespace tenure {

// Copies `size` bytes like memcpy, using several threads for large sizes.
void ParallelCopy(std::byte* to, const std::byte* from, std::size_t size);

// Partitions [0, size) and calls `work(offset, part_size)` for each part, on several threads if
// `size` is large enough to amortize starting them. Returns when all calls have returned.
void ForEachPart(std::size_t size, const std::function<void(std::size_t, std::size_t)>& work);

}  // namespace tenure
