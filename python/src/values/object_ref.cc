#include "python/src/values/object_ref.h"

#include <nanobind/stl/string.h>
#include <tenure/detail/binding.h>

#include <cstdint>
#include <functional>
#include <new>
#include <string>
#include <unordered_map>
#include <utility>

#include "python/src/call_sites.h"
#include "python/src/errors.h"
#include "python/src/runtime.h"

namespace tenure::python {

PyTypeObject* object_ref_type = nullptr;

namespace {

constinit LazySymbol create_future("tenure._futures", "create_future");
constinit LazySymbol create_asyncio_future("tenure._futures", "create_asyncio_future");

ObjectRefObject& ToRefObject(PyObject* object) {
  return *reinterpret_cast<ObjectRefObject*>(object);
}

void DeallocateRef(PyObject* self) {
  ToRefObject(self).handle.~Handle();
  PyObject_Free(self);
  Py_DECREF(object_ref_type);
}

Py_hash_t HashRef(PyObject* self) {
  // Non-negative, since -1 signals an error.
  return static_cast<Py_hash_t>(std::hash<ObjectId>{}(GetHandle(self).id()) & PY_SSIZE_T_MAX);
}

PyObject* CompareRefs(PyObject* self, PyObject* other, int operation) {
  if (!IsObjectRef(other) || (operation != Py_EQ && operation != Py_NE)) Py_RETURN_NOTIMPLEMENTED;
  const bool are_equal = GetHandle(self).id() == GetHandle(other).id();
  return PyBool_FromLong(static_cast<long>(are_equal == (operation == Py_EQ)));
}

PyObject* FormatRef(PyObject* self) {
  return PyUnicode_FromFormat("ObjectRef(%s)", GetHandle(self).id().Hex().c_str());
}

PyObject* AwaitRef(PyObject* self) {
  return RunForPython(
      [self] { return (*create_asyncio_future)(nb::handle(self)).attr("__await__")(); });
}

// Never destroyed, like the Runtime.
std::unordered_map<ObjectId, detail::Handle>& GetPinnedRefs() {
  static auto* const refs = new std::unordered_map<ObjectId, detail::Handle>;
  return *refs;
}

// Tenure's own pickler does not call this. Any other pickle may be loaded at any time, so the
// object stays in scope for the rest of the session.
nb::object ReduceRef(nb::handle self) {
  static constinit LazySymbol borrow_ref("tenure._serialization", "borrow_ref");
  const detail::Handle& handle = GetCheckedHandle(self);
  GetPinnedRefs().try_emplace(handle.id(), handle);
  return nb::make_tuple(*borrow_ref, nb::make_tuple(handle.id().owner, handle.id().sequence));
}

nb::object BorrowRef(std::uint64_t owner, std::uint64_t sequence) {
  if (owner == 0) return WrapHandle({});
  EnsureSession();
  const ObjectId id{owner, sequence};
  const CallSite site = GetCallerSite();
  return WrapHandle(CallCore([&] { return detail::BorrowObject(id, site); }));
}

template <class Function, class... Annotations>
void AddRefMethod(const char* name, Function function, const Annotations&... annotations) {
  nb::cpp_function_def(std::move(function), nb::scope(reinterpret_cast<PyObject*>(object_ref_type)),
                       nb::name(name), annotations...);
}

ObjectId GetCheckedId(nb::handle ref) { return GetCheckedHandle(ref).id(); }

void AddRefMethods() {
  const nb::is_method is_method;
  AddRefMethod("hex", [](nb::handle self) { return GetCheckedId(self).Hex(); }, is_method);
  AddRefMethod(
      "binary",
      [](nb::handle self) {
        return nb::handle(reinterpret_cast<PyObject*>(&PyBytes_Type))
            .attr("fromhex")(GetCheckedId(self).Hex());
      },
      is_method);
  AddRefMethod(
      "is_nil", [](nb::handle self) { return GetCheckedId(self) == ObjectId{}; }, is_method);
  AddRefMethod("future", [](nb::handle self) { return (*create_future)(self); }, is_method);
  AddRefMethod(
      "as_future", [](nb::handle self) { return (*create_asyncio_future)(self); }, is_method);
  AddRefMethod("__copy__", [](nb::object self) { return self; }, is_method);
  AddRefMethod(
      "__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; }, is_method);
  AddRefMethod("__reduce__", &ReduceRef, is_method);
  AddRefMethod("nil", [] { return WrapHandle({}); });
}

}  // namespace

const detail::Handle& GetCheckedHandle(nb::handle ref) {
  if (!IsObjectRef(ref)) {
    PyErr_Format(PyExc_TypeError, "Expected an ObjectRef, got %R.", ref.type().ptr());
    throw nb::python_error();
  }
  return GetHandle(ref);
}

nb::object WrapHandle(detail::Handle handle) {
  nb::object ref =
      StealOrThrow(reinterpret_cast<PyObject*>(PyObject_New(ObjectRefObject, object_ref_type)));
  new (&ToRefObject(ref.ptr()).handle) detail::Handle(std::move(handle));
  return ref;
}

void ReleasePinnedRefs() { GetPinnedRefs().clear(); }

void BindObjectRef(nb::module_& module) {
  static PyMethodDef methods[] = {
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, nullptr}, {}};
  static PyType_Slot slots[] = {
      {Py_tp_dealloc, reinterpret_cast<void*>(&DeallocateRef)},
      {Py_tp_hash, reinterpret_cast<void*>(&HashRef)},
      {Py_tp_richcompare, reinterpret_cast<void*>(&CompareRefs)},
      {Py_tp_repr, reinterpret_cast<void*>(&FormatRef)},
      {Py_am_await, reinterpret_cast<void*>(&AwaitRef)},
      {Py_tp_methods, methods},
      {Py_tp_doc, const_cast<char*>("A counted reference to a value that may not exist yet.")},
      {}};
  static PyType_Spec spec{"tenure.ObjectRef", sizeof(ObjectRefObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  const nb::object type = StealOrThrow(PyType_FromSpec(&spec));
  object_ref_type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
  AddRefMethods();
  module.attr("ObjectRef") = type;
  module.def("is_in_current_session",
             [](nb::handle ref) { return detail::IsInCurrentSession(GetCheckedHandle(ref)); });
  module.def("borrow_ref", &BorrowRef);
}

}  // namespace tenure::python
