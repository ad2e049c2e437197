#pragma once

#include <atomic>
#include <cstdint>

namespace tenure::scenarios {

// Holds the path of the file that is mapped as DiskControls.
inline constexpr const char* kDiskControlsVariable = "TENURE_TEST_DISK";

// Shared between a test and faulty_disk.cc, which is preloaded into the raylets and intercepts
// their spill file I/O.
struct DiskControls {
  struct Direction {
    std::atomic<bool> block;           // calls block
    std::atomic<bool> fail;            // calls fail with EIO
    std::atomic<int> delay_us;         // of each call
    std::atomic<int> blocked_count;    // calls that are blocked now
    std::atomic<int> failed;           // calls so far
    std::atomic<std::uint64_t> bytes;  // moved so far
  };

  Direction reads;
  Direction writes;
};

}  // namespace tenure::scenarios
