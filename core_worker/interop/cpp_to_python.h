#pragma once

#include <tenure/detail/serialization/byte_stream.h>

#include "core_worker/interop/cpp_type.h"
#include "core_worker/interop/value_buffer.h"

namespace tenure::interop {

// Reads one `type` from `input`, and returns it in the format of
// tenure/detail/python_value_format.h. A large array is shared, not copied. Throws Error if `input`
// is malformed.
ValueBuffer ConvertToPython(detail::Reader& input, const CppType& type, RefConverter convert_ref);

}  // namespace tenure::interop
