// Three nodes that share nothing but a network. Each host is a network and a mount namespace that
// the test makes, and that goes when its processes do.

#include <fstream>
#include <map>

#include "tests/support/scenario/cluster.h"

namespace tenure::scenarios {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNetwork = "10.77.0.";

// This process is on the head's host, which also has the bridge.
class SeparateHosts : public Cluster {
 protected:
  void SetUp() override {
    if (!EnterNetworkNamespace()) GTEST_SKIP() << "this user cannot make network namespaces";
    const std::string ip = kNetwork + std::to_string(1);
    // A bridge without a MAC address uses a port's, and changes it as hosts are added.
    GetCommandOutput(
        {"ip", "link", "add", "bridge0", "up", "address", "02:00:00:00:00:01", "type", "bridge"});
    GetCommandOutput({"ip", "address", "add", ip + "/24", "dev", "bridge0"});
    StartHead({.name = "head", .flags = {"--node-ip-address", ip}}, ip);
    b_ = AddHost("b");
    c_ = AddHost("c");
  }

  void StopServices() override {
    for (const auto& [name, host] : hosts_) {
      GetCommandOutput(ConcatCommands(host.enter, {GetProgramPath("tenure"), "stop"}));
      KillProcess(host.namespace_pid);
    }
    Cluster::StopServices();
  }

  // A host on which the head's run directory is hidden.
  Node AddHost(const std::string& name, const std::string& node_name = "") {
    const std::string ip = kNetwork + std::to_string(hosts_.size() + 2);
    const fs::path run = GetScratchDirectory() / ("run-" + name);
    const fs::path credentials = GetScratchDirectory() / (name + ".pem");
    fs::copy_file(GetRunDirectory() / "credentials.pem", credentials);

    const pid_t holder = ChildProcess({"unshare", "--net", "--mount", "sleep", "600"}).pid();
    if (!WaitUntil([&] { return GetCommandLine(holder) == Command{"sleep", "600"}; })) {
      throw std::runtime_error("the host has no namespaces of its own");
    }
    const std::string pid = std::to_string(holder);
    const Command enter{
        "nsenter", "--target", pid, "--net", "--mount", "env", "TENURE_TMPDIR=" + run.string()};
    hosts_[name] = {holder, enter};

    GetCommandOutput({"ip", "link", "add", "to-" + name, "up", "master", "bridge0", "type", "veth",
                      "peer", "name", "eth0", "netns", pid});
    GetCommandOutput(ConcatCommands(enter, {"ip", "address", "add", ip + "/24", "dev", "eth0"}));
    for (const char* link : {"lo", "eth0"})
      GetCommandOutput(ConcatCommands(enter, {"ip", "link", "set", link, "up"}));
    GetCommandOutput(ConcatCommands(enter, {"mount", "-t", "tmpfs", "tmpfs", GetRunDirectory()}));
    return AddNodeWithSpec({.name = node_name.empty() ? name : node_name,
                            .wrapper = enter,
                            .flags = {"--node-ip-address", ip, "--credentials", credentials}});
  }

  // Drops packets silently. With ARP on, the detached veth would reply for the head's address.
  static void Partition(const std::string& host) {
    GetCommandOutput({"ip", "link", "set", "to-" + host, "arp", "off", "nomaster"});
  }
  static void Heal(const std::string& host) {
    GetCommandOutput({"ip", "link", "set", "to-" + host, "master", "bridge0"});
  }

  // Runs an example from a file that only the head's host can see, while the head's CPUs are taken.
  CommandResult RunExampleOnRemoteHosts(const std::string& name, const Command& arguments) {
    const auto occupant = ActorOnNode<Counter>("head").Cpus(2).Remote();
    CallMethod<&Counter::Next>(occupant);
    fs::copy_file(GetProgramPath(name), GetRunDirectory() / name);
    return RunCommand(ConcatCommands(
        {"env", "TENURE_ADDRESS=" + address(), GetRunDirectory() / name}, arguments));
  }

  Node b_;
  Node c_;

 private:
  struct Host {
    pid_t namespace_pid;  // keeps the namespaces alive
    Command enter;        // runs the command that follows on the host
  };

  std::map<std::string, Host> hosts_;
};

TEST_F(SeparateHosts, CountWords) {
  const fs::path texts = GetRunDirectory() / "texts";
  fs::create_directory(texts);
  for (int file = 0; file < 8; ++file) {
    std::ofstream text(texts / std::to_string(file));
    for (int line = 0; line < 50'000; ++line) text << "Three three, THREE; two-two 1one\n";
  }
  const CommandResult count = RunExampleOnRemoteHosts("word_count", {texts});
  EXPECT_EQ(count.status, 0) << count.err;
  EXPECT_THAT(count.out, ::testing::StartsWith("1200000 three\n800000 two\n400000 one\n"));
}

TEST_F(SeparateHosts, SortRows) {
  const CommandResult sort = RunExampleOnRemoteHosts("sort", {"--store", "16MiB"});
  EXPECT_EQ(sort.status, 0) << sort.err;
  EXPECT_THAT(sort.out, HasSubstr("Sorted and verified"));
}

TEST_F(SeparateHosts, AShortPartitionLosesAndDuplicatesNothing) {
  const auto counter = ActorOnNode<Counter>("b").Remote();
  const auto holder =
      ActorOnNode<RefHolder>("c").Remote(MakeDataOnNode("b", 1, 16 * kMiB, /*retries=*/0));
  std::vector<ObjectRef<int>> calls;
  const auto call_often = [&] {
    for (int i = 0; i < 500; ++i) calls.push_back(counter.Task<&Counter::Next>().Remote());
  };
  CallMethod<&RefHolder::GetPid>(holder);
  call_often();
  Await(calls.front());
  Partition("b");
  const auto read = holder.Task<&RefHolder::ReadRefs>().Remote();
  call_often();
  std::this_thread::sleep_for(1s);
  EXPECT_FALSE(IsReady(calls.back()));
  Heal("b");
  EXPECT_EQ(Await(calls), MakeSequence(1000, 1));
  EXPECT_THAT(Await(read), ElementsAre(1));
  EXPECT_TRUE(IsAliveInStatus(b_));
}

TEST_F(SeparateHosts, APartitionedNodesTasksAreRetriedAndItExits) {
  const DataRef made = MakeDataOnNode("b", 1, kLarge);
  const auto running = FileBarrier::Create();
  const auto unfinished = TaskOnNode<EchoAfter>("b").Remote(running, 2);
  const pid_t worker = running.AwaitRecord();
  Partition("b");
  running.Open();
  WaitForNodeDeath(b_);
  AddHost("d", "b");
  EXPECT_EQ(Await(unfinished), 2);
  EXPECT_EQ(ReadSeed(made), 1);
  EXPECT_THAT(running.ReadRecords(), SizeIs(2));

  Heal("b");
  EXPECT_THAT_WITHIN_TIMEOUT(IsAlive(b_.raylet) || IsAlive(worker), false);
  EXPECT_TRUE(IsAliveInStatus(c_));
}

TEST_F(SeparateHosts, RemoveOneOfTwoNodesThatCannotReachEachOther) {
  const DataRef on_b = MakeDataOnNode("b", 1, kLarge, /*retries=*/0);
  for (const char* port : {"to-b", "to-c"}) {
    GetCommandOutput({"ip", "link", "set", port, "type", "bridge_slave", "isolated", "on"});
  }
  // The GCS removes either the task's node or its argument's node.
  EXPECT_THROW(Await(WaitForReady(TaskOnNode<GetSeed>("c").MaxRetries(0).Remote(on_b))), Error);
  EXPECT_THAT_WITHIN_TIMEOUT(IsAliveInStatus(b_) != IsAliveInStatus(c_), true);
  EXPECT_TRUE(IsAliveInStatus(head()));
}

}  // namespace
}  // namespace tenure::scenarios
