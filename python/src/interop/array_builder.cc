#include "python/src/interop/array_builder.h"

#include <tenure/detail/backend.h>

#include <cstddef>

#include "python/src/call_sites.h"
#include "python/src/runtime.h"
#include "python/src/values/buffer.h"

namespace tenure::python {
namespace {

// Exports unsealed bytes through the buffer protocol, and keeps them in memory once sealed.
class WritableBuffer {
 public:
  WritableBuffer(std::size_t size, bool is_zeroed) {
    EnsureSession();
    const CallSite site = GetCallerSite();
    CoreCall call;
    if (size > detail::kInlineLimit) call.ReleaseGil();
    bytes_ =
        is_zeroed ? detail::AllocateZeroed(size, site) : detail::AllocateUninitialized(size, site);
  }

  static int Export(PyObject* self, Py_buffer* exported, int flags) {
    const WritableBuffer& buffer = *nb::inst_ptr<WritableBuffer>(self);
    return PyBuffer_FillInfo(exported, self, buffer.bytes_.data,
                             static_cast<Py_ssize_t>(buffer.bytes_.sealed.size),
                             static_cast<int>(buffer.is_sealed_), flags);
  }

  // Returns a read-only buffer of the same bytes, which a value shares without a copy.
  nb::object Seal() {
    is_sealed_ = true;
    const detail::SharedBytes sealed = detail::SealBytes(bytes_);
    return WrapBytes(sealed, {sealed.data.get(), sealed.size});
  }

 private:
  detail::WritableBytes bytes_;
  bool is_sealed_ = false;
};

}  // namespace

void BindArrayBuilder(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(&WritableBuffer::Export)},
                                {}};
  nb::class_<WritableBuffer>(module, "WritableBuffer", nb::type_slots(slots))
      .def(nb::init<std::size_t, bool>())
      .def("seal", &WritableBuffer::Seal);
}

}  // namespace tenure::python
