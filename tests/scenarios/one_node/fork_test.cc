// What the child of a fork sees of the Arrays and ArrayBuilders that it inherits.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "tests/support/scenario/scenario.h"

namespace tenure::scenarios {
namespace {

class ForkedChild : public OneNode {
 protected:
  // Forks a child that waits for FinishChild, and then exits with status 0 if `check` returns true.
  void StartChild(const std::function<bool()>& check) {
    child_ = fork();
    ASSERT_GE(child_, 0);
    if (child_ != 0) return;
    // Daemons close their descriptors, which must not end the child's reads.
    for (int fd = STDERR_FILENO + 1; fd < 1024; ++fd) close(fd);
    barrier_.ArriveAndWait();
    _exit(check() ? 0 : 1);
  }

  // Returns the child's wait status.
  int FinishChild() {
    barrier_.Open();
    int status = -1;
    waitpid(child_, &status, 0);
    return status;
  }

 private:
  FileBarrier barrier_ = FileBarrier::Create();
  pid_t child_ = 0;
};

TEST_F(ForkedChild, KeepsAnArrayThatItsParentDropsUntilItExits) {
  Data data = Await(PutData(7, kLarge));
  StartChild([&] { return GetSeed(data) == 7; });
  data = {};
  OverwriteFreedMemory();
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, kLarge);
  EXPECT_EQ(FinishChild(), 0);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, 0);
}

TEST_F(ForkedChild, RetainsNothingThatItsParentReadsLater) {
  const Data inherited = Await(PutData(1, kLarge));
  StartChild([&] { return GetSeed(inherited) == 1; });
  EXPECT_EQ(ReadSeed(PutData(2, 4 * kLarge)), 2);
  EXPECT_THAT_WITHIN_TIMEOUT(ClusterMemory().store_bytes, kLarge);
  EXPECT_EQ(FinishChild(), 0);
}

TEST_F(ForkedChild, WritesToAnInheritedBuilderPrivately) {
  ArrayBuilder<char> builder(kLarge);
  std::ranges::fill(builder, 'p');
  StartChild([&] {
    builder[0] = 'c';
    const Data sealed = std::move(builder).Seal();
    return sealed.front() == 'c' && sealed.back() == 'p';
  });
  const DataRef ref = Put(std::move(builder).Seal());
  EXPECT_EQ(FinishChild(), 0);
  EXPECT_EQ(std::ranges::count(Await(ref), 'p'), kLarge);
}

}  // namespace
}  // namespace tenure::scenarios
