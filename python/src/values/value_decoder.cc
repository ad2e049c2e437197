#include "python/src/values/value_decoder.h"

#include <tenure/errors.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "python/src/errors.h"
#include "python/src/values/buffer.h"
#include "python/src/values/numpy_arrays.h"
#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

// The refs of the pickle that the calling thread is loading, which names them by index.
class PickleRefTable {
 public:
  explicit PickleRefTable(std::vector<detail::RefState*> refs)
      : refs_(std::move(refs)), outer_(std::exchange(current_, this)) {}
  PickleRefTable(const PickleRefTable&) = delete;
  PickleRefTable& operator=(const PickleRefTable&) = delete;
  ~PickleRefTable() { current_ = outer_; }

  static PyObject* RestoreRef(PyObject* /*module*/, PyObject* index_object) {
    return RunForPython([index_object] {
      const auto index = nb::cast<std::size_t>(nb::handle(index_object));
      if (current_ == nullptr || index >= current_->refs_.size()) {
        detail::ThrowMalformed("a pickle has an invalid ref index");
      }
      return WrapHandle(detail::Handle(current_->refs_[index]));
    });
  }

 private:
  static inline constinit thread_local const PickleRefTable* current_ = nullptr;

  const std::vector<detail::RefState*> refs_;
  const PickleRefTable* const outer_;
};

template <class Number>
Number ReadNumber(detail::Reader& reader) {
  Number number{};
  std::memcpy(&number, reader.ReadBytes(sizeof(number)), sizeof(number));
  return number;
}

// Returns a new reference, or null with the error indicator set.
PyObject* DecodeUtf8(std::string_view bytes, const char* error_handler) {
  return PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), error_handler);
}

}  // namespace

ValueDecoder::ValueDecoder(const detail::IncomingValue& value)
    : reader_(value), payload_size_(value.payload.size()), stored_payload_(value.stored_payload) {
  const std::size_t size = kValueMagic.size();
  if (payload_size_ < size || std::memcmp(reader_.ReadBytes(size), kValueMagic.data(), size) != 0) {
    throw TypeMismatchError("Cannot deserialize a value that a C++ program created.");
  }
}

std::string_view ValueDecoder::ReadSizedBytes() {
  const std::size_t size = reader_.ReadCount();
  return {reinterpret_cast<const char*>(reader_.ReadBytes(size)), size};
}

nb::object ValueDecoder::ReadValue(ValueTag tag) {
  switch (tag) {
    case ValueTag::kNone:
      return nb::none();
    case ValueTag::kFalse:
    case ValueTag::kTrue:
      return nb::bool_(tag == ValueTag::kTrue);
    case ValueTag::kInteger:
      return StealOrThrow(PyLong_FromLongLong(ReadNumber<std::int64_t>(reader_)));
    case ValueTag::kFloat:
      return StealOrThrow(PyFloat_FromDouble(ReadNumber<double>(reader_)));
    case ValueTag::kString:
      return StealOrThrow(DecodeUtf8(ReadSizedBytes(), "surrogatepass"));
    case ValueTag::kBytes: {
      const std::string_view bytes = ReadSizedBytes();
      return nb::bytes(bytes.data(), bytes.size());
    }
    case ValueTag::kRef:
      return WrapHandle(detail::Handle(reader_.ReadRef()));
    case ValueTag::kList:
    case ValueTag::kTuple:
      return ReadSequence(tag == ValueTag::kList);
    case ValueTag::kArray:
      return ReadArray();
    case ValueTag::kPickle:
      return ReadPickle();
    case ValueTag::kError: {
      static constinit LazySymbol raise_error("tenure._errors", "raise_serialized_error");
      return (*raise_error)(ReadValue());
    }
    case ValueTag::kUnsigned:
      return StealOrThrow(PyLong_FromUnsignedLongLong(ReadNumber<std::uint64_t>(reader_)));
    case ValueTag::kCppString:
      return ReadCppString();
    case ValueTag::kSet:
      return StealOrThrow(PySet_New(ReadSequence(/*is_list=*/false).ptr()));
    case ValueTag::kDict:
      return ReadDict();
    case ValueTag::kDependency:
      break;
  }
  detail::ThrowMalformed("an item has an invalid tag");
}

nb::object ValueDecoder::ReadSequence(bool is_list) {
  const std::size_t count = reader_.ReadCount();
  if (count > reader_.remaining_bytes()) detail::ThrowMalformed("it is truncated");
  const auto length = static_cast<Py_ssize_t>(count);
  nb::object sequence = StealOrThrow(is_list ? PyList_New(length) : PyTuple_New(length));
  reader_.Enter();
  for (PyObject*& element : std::span(PySequence_Fast_ITEMS(sequence.ptr()), count)) {
    element = ReadValue().release().ptr();
  }
  reader_.Leave();
  return sequence;
}

nb::object ValueDecoder::ReadDict() {
  nb::dict dict;
  reader_.Enter();
  for (std::size_t count = reader_.ReadCount(); count > 0; --count) {
    const nb::object key = ReadValue();
    dict[key] = ReadValue();
  }
  reader_.Leave();
  return dict;
}

nb::object ValueDecoder::ReadCppString() {
  const std::string_view bytes = ReadSizedBytes();
  PyObject* const text = DecodeUtf8(bytes, "strict");
  if (text != nullptr || PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) == 0) {
    return StealOrThrow(text);
  }
  PyErr_Clear();
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object ValueDecoder::ReadArray() {
  const std::uint8_t dtype_index = reader_.ReadByte();
  const std::uint8_t rank = reader_.ReadByte();
  const nb::object shape = StealOrThrow(PyTuple_New(rank));
  for (PyObject*& dimension : std::span(PySequence_Fast_ITEMS(shape.ptr()), rank)) {
    dimension = StealOrThrow(PyLong_FromSize_t(reader_.ReadCount())).release().ptr();
  }
  return MakePlainArray(dtype_index, shape, ReadBuffer());
}

nb::object ValueDecoder::ReadPickle() {
  static constinit LazySymbol load_pickle("pickle", "loads");
  std::vector<detail::RefState*> refs;
  for (std::size_t count = reader_.ReadCount(); count > 0; --count) {
    refs.push_back(reader_.ReadRef());
  }
  nb::list buffers;
  for (std::size_t count = reader_.ReadCount(); count > 0; --count) buffers.append(ReadBuffer());
  const std::string_view pickle = ReadSizedBytes();
  const nb::object memory_view = StealOrThrow(
      PyMemoryView_FromMemory(const_cast<char*>(pickle.data()), std::ssize(pickle), PyBUF_READ));
  const PickleRefTable ref_table(std::move(refs));
  if (buffers.size() == 0) return (*load_pickle)(memory_view);
  return (*load_pickle)(memory_view, nb::arg("buffers") = buffers);
}

nb::object ValueDecoder::ReadBuffer() {
  const std::size_t size = reader_.ReadCount();
  if (size > detail::kInlineLimit) {
    const detail::SharedBytes& array = reader_.ReadLargeArray();
    return WrapBytes(array, {array.data.get(), array.size});
  }
  reader_.ReadBytes((reader_.remaining_bytes() - payload_size_) % kBufferAlignment);
  const std::span bytes(reader_.ReadBytes(size), size);
  if (stored_payload_ != nullptr) return WrapBytes(*stored_payload_, bytes);
  const detail::SharedBytes copy = detail::CopyBytes(bytes, CallSite());
  return WrapBytes(copy, {copy.data.get(), size});
}

void BindValueDecoder(nb::module_& module) {
  // A built-in function, because pickles refer to it by name.
  static PyMethodDef functions[] = {{"restore_ref", &PickleRefTable::RestoreRef, METH_O, nullptr},
                                    {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw nb::python_error();
}

}  // namespace tenure::python
