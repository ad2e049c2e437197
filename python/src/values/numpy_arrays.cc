#include "python/src/values/numpy_arrays.h"

#include <tenure/detail/python_value_format.h>
#include <tenure/detail/serialization/byte_stream.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace tenure::python {
namespace {

constinit LazySymbol ndarray_type("numpy", "ndarray");

// NumPy has one instance of each of these, so they are compared by address.
const std::array<PyObject*, kDtypeCodes.size()>& GetPlainDtypes() {
  static constinit LazySymbol dtype_type("numpy", "dtype");
  static constinit std::array<PyObject*, kDtypeCodes.size()> dtypes{};
  if (dtypes.back() == nullptr) {
    for (std::size_t i = 0; i < dtypes.size(); ++i) {
      dtypes[i] = (*dtype_type)(nb::str(&kDtypeCodes[i], 1)).release().ptr();
    }
  }
  return dtypes;
}

}  // namespace

std::optional<std::uint8_t> FindPlainDtype(nb::handle object) {
  if (std::string_view(Py_TYPE(object.ptr())->tp_name) != "numpy.ndarray") return std::nullopt;
  static PyObject* const attribute_name = PyUnicode_InternFromString("dtype");
  const nb::object dtype = nb::getattr(object, attribute_name);
  const auto& dtypes = GetPlainDtypes();
  const auto index = std::ranges::find(dtypes, dtype.ptr()) - dtypes.begin();
  if (index == std::ssize(dtypes)) return std::nullopt;
  return static_cast<std::uint8_t>(index);
}

nb::object MakePlainArray(std::uint8_t dtype_index, nb::handle shape, nb::handle buffer) {
  if (dtype_index >= kDtypeCodes.size()) detail::ThrowMalformed("an array has an invalid dtype");
  return (*ndarray_type)(shape, nb::handle(GetPlainDtypes()[dtype_index]), buffer);
}

}  // namespace tenure::python
