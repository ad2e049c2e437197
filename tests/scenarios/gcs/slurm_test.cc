// deploy/slurm/tenure.sbatch, with shell scripts in place of Slurm's commands and `tenure`.

#include <fstream>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

// An allocation of two machines with two slots each. Machine "a" resolves itself to 127.0.1.1.
class SlurmScript : public Scenario {
 protected:
  void SetUp() override {
    WriteCommand("srun", R"(
      shift 3
      for slot in 0 1 2 3; do
        SLURM_PROCID=$slot SLURM_LOCALID=$((slot % 2)) SLURM_GTIDS=$((slot & 2)),$((slot | 1)) "$@" &
      done
      wait
      exit "${SRUN_STATUS:-0}")");
    WriteCommand("sinfo", R"(echo "$4" | tr , '\n')");
    WriteCommand("getent", R"([[ $2 == a ]] && echo '127.0.1.1 STREAM' || echo '10.0.0.2 STREAM')");
    WriteCommand("ip", R"(echo "$4 dev eth0 src 10.0.0.1 uid 0")");
    WriteCommand("tenure", R"sh(
      case $1 in
        start)
          echo "slot $SLURM_PROCID GPUs [${CUDA_VISIBLE_DEVICES-unset}] ${*: -2}" >>nodes
          echo "Started node 1 of the cluster at ${*: -1}:7000." ;;
        status) sed 's/.*/"alive":true/' nodes ;;
      esac)sh");
  }

  // Returns the job's status.
  static int RunJob(const Command& variables, const std::string& program) {
    const std::string scratch = GetScratchDirectory();
    const Command environment{"env",
                              "--ignore-environment",
                              "--chdir=" + scratch,
                              "PATH=" + scratch + ":/usr/bin:/bin",
                              "TMPDIR=" + scratch,
                              "SLURM_JOB_ID=1",
                              "SLURM_NTASKS=4",
                              "SLURM_JOB_NODELIST=a,b",
                              "SLURMD_NODENAME=a"};
    const CommandResult result = RunCommand(ConcatCommands(ConcatCommands(environment, variables),
                                                           {"bash", TENURE_SLURM_SCRIPT, program}));
    EXPECT_THAT(result.err, IsEmpty());
    return result.status;
  }
  static std::string ReadStartedNodes() { return ReadFile(GetScratchDirectory() / "nodes"); }

 private:
  static void WriteCommand(const std::string& name, const std::string& script) {
    const std::filesystem::path path = GetScratchDirectory() / name;
    std::ofstream(path) << "#!/bin/bash\n" << script << '\n';
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  }
};

TEST_F(SlurmScript, DividesAMachinesGpusAmongItsSlots) {
  EXPECT_EQ(RunJob({"CUDA_VISIBLE_DEVICES=4,5,7", "SLURM_GPUS_ON_NODE=3"}, "true"), 0);
  EXPECT_THAT(ReadStartedNodes(),
              AllOf(HasSubstr("slot 0 GPUs [4]"), HasSubstr("slot 1 GPUs [5,7]"),
                    HasSubstr("slot 2 GPUs [4]"), HasSubstr("slot 3 GPUs [5,7]")));
}

TEST_F(SlurmScript, KeepsGpusThatAreBoundToTasks) {
  EXPECT_EQ(RunJob({"CUDA_VISIBLE_DEVICES=0", "SLURM_GPUS_PER_TASK=1"}, "true"), 0);
  EXPECT_THAT(ReadStartedNodes(),
              AllOf(HasSubstr("slot 0 GPUs [0]"), HasSubstr("slot 1 GPUs [0]")));
}

TEST_F(SlurmScript, PutsTheHeadOnARoutableAddressAndReturnsTheProgramsStatus) {
  EXPECT_EQ(RunJob({}, "false"), 1);
  EXPECT_THAT(ReadStartedNodes(), AllOf(HasSubstr("slot 0 GPUs [unset] --node-ip-address 10.0.0.1"),
                                        HasSubstr("slot 3 GPUs [] --address 10.0.0.1:7000")));
}

TEST_F(SlurmScript, SucceedsIfTheProgramDidDespiteAnOutOfMemoryKill) {
  EXPECT_EQ(RunJob({"SRUN_STATUS=253"}, "true"), 0);
}

}  // namespace
}  // namespace tenure::scenarios
