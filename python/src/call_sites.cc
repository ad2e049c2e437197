#include "python/src/call_sites.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <unordered_set>

namespace tenure::python {
namespace {

constexpr std::size_t kMaxFileNames = 100'000;
constexpr const char* kUnknownFile = "<python>";

// Finding an instruction's line scans the code's line table, so recent results are cached.
struct CachedSite {
  PyObject* code = nullptr;  // a strong reference, so that its address is not reused
  int instruction = 0;
  bool is_internal = false;
  CallSite site{kUnknownFile, 0};
};

constinit std::array<CachedSite, 256> cached_sites;

bool IsInternalFrame(PyFrameObject* frame) {
  const nb::object globals = nb::steal(PyFrame_GetGlobals(frame));
  PyObject* name = PyDict_GetItemString(globals.ptr(), "__name__");
  return name != nullptr && PyUnicode_Check(name) &&
         nb::cast<bool>(nb::handle(name).attr("startswith")("tenure."));
}

CachedSite FindSite(PyFrameObject* frame) {
  nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const int instruction = PyFrame_GetLasti(frame);
  const std::size_t hash = (reinterpret_cast<std::uintptr_t>(code.ptr()) / 16) + (instruction / 2);
  CachedSite& cached = cached_sites[hash % cached_sites.size()];
  if (cached.code == code.ptr() && cached.instruction == instruction) return cached;

  const CallSite site =
      MakeCallSite(code.attr("co_filename"), std::max(PyFrame_GetLineNumber(frame), 0));
  const bool is_internal = IsInternalFrame(frame);
  const nb::object evicted = nb::steal(cached.code);
  cached = {code.release().ptr(), instruction, is_internal, site};
  return cached;
}

}  // namespace

CallSite MakeCallSite(nb::handle file, std::uint32_t line) {
  // Never destroyed: the library identifies a file by the address of its name.
  static auto* const file_names = new std::unordered_set<std::string>;
  const auto bytes = nb::borrow<nb::bytes>(StealOrThrow(PyUnicode_EncodeFSDefault(file.ptr())));
  std::string name(bytes.c_str(), bytes.size());
  if (file_names->size() >= kMaxFileNames && !file_names->contains(name)) {
    return CallSite(kUnknownFile, line);
  }
  return CallSite(file_names->insert(std::move(name)).first->c_str(), line);
}

CallSite GetCallerSite() {
  CallSite site(kUnknownFile, 0);
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame.is_valid()) {
    auto* const current = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const CachedSite found = FindSite(current);
    site = found.site;
    if (!found.is_internal) break;
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
  }
  return site;
}

}  // namespace tenure::python
