#pragma once

// The ObjectRef type. It uses the C API directly, since there is one instance for every task: it
// is 24 bytes, and neither the garbage collector nor nanobind tracks it.

#include <tenure/detail/handle.h>

#include "python/src/interpreter.h"

namespace tenure::python {

struct ObjectRefObject {
  PyObject base;
  detail::Handle handle;  // null only in ObjectRef.nil()
};

extern PyTypeObject* object_ref_type;

inline bool IsObjectRef(nb::handle object) { return Py_TYPE(object.ptr()) == object_ref_type; }
// `ref` must be an ObjectRef.
inline const detail::Handle& GetHandle(nb::handle ref) {
  return reinterpret_cast<ObjectRefObject*>(ref.ptr())->handle;
}
// Raises TypeError unless `ref` is an ObjectRef.
const detail::Handle& GetCheckedHandle(nb::handle ref);
nb::object WrapHandle(detail::Handle handle);

// Releases the refs that were pickled outside Tenure's values.
void ReleasePinnedRefs();

void BindObjectRef(nb::module_& module);

}  // namespace tenure::python
