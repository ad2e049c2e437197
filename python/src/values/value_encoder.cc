#include "python/src/values/value_encoder.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include "python/src/values/buffer.h"
#include "python/src/values/numpy_arrays.h"
#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

// Copying this much twice costs less than recording a segment.
constexpr std::size_t kMaxBytesCopiedToHead = 512;
// Pickle writes a repeated element once, which matters for longer ones.
constexpr Py_ssize_t kMaxFlatStringLength = 32;

std::span<const std::byte> ViewBytes(const void* data, Py_ssize_t size) {
  return {static_cast<const std::byte*>(data), static_cast<std::size_t>(size)};
}

std::span<const std::byte> ViewMemory(nb::handle memory_view) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(memory_view.ptr());
  return ViewBytes(buffer.buf, buffer.len);
}

// Whether TryWriteScalar accepts `value`, and its identity does not matter.
bool IsFlatElement(PyObject* value) {
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0;
  }
  if (PyUnicode_CheckExact(value)) {
    return PyUnicode_IS_ASCII(value) && PyUnicode_GET_LENGTH(value) <= kMaxFlatStringLength;
  }
  return IsObjectRef(value) || PyFloat_CheckExact(value) || value == Py_None || PyBool_Check(value);
}

}  // namespace

ValueEncoder::ValueEncoder() { WriteBytes(kValueMagic.data(), kValueMagic.size()); }

void ValueEncoder::WriteValue(nb::handle value) {
  if (TryWriteScalar(value) || TryWriteFlatSequence(value) || TryWriteArray(value)) return;
  WritePickle(value);
}

bool ValueEncoder::TryWriteScalar(nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return false;
    WriteTag(ValueTag::kInteger);
    WriteBytes(&number, sizeof(number));
  } else if (object == Py_None) {
    WriteTag(ValueTag::kNone);
  } else if (PyBool_Check(object)) {
    WriteTag(object == Py_True ? ValueTag::kTrue : ValueTag::kFalse);
  } else if (PyFloat_CheckExact(object)) {
    const double number = PyFloat_AS_DOUBLE(object);
    WriteTag(ValueTag::kFloat);
    WriteBytes(&number, sizeof(number));
  } else if (IsObjectRef(value)) {
    WriteTag(ValueTag::kRef);
    AddRef(GetHandle(value).state());
  } else if (PyBytes_CheckExact(object)) {
    WriteSizedBytes(ValueTag::kBytes,
                    ViewBytes(PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object)));
  } else if (!PyUnicode_CheckExact(object)) {
    return false;
  } else if (PyUnicode_IS_ASCII(object)) {
    WriteSizedBytes(ValueTag::kString,
                    ViewBytes(PyUnicode_DATA(object), PyUnicode_GET_LENGTH(object)));
  } else {
    // PyUnicode_AsUTF8 would leave a second copy in the string for the rest of its life.
    const nb::handle utf8 = retained_.emplace_back(
        StealOrThrow(PyUnicode_AsEncodedString(object, "utf-8", "surrogatepass")));
    WriteSizedBytes(ValueTag::kString,
                    ViewBytes(PyBytes_AS_STRING(utf8.ptr()), PyBytes_GET_SIZE(utf8.ptr())));
  }
  return true;
}

bool ValueEncoder::TryWriteFlatSequence(nb::handle value) {
  const bool is_list = PyList_CheckExact(value.ptr());
  if (!is_list && !PyTuple_CheckExact(value.ptr())) return false;
  const std::span elements(PySequence_Fast_ITEMS(value.ptr()),
                           PySequence_Fast_GET_SIZE(value.ptr()));
  if (!std::ranges::all_of(elements, IsFlatElement)) return false;
  WriteTag(is_list ? ValueTag::kList : ValueTag::kTuple);
  detail::WriteCount(*this, elements.size());
  for (PyObject* element : elements) {
    TryWriteScalar(element);
    // Another thread may remove the ref from the list while the GIL is released.
    if (is_list && IsObjectRef(element)) retained_.push_back(nb::borrow(element));
  }
  return true;
}

bool ValueEncoder::TryWriteArray(nb::handle value) {
  const std::optional<std::uint8_t> dtype_index = FindPlainDtype(value);
  if (!dtype_index) return false;
  nb::object memory_view = StealOrThrow(PyMemoryView_FromObject(value.ptr()));
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(memory_view.ptr());
  if (PyBuffer_IsContiguous(&buffer, 'C') == 0) return false;
  WriteTag(ValueTag::kArray);
  detail::WriteByte(*this, *dtype_index);
  detail::WriteByte(*this, static_cast<std::uint8_t>(buffer.ndim));
  for (const Py_ssize_t dimension : std::span(buffer.shape, buffer.ndim)) {
    detail::WriteCount(*this, dimension);
  }
  WriteBuffer(std::move(memory_view));
  return true;
}

void ValueEncoder::WritePickle(nb::handle value) {
  static constinit LazySymbol pickler_type("tenure._serialization", "ValuePickler");
  static constinit LazySymbol output_type("tenure._serialization", "PickleOutput");
  static constinit LazySymbol explain_error("tenure._serialization", "explain_pickling_error");
  constexpr int kProtocol = 5;
  const nb::object chunks = (*output_type)();
  const nb::list buffers;
  const nb::list refs;
  const nb::object pickler =
      (*pickler_type)(chunks, kProtocol, /*fix_imports=*/false, buffers.attr("append"));
  pickler.attr("refs") = refs;
  try {
    pickler.attr("dump")(value);
  } catch (const nb::python_error& error) {
    (*explain_error)(value, error.value());
    throw;
  }

  WriteTag(ValueTag::kPickle);
  detail::WriteCount(*this, refs.size());
  for (const nb::handle ref : refs) AddRef(GetCheckedHandle(ref).state());
  if (refs.size() != 0) retained_.push_back(refs);
  detail::WriteCount(*this, buffers.size());
  for (const nb::handle buffer : buffers) WriteBuffer(buffer.attr("raw")());
  const std::size_t first_chunk_index = retained_.size();
  std::size_t pickle_size = 0;
  for (const nb::handle chunk : chunks) {
    retained_.push_back(StealOrThrow(PyMemoryView_FromObject(chunk.ptr())));
    pickle_size += ViewMemory(retained_.back()).size();
  }
  detail::WriteCount(*this, pickle_size);
  for (const nb::handle chunk : std::span(retained_).subspan(first_chunk_index)) {
    WriteSegment(ViewMemory(chunk));
  }
}

void ValueEncoder::WriteSizedBytes(ValueTag tag, std::span<const std::byte> bytes) {
  WriteTag(tag);
  detail::WriteCount(*this, bytes.size());
  WriteSegment(bytes);
}

void ValueEncoder::WriteSegment(std::span<const std::byte> bytes) {
  if (bytes.size() <= kMaxBytesCopiedToHead) return WriteBytes(bytes.data(), bytes.size());
  segments_.push_back({head_.size(), bytes});
  segment_bytes_ += bytes.size();
}

void ValueEncoder::WriteBuffer(nb::object memory_view) {
  const std::span<const std::byte> bytes = ViewMemory(memory_view);
  retained_.push_back(std::move(memory_view));
  detail::WriteCount(*this, bytes.size());
  if (bytes.size() <= detail::kInlineLimit) {
    head_.append(-GetPayloadSize() % kBufferAlignment, '\0');
    WriteSegment(bytes);
    return;
  }
  array_bytes_ += bytes.size();
  if (const detail::SharedBytes* blob = FindWrappedBlob(bytes)) {
    arrays_.push_back(*blob);
  } else {
    // The pointer owns nothing. The library copies bytes that are not in its store.
    arrays_.push_back({{std::shared_ptr<void>(), bytes.data()}, bytes.size()});
  }
}

void ValueEncoder::WritePayload(std::byte* payload) const {
  std::size_t head_offset = 0;
  for (const Segment& segment : segments_) {
    const std::size_t head_size = segment.head_offset - head_offset;
    std::memcpy(payload, &head_[head_offset], head_size);
    detail::CopyLarge(payload + head_size, segment.bytes.data(), segment.bytes.size());
    payload += head_size + segment.bytes.size();
    head_offset = segment.head_offset;
  }
  std::memcpy(payload, &head_[head_offset], head_.size() - head_offset);
}

}  // namespace tenure::python
