// Hardware and kernel baselines for some workloads of benchmarks/README.md, without any runtime.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "rate.h"

namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kLarge = 256 * kMiB;

template <class T>
T CheckResult(T result) {
  if (result < 0) {
    std::perror("limits");
    std::abort();
  }
  return result;
}

struct SharedMemory {
  explicit SharedMemory(size_t size) : fd(CheckResult(memfd_create("limits", 0))) {
    CheckResult(ftruncate(fd, size));
    data = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  }
  int fd;
  char* data;
};

// Repeats `step` in a second process while this object lives.
class ChildProcess {
 public:
  explicit ChildProcess(auto step) : pid_(CheckResult(fork())) {
    while (pid_ == 0) step();
  }
  ~ChildProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

std::array<int, 2> ConnectTcpPair() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  CheckResult(bind(listener, generic, size));
  CheckResult(listen(listener, 1));
  CheckResult(getsockname(listener, generic, &size));
  CheckResult(connect(client, generic, size));
  const std::array<int, 2> sockets{client, CheckResult(accept(listener, nullptr, nullptr))};
  const int on = 1;
  for (int end : sockets) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return sockets;
}

void SpinRoundTrip() {
  auto* turn = new (SharedMemory(4096).data) std::atomic<int>(0);
  const auto exchange = [turn](int side) {
    while (*turn != side) continue;
    *turn = 1 - side;
  };
  ChildProcess other([&] { exchange(1); });
  PrintRate("actor_sync", "ops/s", 1, [&] { exchange(0); });
}

void FutexRoundTrip() {
  auto* turn = new (SharedMemory(4096).data) std::atomic<int>(0);
  const auto exchange = [turn](int side) {
    while (*turn != side) syscall(SYS_futex, turn, FUTEX_WAIT, 1 - side, 0, 0, 0);
    *turn = 1 - side;
    syscall(SYS_futex, turn, FUTEX_WAKE, 1, 0, 0, 0);
  };
  ChildProcess other([&] { exchange(1); });
  PrintRate("sleeping_round_trip", "ops/s", 1, [&] { exchange(0); });
}

void TcpRoundTrip() {
  const auto sockets = ConnectTcpPair();
  char byte = 0;
  ChildProcess other([&] {
    CheckResult(read(sockets[1], &byte, 1));
    CheckResult(write(sockets[1], &byte, 1));
  });
  PrintRate("far_actor_sync", "ops/s", 1, [&] {
    CheckResult(write(sockets[0], &byte, 1));
    CheckResult(read(sockets[0], &byte, 1));
  });
}

void TcpTransfer(const SharedMemory& from, char* to) {
  const auto sockets = ConnectTcpPair();
  ChildProcess other([&] {
    for (off_t offset = 0; offset < off_t{kLarge};)
      CheckResult(sendfile(sockets[1], from.fd, &offset, kLarge - offset));
  });
  PrintRate("far_transfer", "GB/s", kLarge / 1e9, [&] {
    for (size_t offset = 0; offset < kLarge;)
      offset += CheckResult(read(sockets[0], to + offset, kLarge - offset));
  });
}

void DiskRoundTrip(char* data) {
  PrintRate("spill_round_trip", "GB/s", kLarge / 1e9, [&] {
    const int file = CheckResult(open(".", O_TMPFILE | O_RDWR | O_DIRECT, 0600));
    CheckResult(pwrite(file, data, kLarge, 0));
    CheckResult(pread(file, data, kLarge, 0));
    close(file);
  });
}

}  // namespace

int main() {
  const SharedMemory from(kLarge);
  const SharedMemory to(kLarge);
  auto* words = reinterpret_cast<uint64_t*>(from.data);
  std::generate_n(words, kLarge / 8, std::mt19937_64(1));

  PrintRate("put_1mib", "GB/s", kMiB / 1e9, [&] { std::memcpy(to.data, from.data, kMiB); });
  PrintRate("put_256mib", "GB/s", kLarge / 1e9, [&] {
    std::jthread half([&] { std::memcpy(to.data, from.data, kLarge / 2); });
    std::memcpy(to.data + kLarge / 2, from.data + kLarge / 2, kLarge / 2);
  });
  SpinRoundTrip();
  FutexRoundTrip();
  TcpRoundTrip();
  TcpTransfer(from, to.data);
  DiskRoundTrip(to.data);
}
