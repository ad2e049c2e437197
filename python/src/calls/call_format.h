#pragma once

// The arguments of a Python call are one payload, in the terms of python_value_format.h:
//
//   kValueMagic and a ReturnMode
//   for a task, the function's 8-byte key; for a method, its name
//   the worker options, which are a pickle or empty
//   the number of arguments, the number of keywords, and each keyword as an item
//   each argument as an item; the last ones belong to the keywords
//
// The first ref of a task or a constructor is its definition.

#include <cstdint>

namespace tenure::python {

// How the function's result becomes the call's refs.
enum class ReturnMode : std::uint8_t {
  kSingle,
  kNone,     // it is discarded
  kSplit,    // each element has a ref
  kStream,   // each element is an item of a stream
  kDynamic,  // one ref has a list of refs to the elements
};

}  // namespace tenure::python
