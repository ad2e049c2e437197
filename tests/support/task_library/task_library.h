#pragma once

#include <tenure/tenure.h>

#include <string>

namespace tenure::scenarios {

// The library's initializer sets this environment variable.
inline constexpr const char* kTaskLibraryLoadedVariable = "TENURE_TEST_LIBRARY_LOADED";

// Only the library calls its methods.
struct Greeter {
  [[nodiscard]] std::string SayHello() const { return "hello"; }
  [[nodiscard]] std::string SayGoodbye() const { return "goodbye"; }
};

// The type of the library's only exported symbol, kTaskLibraryApi.
struct TaskLibraryApi {
  ObjectRef<int> (*submit_triple)(int value, const std::string& node);
  // The actor is named "tripler", restarts once, and triples a value in a nested task.
  void (*create_detached_tripler)();
  ObjectRef<int> (*call_tripler)(int value);
  ObjectRef<void> (*crash_tripler)();
  ObjectRef<std::string> (*call_greeter)(const ActorHandle<Greeter>& greeter, bool says_hello);
};

}  // namespace tenure::scenarios
