// The C++ Actor Framework's side of the actor workloads in benchmarks/README.md:
// two processes over loopback TCP.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <caf/all.hpp>
#include <caf/io/all.hpp>

#include "rate.h"

int main() {
  int port_pipe[2];
  if (pipe(port_pipe) != 0) return 1;
  const pid_t server = fork();

  caf::actor_system_config config;
  config.load<caf::io::middleman>();
  caf::actor_system system(config);
  uint16_t port = 0;
  if (server == 0) {
    auto echo = system.spawn([]() -> caf::behavior { return {[](int64_t v) { return v; }}; });
    port = *system.middleman().publish(echo, 0, "127.0.0.1");
    if (write(port_pipe[1], &port, sizeof port) != sizeof port) return 1;
    pause();
  }
  if (read(port_pipe[0], &port, sizeof port) != sizeof port) return 1;

  auto peer = *system.middleman().remote_actor("127.0.0.1", port);
  caf::scoped_actor self(system);
  const auto call = [&](int64_t count) {
    for (int64_t i = 0; i < count; ++i) self->send(peer, i);
    for (int64_t i = 0; i < count; ++i) {
      self->receive([i](int64_t v) {
        if (v != i) std::abort();
      });
    }
  };
  PrintRate("actor_sync", "ops/s", 1, [&] { call(1); });
  PrintRate("actor_async", "ops/s", 1000, [&] { call(1000); });
  kill(server, SIGKILL);
  waitpid(server, nullptr, 0);
  _exit(0);
}
