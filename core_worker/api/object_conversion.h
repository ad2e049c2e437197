#pragma once

// Converts objects between the languages' formats. An object has no type of its own, so a ref that
// crosses is replaced by a ref to a converted object, which shares the large arrays.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/handle.h>
#include <tenure/ids.h>

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

#include "core_worker/interop/cpp_type.h"
#include "core_worker/interop/value_buffer.h"

namespace tenure::interop {

enum class Language : std::uint8_t { kCpp, kPython };

// Appends a Python `value` to `output` as a `type`. Throws TypeMismatchError, whose message starts
// with `error_prefix`.
void AppendAsCpp(const detail::IncomingValue& value, const CppType& type, RefConverter convert_ref,
                 const std::string& error_prefix, ValueBuffer& output);

// Waits for the value of `ref` and of each ref in it, and stores them in `target`'s format.
detail::Handle ConvertObject(const detail::Handle& ref, const CppType& type, Language target,
                             const std::string& error_prefix, CallSite site);

// Converts refs without waiting, with a task for each. For tenure-worker only.
class RefConversionTasks {
 public:
  // Makes those tasks executable in this process.
  static void RegisterFunction();

  // Equal refs give equal results, and converting a result back gives the original.
  detail::Handle Convert(detail::RefState* ref, const CppType& type, Language target,
                         const std::string& error_prefix);

 private:
  std::map<std::tuple<ObjectId, std::string, Language>, detail::Handle> converted_refs_;
};

}  // namespace tenure::interop
