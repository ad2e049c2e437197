// Times `tenure memory` over a million refs in four actors, with the store full, and reports the
// command's peak memory. It prints `tenure NAME VALUE UNIT` lines.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tenure/tenure.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/programs.h"

namespace {

constexpr std::size_t kRefs = 1'000'000;
constexpr std::size_t kActors = 4;
constexpr std::size_t kStoreBytes = std::size_t{256} << 20;
constexpr std::size_t kBuilderBytes = std::size_t{1} << 20;

using Refs = std::vector<tenure::ObjectRef<std::size_t>>;

class Holder {
 public:
  void PutObjects(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) refs_.push_back(tenure::Put(i));
  }
  void Borrow(const Refs& refs) { refs_ = refs; }
  // Sends its refs to `to`, and remains their owner.
  void SendRefsTo(const tenure::ActorHandle<Holder>& to) {
    tenure::Get(to.Task<&Holder::Borrow>().Remote(refs_));
    refs_.clear();
  }
  void EmptyStore() { builders_.clear(); }
  // Unsealed buffers cannot be spilled, so the store cannot free space.
  void FillStore() {
    while (builders_.size() < kStoreBytes / kBuilderBytes) builders_.emplace_back(kBuilderBytes);
  }

 private:
  Refs refs_;
  std::vector<tenure::ArrayBuilder<char>> builders_;
};

void Measure(const std::string& name, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"tenure", "memory", "--address", tenure::CurrentNode().Hex()});
  std::array<int, 2> pipe_fds{};
  if (pipe2(pipe_fds.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  const auto start = std::chrono::steady_clock::now();
  const tenure::Process command = tenure::bench::StartProgram(std::move(flags), pipe_fds[1]);
  close(pipe_fds[1]);
  std::size_t lines = 0;
  std::vector<char> buffer(std::size_t{64} << 10);
  for (ssize_t bytes_read = 0;
       (bytes_read = read(pipe_fds[0], buffer.data(), buffer.size())) > 0;) {
    lines += std::count(buffer.begin(), buffer.begin() + bytes_read, '\n');
  }
  close(pipe_fds[0]);
  int status = 0;
  rusage usage{};
  wait4(command.pid(), &status, 0, &usage);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  if (status != 0 || lines < kRefs + (kStoreBytes / kBuilderBytes)) {
    throw std::runtime_error(name + " gave only " + std::to_string(lines) + " lines");
  }
  std::cout << "tenure " << name << ' ' << elapsed.count() << " s\n"
            << "tenure " << name << "_peak " << usage.ru_maxrss / 1024 << " MiB" << std::endl;
}

}  // namespace

int main(int argc, char** argv) try {
  const auto runtime = tenure::Init(argc, argv, {.object_store_bytes = kStoreBytes});
  std::vector<tenure::ActorHandle<Holder>> owners;
  for (std::size_t i = 0; i < kActors; ++i) {
    owners.push_back(tenure::Actor<Holder>().Remote());
    tenure::Get(owners.back().Task<&Holder::PutObjects>().Remote(kRefs / kActors));
  }
  tenure::Get(owners[0].Task<&Holder::FillStore>().Remote());
  Measure("list_json", {"--format", "json"});
  Measure("list_text", {});
  Measure("list_sorted", {"--format", "json", "--sort-by", "age"});

  tenure::Get(owners[0].Task<&Holder::EmptyStore>().Remote());
  std::vector<tenure::ActorHandle<Holder>> borrowers;
  for (const auto& owner : owners) {
    borrowers.push_back(tenure::Actor<Holder>().Remote());
    tenure::Get(owner.Task<&Holder::SendRefsTo>().Remote(borrowers.back()));
  }
  tenure::Get(owners[0].Task<&Holder::FillStore>().Remote());
  Measure("list_borrowed", {"--format", "json"});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
