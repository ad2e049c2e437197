// What lineage is charged for, and how many runs a reconstruction takes.

#include <filesystem>
#include <system_error>
#include <vector>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

using LineageReconstruction = UnstartedCluster;

struct TrialConfig {
  DataRef dataset;
  int seed = 0;
};

Data RunTrial(const TrialConfig& config) { return MakeData(config.seed, 200 * kKiB); }

TEST_F(LineageReconstruction, ObjectThatTheOwnerStillReferencesIsNotCharged) {
  SetEnvironmentVariable("TENURE_CONFIG_LINEAGE_BUDGET", "1MiB");
  StartHead();
  const Node node = AddNode("worker");
  const DataRef dataset = PutData(0, 2 * kMiB);
  std::vector<DataRef> results;
  for (const int seed : MakeSequence(10)) {
    results.push_back(
        WaitForReady(TaskOnNode<RunTrial>("worker").Remote(Put(TrialConfig{dataset, seed}))));
  }
  StopNode(node);
  AddNode("worker");
  EXPECT_EQ(ReadSeeds(results), MakeSequence(10));
}

std::vector<Data> MakeBlocks(const FileBarrier& runs, int count) {
  runs.Record(getpid());
  std::vector<Data> blocks;
  for (const int seed : MakeSequence(count)) blocks.push_back(MakeData(seed, kMiB));
  return blocks;
}

TEST_F(LineageReconstruction, OneRunRestoresAllResultsOfADamagedSpillFile) {
  constexpr int kBlockCount = 24;
  StartHead();
  AddNode("worker");
  const auto runs = FileBarrier::Create();
  const auto blocks =
      TaskOnNode<MakeBlocks>("worker").MaxRetries(1).Returns(kBlockCount).Remote(runs, kBlockCount);
  WaitForReady(blocks.back());
  Await(TaskOnNode<ForceSpill>("worker").Remote());
  const std::vector<std::filesystem::path> files = ListFilesRecursively(GetSpillDirectory());
  for (const std::filesystem::path& file : files) {
    std::error_code error;  // the file may have been deleted since
    std::filesystem::resize_file(file, 0, error);
  }
  EXPECT_EQ(ReadSeeds(blocks), MakeSequence(kBlockCount));
  EXPECT_THAT(runs.ReadRecords(), SizeIs(2));
}

}  // namespace
}  // namespace tenure::scenarios
