#include "core_worker/libraries/library_loader.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <xxhash.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "common/util/mutex.h"

namespace tenure {
namespace {

constexpr std::size_t kLibraryHashChunkBytes = std::size_t{1} << 20;

struct LoaderState {
  Mutex mutex;
  std::map<std::string, std::uint64_t> loaded_hashes ABSL_GUARDED_BY(mutex);  // by path
  std::map<std::string, wire::TaskLibrary> failed ABSL_GUARDED_BY(mutex);     // by path
};

// Never destroyed, since static destructors may still call Tenure.
LoaderState& GetLoaderState() {
  static auto* const state = new LoaderState;
  return *state;
}

absl::Status MakeLoadError(const std::string& path, std::string_view reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot load the task library \"", path, "\": ", std::string(reason), "."));
}

std::optional<std::uint64_t> FindLoadedHash(const std::string& path) {
  LoaderState& state = GetLoaderState();
  const MutexLock lock(state.mutex);
  const auto found = state.loaded_hashes.find(path);
  if (found == state.loaded_hashes.end()) return std::nullopt;
  return found->second;
}

absl::StatusOr<std::uint64_t> HashLibraryFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return MakeLoadError(path, std::strerror(errno));
  std::vector<char> chunk(kLibraryHashChunkBytes);
  std::uint64_t hash = 0;
  while (file) {
    file.read(chunk.data(), std::ssize(chunk));
    hash = XXH3_64bits_withSeed(chunk.data(), static_cast<std::size_t>(file.gcount()), hash);
  }
  if (file.bad()) return MakeLoadError(path, "reading it failed");
  return hash;
}

absl::Status VerifyAndOpenLibrary(const wire::TaskLibrary& library) {
  // A loaded library does not need its file any more.
  if (FindLoadedHash(library.path())) return OpenLibrary(library);
  TENURE_ASSIGN_OR_RETURN(local, IdentifyLibrary(library.path()));
  if (local.content_hash() != library.content_hash()) {
    return MakeLoadError(library.path(),
                         "it differs from the file that LoadTaskLibrary was given. It was rebuilt "
                         "since, or differs between nodes");
  }
  return OpenLibrary(library);
}

}  // namespace

absl::StatusOr<wire::TaskLibrary> IdentifyLibrary(const std::string& path) {
  std::error_code error;
  const std::filesystem::path canonical = std::filesystem::canonical(path, error);
  if (error) return MakeLoadError(path, error.message());
  if (!std::filesystem::is_regular_file(canonical, error)) {
    return MakeLoadError(path, "it is not a regular file");
  }
  TENURE_ASSIGN_OR_RETURN(hash, HashLibraryFile(canonical));
  wire::TaskLibrary library;
  library.set_path(canonical.string());
  library.set_content_hash(hash);
  return library;
}

absl::Status OpenLibrary(const wire::TaskLibrary& library) {
  if (const std::optional<std::uint64_t> hash = FindLoadedHash(library.path())) {
    if (*hash == library.content_hash()) return absl::OkStatus();
    return MakeLoadError(library.path(),
                         "this process has loaded another build from that path, and a library is "
                         "never unloaded. Give each build a path of its own");
  }
  // Not under the mutex, since an initializer may load another library. RTLD_LOCAL keeps an earlier
  // build of a library from overriding the symbols of a later one.
  if (dlopen(library.path().c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE) == nullptr) {
    return MakeLoadError(library.path(), dlerror());
  }
  LoaderState& state = GetLoaderState();
  const MutexLock lock(state.mutex);
  state.loaded_hashes.emplace(library.path(), library.content_hash());
  return absl::OkStatus();
}

absl::Status OpenJobLibrary(const wire::TaskLibrary& library) {
  absl::Status status = VerifyAndOpenLibrary(library);
  LoaderState& state = GetLoaderState();
  const MutexLock lock(state.mutex);
  if (status.ok()) {
    state.failed.erase(library.path());
  } else {
    state.failed[library.path()] = library;
  }
  return status;
}

absl::Status RetryFailedLibraries() {
  std::map<std::string, wire::TaskLibrary> failed;
  {
    LoaderState& state = GetLoaderState();
    const MutexLock lock(state.mutex);
    failed = state.failed;
  }
  absl::Status status;
  for (const auto& [path, library] : failed) status.Update(OpenJobLibrary(library));
  return status;
}

}  // namespace tenure
