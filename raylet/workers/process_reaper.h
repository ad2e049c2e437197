#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "common/os/shared_memory.h"
#include "common/util/status_macros.h"

namespace tenure {

// Ensures that no process that a worker started outlives the node. It forks tenure-janitor, which
// sleeps until the raylet exits. If the raylet was killed, the janitor then kills the workers'
// descendants and removes the node's files.
//
// A descendant is identified by a tag, stored as its soft RLIMIT_LOCKS. Linux has not enforced that
// limit since 2.4.25, and unlike a process group, a parent or the environment, it survives setsid,
// a double fork and `env -i`. Making each worker a subreaper would instead leave zombies in it, and
// a cgroup for each worker would need write access to the hierarchy.
class ProcessReaper {
 public:
  static constexpr int kTagResource = RLIMIT_LOCKS;

  struct TaggedProcess {
    pid_t pid = 0;
    std::uint64_t tag = 0;
  };

  // Call it before any thread starts. The janitor closes `fds_to_close`, and runs `remove_files`
  // last.
  static absl::StatusOr<std::unique_ptr<ProcessReaper>> Fork(
      const std::vector<int>& fds_to_close, const std::function<void()>& remove_files);
  // Kills the janitor, so the files must already be removed. Then kills all remaining children,
  // which include orphaned descendants because the raylet is a subreaper.
  ~ProcessReaper();

  // Returns a new value for the kTagResource limit of one worker.
  std::uint64_t AllocateTag() { return (node_nonce_ << 32) | ++last_tag_index_; }
  // Returns the processes that have one of this node's tags. Makes a system call for each PID.
  [[nodiscard]] std::vector<TaggedProcess> ListTaggedProcesses() const;
  // Records whether `group` is a live worker's process group, with one write to shared memory.
  void SetProcessGroupLive(pid_t group, bool live);

  // The janitor's PID. The code that reaps the raylet's children calls OnReaped for it.
  [[nodiscard]] pid_t pid() const { return pid_; }
  void OnReaped() { pid_ = 0; }

 private:
  [[noreturn]] void RunReaperProcess(const Fd& liveness_socket,
                                     const std::function<void()>& remove_files) const;

  std::uint64_t node_nonce_ = 0;  // distinguishes this node's tags from those of other nodes
  std::uint32_t last_tag_index_ = 0;
  pid_t pid_ = 0;
  Fd liveness_socket_;
  Mapping process_group_bitmap_;  // one bit for each PID
};

}  // namespace tenure
