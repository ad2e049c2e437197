// A program that loads the shared library $MODEL_LIBRARY before Init, and prints the version that
// actors see. argv[1] selects a mode.

#include <dlfcn.h>
#include <tenure/tenure.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>

namespace {

constexpr uid_t kNobody = 65534;

const int* model_version = nullptr;

struct Model {
  [[nodiscard]] int GetVersion() const { return model_version != nullptr ? *model_version : 0; }
};

// Each actor gets a new process.
void PrintVersion(const char* node = nullptr) {
  auto builder = tenure::Actor<Model>();
  if (node != nullptr) builder.Resource(node, 1);
  try {
    std::cout << tenure::Get(builder.Remote().Task<&Model::GetVersion>().Remote()) << '\n';
  } catch (const tenure::Error& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  const char* library_path = std::getenv("MODEL_LIBRARY");
  if (library_path != nullptr) {
    model_version = static_cast<const int*>(dlsym(dlopen(library_path, RTLD_NOW), "version"));
  }
  if (tenure::IsWorker()) tenure::RunWorker();
  const std::string mode = argv[1];
  const tenure::Options options{.num_cpus = 1, .object_store_bytes = 64 << 20};
  if (mode == "setuid") {
    if (setgid(kNobody) != 0 || setuid(kNobody) != 0) return 1;
  }
  const auto runtime = tenure::Init(argc, argv, options);
  if (mode == "delete") std::filesystem::remove(argv[0]);
  PrintVersion(mode == "node" || mode == "delete" ? argv[2] : nullptr);
  if (mode == "replace" && library_path != nullptr) {
    std::filesystem::rename(argv[2], library_path);
    // More actors than the raylet has started workers in advance.
    for (int i = 0; i < 3; ++i) PrintVersion();
  }
  return 0;
}
