// The process that TestNode::SpawnPeer starts. Its socket is its standard input.

#include <csignal>
#include <optional>

#include "tests/support/ipc/test_node.h"

int main() {
  using tenure::ProcessId;
  tenure::Mutex mutex;
  const auto loop = tenure::WorkerEventLoop::Attach(tenure::Fd(STDIN_FILENO), mutex).value();
  tenure::Endpoint& endpoint = loop->endpoint();
  const tenure::MutexLock lock(mutex);

  tenure::MessageRecorder recorder;
  recorder.RegisterHandlers(endpoint);
  std::optional<std::pair<ProcessId, tenure::probe::StreamRequest>> pending_request;
  const tenure::HandlerRegistration stream_handler = endpoint.On<tenure::probe::StreamRequest>(
      [&](ProcessId from, const tenure::probe::StreamRequest& stream) {
        pending_request = {from, stream};
      });
  loop->Start();

  const ProcessId raylet = GetRayletId(GetNodeId(endpoint.self()));
  for (;;) {
    loop->WaitUntil([&] { return pending_request || endpoint.IsDown(raylet); }, tenure::kNever,
                    [] {});
    if (!pending_request) break;
    const auto [requester, stream] = *std::exchange(pending_request, std::nullopt);
    for (std::uint64_t i = 0; i < stream.count(); ++i) {
      endpoint.Send(requester,
                    tenure::MakeTestMessage(i, tenure::MakePayload(i, stream.max_size())));
      loop->Flush();
    }
    if (stream.then_die()) raise(SIGKILL);
  }
  loop->Stop();
}
