#include "core_worker/runtime/loaded_binaries.h"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/os/fd.h"

namespace tenure {
namespace {

using ProgramHeader = ElfW(Phdr);

std::span<const ProgramHeader> GetSegments(const dl_phdr_info& binary) {
  return {binary.dlpi_phdr, binary.dlpi_phnum};
}

std::string_view GetMappedBytes(const dl_phdr_info& binary, const ProgramHeader& segment) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
  return {reinterpret_cast<const char*>(binary.dlpi_addr + segment.p_vaddr), segment.p_filesz};
}

bool ContainsAddress(const dl_phdr_info& binary, std::uintptr_t address) {
  return std::ranges::any_of(GetSegments(binary), [&](const ProgramHeader& segment) {
    return segment.p_type == PT_LOAD &&
           address - (binary.dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  });
}

// Returns the descriptor of the NT_GNU_BUILD_ID note in `notes`, or an empty string.
std::string_view FindBuildIdNote(std::string_view notes, std::size_t alignment) {
  const auto align = [alignment](std::size_t size) {
    return (size + alignment - 1) / alignment * alignment;
  };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) header;
    std::memcpy(&header, notes.data(), sizeof header);
    const std::size_t descriptor_offset = align(sizeof header + header.n_namesz);
    if (descriptor_offset + header.n_descsz > notes.size()) break;
    const std::string_view owner = notes.substr(sizeof header, header.n_namesz);
    if (header.n_type == NT_GNU_BUILD_ID && owner == std::string_view("GNU", sizeof "GNU")) {
      return notes.substr(descriptor_offset, header.n_descsz);
    }
    notes.remove_prefix(std::min(notes.size(), align(descriptor_offset + header.n_descsz)));
  }
  return {};
}

std::string ReadBuildId(const dl_phdr_info& binary) {
  for (const ProgramHeader& segment : GetSegments(binary)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view build_id =
        FindBuildIdNote(GetMappedBytes(binary, segment), segment.p_align == 8 ? 8 : 4);
    if (!build_id.empty()) return std::string(build_id);
  }
  return {};
}

// The identity of a binary that was linked without a build ID. Relocation and the program itself
// modify writable segments, so their initial content is read from the file at `path`. Returns an
// empty string if that fails.
std::string HashSegments(const dl_phdr_info& binary, const char* path) {
  const Fd file(open(path, O_RDONLY | O_CLOEXEC));
  std::uint64_t hash = 0;
  for (const ProgramHeader& segment : GetSegments(binary)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0) continue;
    std::string_view bytes = GetMappedBytes(binary, segment);
    std::vector<char> initial_bytes;
    if ((segment.p_flags & PF_W) != 0) {
      initial_bytes.resize(bytes.size());
      const ssize_t bytes_read = pread(file.get(), initial_bytes.data(), initial_bytes.size(),
                                       static_cast<off_t>(segment.p_offset));
      if (bytes_read != std::ssize(initial_bytes)) return {};
      bytes = {initial_bytes.data(), initial_bytes.size()};
    }
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  }
  return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

// A package manager keeps the first group compatible, and the second must match each node's kernel
// module, so nodes may have different builds of both.
bool IsSystemLibrary(std::string_view path, std::string_view name) {
  constexpr std::array kDirectories{"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"};
  constexpr std::array kGpuDriverNames{"libcuda.so", "libnvidia-"};
  return std::ranges::any_of(kDirectories, [&](auto prefix) { return path.starts_with(prefix); }) ||
         std::ranges::any_of(kGpuDriverNames,
                             [&](auto prefix) { return name.starts_with(prefix); });
}

struct BinaryCollector {
  void Add(const dl_phdr_info& binary) {
    if (ContainsAddress(binary, reinterpret_cast<std::uintptr_t>(&ContainsAddress)) ||
        ContainsAddress(binary, getauxval(AT_SYSINFO_EHDR))) {
      return;
    }
    const bool is_executable = *binary.dlpi_name == '\0';
    const std::string path = is_executable ? program_invocation_name : binary.dlpi_name;
    const std::string name = path.substr(path.rfind('/') + 1);
    const bool is_system = !is_executable && IsSystemLibrary(path, name);
    if (set == BinarySet::kJobLibraries && (is_executable || is_system)) return;

    std::string build_id = ReadBuildId(binary);
    if (build_id.empty() && !is_system) {
      build_id = HashSegments(binary, is_executable ? "/proc/self/exe" : binary.dlpi_name);
    }
    if (build_id.empty()) return;
    wire::LoadedBinary& entry = *binaries.Add();
    entry.set_name(name);
    entry.set_path(path);
    entry.set_build_id(std::move(build_id));
    entry.set_is_system(is_system);
  }

  BinarySet set;
  google::protobuf::RepeatedPtrField<wire::LoadedBinary> binaries{};
};

}  // namespace

google::protobuf::RepeatedPtrField<wire::LoadedBinary> ListLoadedBinaries(BinarySet set) {
  BinaryCollector collector{set};
  dl_iterate_phdr(
      [](dl_phdr_info* binary, std::size_t /*size*/, void* context) {
        static_cast<BinaryCollector*>(context)->Add(*binary);
        return 0;
      },
      &collector);
  return std::move(collector.binaries);
}

}  // namespace tenure
