#pragma once

// Converts C++ exceptions to those of tenure.exceptions.

#include <exception>

#include "python/src/interpreter.h"

namespace tenure::python {

// Sets the interpreter's error indicator from `exception`. Needs the GIL.
void RestorePythonError(const std::exception_ptr& exception);

// Runs the body of a C API function: returns the result of `body` as a new reference, or null with
// the error indicator set.
template <class Body>
PyObject* RunForPython(const Body& body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    RestorePythonError(std::current_exception());
    return nullptr;
  }
}

// Does the same for the functions that nanobind binds.
void RegisterErrorTranslator();

}  // namespace tenure::python
