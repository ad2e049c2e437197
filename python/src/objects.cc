#include "python/src/objects.h"

#include <tenure/detail/binding.h>
#include <tenure/detail/stream_backend.h>
#include <tenure/objects.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "python/src/call_sites.h"
#include "python/src/errors.h"
#include "python/src/runtime.h"
#include "python/src/values/object_ref.h"
#include "python/src/values/value_decoder.h"
#include "python/src/values/value_encoder.h"

namespace tenure::python {
namespace {

// Binds the arguments of a built-in function whose first parameter is required and whose others
// are keyword-only. An omitted one is None.
template <std::size_t kCount>
std::array<nb::handle, kCount> BindParameters(const char* function,
                                              const std::array<const char*, kCount>& names,
                                              PyObject* const* arguments,
                                              Py_ssize_t positional_count, PyObject* keywords) {
  std::array<nb::handle, kCount> values;
  values.fill(Py_None);
  Py_ssize_t first_parameter_count = positional_count;
  if (positional_count == 1) values[0] = arguments[0];
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* const keyword = PyTuple_GET_ITEM(keywords, i);
    const auto name = std::ranges::find_if(names, [keyword](const char* candidate) {
      return PyUnicode_CompareWithASCIIString(keyword, candidate) == 0;
    });
    if (name == names.end()) {
      PyErr_Format(PyExc_TypeError, "%s() does not support the argument %R", function, keyword);
      throw nb::python_error();
    }
    if (name == names.begin()) ++first_parameter_count;
    values[name - names.begin()] = arguments[positional_count + i];
  }
  if (first_parameter_count != 1) {
    PyErr_Format(PyExc_TypeError, "%s() takes 1 positional argument, '%s', but %zd were given",
                 function, names[0], first_parameter_count);
    throw nb::python_error();
  }
  return values;
}

// The refs of a list, which another thread may modify while the GIL is released.
class RefListSnapshot {
 public:
  explicit RefListSnapshot(nb::handle list) : elements_(StealOrThrow(PyList_AsTuple(list.ptr()))) {
    states_.reserve(elements().size());
    for (PyObject* element : elements()) {
      if (!IsObjectRef(element)) break;
      states_.push_back(GetHandle(element).state());
    }
  }

  [[nodiscard]] std::span<PyObject* const> elements() const {
    return {PySequence_Fast_ITEMS(elements_.ptr()),
            static_cast<std::size_t>(PyTuple_GET_SIZE(elements_.ptr()))};
  }
  // The first element that is not an ObjectRef, or null.
  [[nodiscard]] nb::handle FindOtherElement() const {
    return states_.size() < elements().size() ? elements()[states_.size()] : nullptr;
  }
  [[nodiscard]] detail::Handles handles() const {
    static_assert(sizeof(detail::Handle) == sizeof(detail::RefState*));
    return {reinterpret_cast<const detail::Handle*>(states_.data()), states_.size()};
  }

 private:
  nb::object elements_;
  std::vector<detail::RefState*> states_;
};

// Calls receive(value) for each ref, in order.
template <class Receiver>
void ReadValues(detail::Handles refs, detail::Timeout timeout, const Receiver& receive) {
  CoreCall call;
  detail::GetValues(refs, timeout, [&](const detail::IncomingValue& value) {
    const CoreCall::PythonSection section(call);
    receive(DecodeValue(value));
  });
}

nb::object GetObjects(nb::handle refs, nb::handle timeout_seconds) {
  static constinit LazySymbol get_generator("tenure._generators", "get_generator");
  const detail::Timeout timeout = ParseTimeout(timeout_seconds);
  EnsureSession();
  if (IsObjectRef(refs)) {
    nb::object result;
    ReadValues({&GetHandle(refs), 1}, timeout,
               [&](nb::object value) { result = std::move(value); });
    return result;
  }
  if (!PyList_Check(refs.ptr())) return (*get_generator)(refs);
  const RefListSnapshot snapshot(refs);
  if (const nb::handle other = snapshot.FindOtherElement()) {
    PyErr_Format(PyExc_TypeError, "Invalid element %R for get(): expected an ObjectRef.",
                 other.ptr());
    throw nb::python_error();
  }
  nb::list values;
  ReadValues(snapshot.handles(), timeout, [&](const nb::object& value) { values.append(value); });
  return values;
}

nb::object SendPut(const ValueEncoder& encoder) {
  const CallSite site = GetCallerSite();
  return WrapHandle(
      encoder.Send([site](const detail::OutgoingValue& bytes) { return PutValue(bytes, site); }));
}

nb::object PutObject(nb::handle value) {
  if (IsObjectRef(value)) {
    throw nb::type_error(
        "Invalid ObjectRef for put(): expected a value. To store the ref, wrap it in a list.");
  }
  EnsureSession();
  ValueEncoder encoder;
  encoder.WriteValue(value);
  return SendPut(encoder);
}

nb::object PutError(const nb::bytes& payload) {
  ValueEncoder encoder;
  encoder.WriteTag(ValueTag::kError);
  encoder.WriteValue(payload);
  return SendPut(encoder);
}

// Returns the ref, or None if the value exceeds `max_bytes`, and the value's size.
nb::tuple PutDefinitionValue(nb::handle value, nb::handle file, std::uint32_t line,
                             std::size_t max_bytes) {
  ValueEncoder encoder;
  encoder.WriteValue(value);
  if (encoder.total_bytes() > max_bytes) return nb::make_tuple(nb::none(), encoder.total_bytes());
  const CallSite site = MakeCallSite(file, line);
  detail::Handle ref = encoder.Send(
      [site](const detail::OutgoingValue& bytes) { return detail::PutDefinition(bytes, site); });
  return nb::make_tuple(WrapHandle(std::move(ref)), encoder.total_bytes());
}

std::vector<std::size_t> WaitForRefs(detail::Handles refs, std::size_t count,
                                     detail::Timeout timeout, bool fetches) {
  const CoreCall call;
  if (detail::HasDuplicateRefs(refs)) {
    throw nb::value_error("Invalid list for wait(): expected no duplicate elements.");
  }
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::size_t> ready = detail::WaitForValues(refs, count, timeout);
  if (!fetches) return ready;
  std::erase_if(ready, [&](std::size_t index) {
    if (timeout == detail::kNoTimeout) return !detail::FetchValue(refs[index], timeout);
    return !detail::FetchValue(refs[index], timeout - (std::chrono::steady_clock::now() - start));
  });
  return ready;
}

nb::object WaitForObjects(nb::handle refs, nb::handle count_object, nb::handle timeout_seconds,
                          nb::handle fetch_local) {
  static constinit LazySymbol wait_with_generators("tenure._generators", "wait_with_generators");
  if (!PyList_Check(refs.ptr())) {
    PyErr_Format(PyExc_TypeError, "Invalid argument of type %R for wait(): expected a list.",
                 refs.type().ptr());
    throw nb::python_error();
  }
  const detail::Timeout timeout = ParseTimeout(timeout_seconds);
  const Py_ssize_t count =
      count_object.is_none() ? 1 : PyNumber_AsSsize_t(count_object.ptr(), PyExc_ValueError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  const bool fetches = fetch_local.is_none() || static_cast<bool>(nb::bool_(fetch_local));
  EnsureSession();
  const RefListSnapshot snapshot(refs);
  if (snapshot.FindOtherElement()) {
    return (*wait_with_generators)(refs, count, timeout_seconds, fetches);
  }
  const std::span<PyObject* const> elements = snapshot.elements();
  if (elements.empty()) return nb::make_tuple(nb::list(), nb::list());
  if (count < 1 || count > std::ssize(elements)) {
    PyErr_Format(PyExc_ValueError,
                 "Invalid num_returns %zd for wait(): expected 1 to %zd, the number of refs.",
                 count, std::ssize(elements));
    throw nb::python_error();
  }

  const std::vector<std::size_t> indexes = WaitForRefs(snapshot.handles(), count, timeout, fetches);
  const nb::object ready = StealOrThrow(PyList_New(std::ssize(indexes)));
  const nb::object pending = StealOrThrow(PyList_New(std::ssize(elements) - std::ssize(indexes)));
  std::size_t ready_count = 0;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    if (ready_count < indexes.size() && indexes[ready_count] == i) {
      PyList_SET_ITEM(ready.ptr(), ready_count, Py_NewRef(elements[i]));
      ++ready_count;
    } else {
      PyList_SET_ITEM(pending.ptr(), i - ready_count, Py_NewRef(elements[i]));
    }
  }
  return nb::make_tuple(ready, pending);
}

PyObject* CallGet(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t positional_count,
                  PyObject* keywords) {
  return RunForPython([&] {
    const auto [refs, timeout] = BindParameters("get", std::array{"object_refs", "timeout"},
                                                arguments, positional_count, keywords);
    return GetObjects(refs, timeout);
  });
}

PyObject* CallPut(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t positional_count,
                  PyObject* keywords) {
  return RunForPython([&] {
    return PutObject(
        BindParameters("put", std::array{"value"}, arguments, positional_count, keywords)[0]);
  });
}

PyObject* CallWait(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t positional_count,
                   PyObject* keywords) {
  return RunForPython([&] {
    const auto [refs, count, timeout, fetch_local] =
        BindParameters("wait", std::array{"ray_waitables", "num_returns", "timeout", "fetch_local"},
                       arguments, positional_count, keywords);
    return WaitForObjects(refs, count, timeout, fetch_local);
  });
}

// The library may copy and destroy its callback without the GIL.
void CallWhenRefReady(nb::handle ref, nb::object callback) {
  const detail::Handle& handle = GetCheckedHandle(ref);
  detail::CallWhenReady(handle, [owned_callback = callback.ptr()] {
    const GilLock gil;
    const nb::object function = nb::steal(owned_callback);
    try {
      function();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(function);
    }
  });
  callback.release();
}

nb::object ReadStreamItem(nb::handle stream, nb::handle timeout_seconds) {
  const detail::Handle& handle = GetCheckedHandle(stream);
  const detail::Timeout timeout = ParseTimeout(timeout_seconds);
  detail::Handle item = CallCore([&] { return detail::ReadStream(handle, timeout); });
  return item.state() != nullptr ? WrapHandle(std::move(item)) : nb::none();
}

}  // namespace

detail::Timeout ParseTimeout(nb::handle seconds) {
  if (seconds.is_none()) return detail::kNoTimeout;
  const double value = PyFloat_AsDouble(seconds.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (!(value >= 0)) {
    PyErr_Format(PyExc_ValueError, "Invalid timeout %R: expected None, or 0 or more seconds.",
                 seconds.ptr());
    throw nb::python_error();
  }
  return Timeout(std::chrono::duration<double>(value)).length();
}

void BindObjects(nb::module_& module) {
  // Built-in functions, because a task that calls one pickles it by name.
  static PyMethodDef functions[] = {
      {"get", ToCFunction(&CallGet), METH_FASTCALL | METH_KEYWORDS,
       "get(object_refs, *, timeout=None)\n--\n\n"
       "Waits for the value of a ref, or for those of a list of refs.\n\n"
       "Raises the object's error, or GetTimeoutError after `timeout` seconds. Arrays in the\n"
       "value are read-only, and large ones point into the store."},
      {"put", ToCFunction(&CallPut), METH_FASTCALL | METH_KEYWORDS,
       "put(value)\n--\n\n"
       "Stores a copy of `value`, which exists while any ref to it does, and returns a ref."},
      {"wait", ToCFunction(&CallWait), METH_FASTCALL | METH_KEYWORDS,
       "wait(ray_waitables, *, num_returns=1, timeout=None, fetch_local=True)\n--\n\n"
       "Waits until `num_returns` refs or generators are ready, or for `timeout` seconds.\n\n"
       "Returns those that are ready and the others, each in the order of the input. With\n"
       "`fetch_local`, a ref is ready only when its value is on this node."},
      {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw nb::python_error();

  module.def("put_error", &PutError);
  module.def("put_definition", &PutDefinitionValue);
  module.def("call_when_ready", &CallWhenRefReady);
  module.def("read_stream", &ReadStreamItem, nb::arg("stream"), nb::arg("timeout").none());
  module.def("get_stream_ready_ref", [](nb::handle stream) {
    return WrapHandle(detail::GetStreamReadyRef(GetCheckedHandle(stream)));
  });
  module.def("close_stream",
             [](nb::handle stream) { detail::CloseStream(GetCheckedHandle(stream)); });
}

}  // namespace tenure::python
