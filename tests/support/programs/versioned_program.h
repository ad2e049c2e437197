#pragma once

// The source of two programs, which differ as two builds of one program do. Each defines
// PROGRAM_VERSION as 1 or 2. "create" publishes values and creates a detached actor; "use" reads
// and calls them, and prints a line "NAME: RESULT" for each.

#include <tenure/tenure.h>

#include <cstdint>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace versioned {

#if PROGRAM_VERSION == 1
struct Size {
  int width;
  int height;
};
enum class Format : std::uint8_t { kPng, kJpeg };
using Weight = float;
#else
struct Size {
  int height;
  int width;
};
enum class Format : std::uint8_t { kJpeg, kPng };
using Weight = int;
#endif

struct Layer {
  Weight weight;
};

struct Model {
  std::map<std::string, std::vector<Layer>> layers;
};

struct Manifest {
  tenure::ObjectRef<Size> size;
};

class Account {
  friend void TenureFields(auto& fields, Account& self) {
    if constexpr (PROGRAM_VERSION == 1) {
      fields(self.credit_, self.debit_);
    } else {
      fields(self.debit_, self.credit_);
    }
  }

  int credit_ = 1;
  int debit_ = 2;
};

struct Unchanged {
  std::string name;
  std::vector<Unchanged> children;
};

struct Server {
  [[nodiscard]] std::string GetName() const { return "server"; }
  [[nodiscard]] int GetWidth(Size size) const { return size.width; }
  [[nodiscard]] int Round(Weight weight) const { return static_cast<int>(weight); }
  [[nodiscard]] Weight GetWeight() const { return 1; }
  [[nodiscard]] int GetVersion() const { return PROGRAM_VERSION; }
};

inline void Create() {
  using tenure::Publish;
  using tenure::Put;
  Publish("swapped", Put(Size{}));
  Publish("nested", Put(Model{}));
  Publish("behind_ref", Put(Manifest{Put(Size{})}));
  Publish("array", Put(tenure::Array<Size>()));
  Publish("enum", Put(Format::kPng));
  Publish("hook", Put(Account()));
  Publish("unchanged", Put(Unchanged{}));
  const auto server = tenure::Actor<Server>().Name("server").Detached().Remote();
  Publish("handle", Put(server));
  tenure::Get(server.Task<&Server::GetName>().Remote());
}

inline void Report(const char* name, const auto& submit) {
  std::cout << name << ": ";
  try {
    tenure::Get(submit());
    std::cout << "ok\n";
  } catch (const tenure::TypeMismatchError& error) {
    std::cout << "TypeMismatchError\n";
    std::cerr << error.what() << '\n';
  } catch (const tenure::UsageError& error) {
    std::cout << "UsageError\n";
    std::cerr << error.what() << '\n';
  }
}

inline void Use() {
  using tenure::Lookup;
  Report("swapped", [] { return Lookup<Size>("swapped"); });
  Report("nested", [] { return Lookup<Model>("nested"); });
  Report("behind_ref", [] { return Lookup<Manifest>("behind_ref"); });
  Report("array", [] { return Lookup<tenure::Array<Size>>("array"); });
  Report("enum", [] { return Lookup<Format>("enum"); });
  Report("hook", [] { return Lookup<Account>("hook"); });
  Report("unchanged", [] { return Lookup<Unchanged>("unchanged"); });
  const auto server = tenure::GetActor<Server>("server");
  Report("parameter_layout", [&] { return server.Task<&Server::GetWidth>().Remote(Size{}); });
  Report("parameter_type", [&] { return server.Task<&Server::Round>().Remote(1); });
  Report("result_type", [&] { return server.Task<&Server::GetWeight>().Remote(); });
  Report("nested_handle", [] {
    const auto handle = tenure::Get(Lookup<tenure::ActorHandle<Server>>("handle"));
    return handle.Task<&Server::GetWeight>().Remote();
  });
#if PROGRAM_VERSION == 2
  Report("unregistered", [&] { return server.Task<&Server::GetVersion>().Remote(); });
#endif
  Report("unchanged_method", [&] { return server.Task<&Server::GetName>().Remote(); });
}

inline void Remove() {
  for (const char* name :
       {"swapped", "nested", "behind_ref", "array", "enum", "hook", "unchanged", "handle"}) {
    tenure::Unpublish(name);
  }
  tenure::Kill(tenure::GetActor<Server>("server"));
}

inline int Main(int argc, char** argv) {
  const auto runtime = tenure::Init(argc, argv);
  const std::map<std::string, void (*)()> modes{
      {"create", Create}, {"use", Use}, {"remove", Remove}};
  modes.at(argv[1])();
  return 0;
}

}  // namespace versioned
