#pragma once

#include "core_worker/interop/cpp_type.h"
#include "core_worker/interop/python_value.h"
#include "core_worker/interop/value_buffer.h"

namespace tenure::interop {

// Appends `value` to `output` as the Codec of `type` would. A large array is shared, not copied.
// Throws TypeMismatchError, whose message is a clause such as "expected double at [3], got a str".
void ConvertToCpp(const PythonValue& value, const CppType& type, RefConverter convert_ref,
                  ValueBuffer& output);

}  // namespace tenure::interop
