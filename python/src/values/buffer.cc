#include "python/src/values/buffer.h"

#include <tenure/detail/binding.h>

#include <memory>
#include <unordered_map>
#include <utility>

namespace tenure::python {
namespace {

struct WrappedBlob {
  detail::SharedBytes bytes;
  std::size_t buffer_count = 0;
};

// By address. Guarded by the GIL, and never destroyed, since arrays may outlive the module.
std::unordered_map<const std::byte*, WrappedBlob>& GetWrappedBlobs() {
  static auto* const blobs = new std::unordered_map<const std::byte*, WrappedBlob>;
  return *blobs;
}

class Buffer {
 public:
  Buffer(detail::SharedBytes owner, std::span<const std::byte> view)
      : owner_(std::move(owner)), view_(view) {
    if (owner_.blob == 0) return;
    WrappedBlob& blob = GetWrappedBlobs()[owner_.data.get()];
    if (blob.buffer_count == 0) blob.bytes = owner_;
    ++blob.buffer_count;
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (owner_.blob == 0) return;
    const auto blob = GetWrappedBlobs().find(owner_.data.get());
    --blob->second.buffer_count;
    if (blob->second.buffer_count == 0) GetWrappedBlobs().erase(blob);
  }

  static int Export(PyObject* self, Py_buffer* exported, int flags) {
    const Buffer& buffer = *nb::inst_ptr<Buffer>(self);
    return PyBuffer_FillInfo(exported, self, const_cast<std::byte*>(buffer.view_.data()),
                             static_cast<Py_ssize_t>(buffer.size()),
                             static_cast<int>(buffer.private_mapping_ == nullptr), flags);
  }

  // Returns a writable buffer with the contents of `object`.
  static nb::object MakeWritable(nb::handle object) {
    // A mapping costs more than a small copy, and a process has a limited number of them.
    constexpr std::size_t kMinMappedBytes = std::size_t{1} << 20;
    const Buffer* source = nb::isinstance<Buffer>(object) ? nb::inst_ptr<Buffer>(object) : nullptr;
    std::shared_ptr<std::byte> mapping;
    if (source != nullptr && source->size() >= kMinMappedBytes &&
        source->size() == source->owner_.size) {
      mapping = detail::MapCopyOnWrite(source->owner_);
    }
    if (mapping == nullptr) return StealOrThrow(PyByteArray_FromObject(object.ptr()));
    nb::object writable = WrapBytes(source->owner_, {mapping.get(), source->size()});
    nb::inst_ptr<Buffer>(writable)->private_mapping_ = std::move(mapping);
    return writable;
  }

  [[nodiscard]] std::size_t size() const { return view_.size(); }

 private:
  const detail::SharedBytes owner_;
  const std::span<const std::byte> view_;
  std::shared_ptr<std::byte> private_mapping_;  // set if `view_` is a writable mapping of `owner_`
};

}  // namespace

nb::object WrapBytes(const detail::SharedBytes& owner, std::span<const std::byte> view) {
  static const nb::handle type = nb::type<Buffer>();
  nb::object buffer = nb::inst_alloc(type);
  new (nb::inst_ptr<Buffer>(buffer)) Buffer(owner, view);
  nb::inst_mark_ready(buffer);
  return buffer;
}

const detail::SharedBytes* FindWrappedBlob(std::span<const std::byte> view) {
  const auto blob = GetWrappedBlobs().find(view.data());
  if (blob == GetWrappedBlobs().end() || blob->second.bytes.size != view.size()) return nullptr;
  return &blob->second.bytes;
}

void BindBuffer(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(&Buffer::Export)}, {}};
  nb::class_<Buffer>(module, "Buffer", nb::type_slots(slots)).def("__len__", &Buffer::size);
  module.def("map_copy_on_write", &Buffer::MakeWritable);
}

}  // namespace tenure::python
