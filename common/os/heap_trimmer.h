#pragma once

#include <cstdint>

namespace tenure {

// Returns the heap that finished tasks freed to the system. By itself, glibc releases only the top
// of the heap, so one long-lived block retains everything below it.
class HeapTrimmer {
 public:
  // Call it between tasks, at regular intervals, and without holding a lock.
  // An idle worker always trims. A busy one trims only after substantial growth, and with
  // exponential backoff, because its next task may have to fault the same pages in again.
  void MaybeTrim(bool is_idle);

 private:
  std::uint64_t resident_bytes_after_trim_ = 0;
  std::uint64_t backoff_check_count_ = 1;
  std::uint64_t checks_to_skip_ = 0;
};

}  // namespace tenure
