#include "raylet/drain/drain_manager.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/fakes/gcs_fixture.h"

namespace tenure::sim::gcs_test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

TEST_F(ThreeNodes, ADrainAwaitsTasksThenObjectsAndCanBeTriedAgain) {
  std::size_t tasks = 1;
  std::function<void(absl::Status)> moved;
  bool stopped = false;
  const DrainManager drain_manager(network.GetHost(GetRayletId(b.id)).endpoint(), *b.client,
                                   {.count_tasks = [&] { return tasks; },
                                    .list_actors = [] { return std::vector<ProcessId>(); },
                                    .list_workers = [] { return std::vector<ProcessId>(); },
                                    .get_keeper = [] { return ProcessId{}; },
                                    .move_objects = [&](auto done) { moved = std::move(done); },
                                    .describe_move = [] { return "No room yet."; },
                                    .stop = [&] { stopped = true; }});
  Endpoint& command = network.GetHost(on_head.id()).endpoint();
  std::vector<std::string> replies;
  const HandlerRegistration reply_handler = command.On<wire::NodeDrained>(
      [&](ProcessId, auto& reply) { replies.push_back(reply.error()); });
  std::vector<std::string> progress_texts;
  const HandlerRegistration progress_handler = command.On<wire::DrainProgress>(
      [&](ProcessId, auto& progress) { progress_texts.push_back(progress.text()); });

  command.Send(GetRayletId(b.id), wire::DrainNode());
  RunFor(5s);
  EXPECT_EQ(c.client->membership().FindNode(b.id)->info.state(), wire::NODE_DRAINING);
  EXPECT_FALSE(moved);
  tasks = 0;
  RunFor(5s);
  EXPECT_THAT(progress_texts, ElementsAre("Waiting for 1 task to finish.", "No room yet."));
  RunOnNode(b, [&](GcsClient&) { moved(absl::ResourceExhaustedError("no room")); });
  RunFor(5s);
  EXPECT_FALSE(stopped);
  command.Send(GetRayletId(b.id), wire::DrainNode());
  RunFor(1s);
  EXPECT_FALSE(drain_manager.IsStopping());
  const auto finish_move = [&] {
    ASSERT_TRUE(moved);
    RunOnNode(b, [&](GcsClient&) { std::exchange(moved, nullptr)(absl::OkStatus()); });
    RunFor(2s);
  };
  finish_move();
  EXPECT_TRUE(drain_manager.IsStopping());
  // Objects that were pinned since the move are moved before the reply, and before the stop.
  EXPECT_THAT(replies, ElementsAre("no room"));
  finish_move();
  EXPECT_THAT(replies, ElementsAre("no room", ""));
  EXPECT_FALSE(stopped);
  finish_move();
  EXPECT_TRUE(stopped);
}

}  // namespace
}  // namespace tenure::sim::gcs_test
