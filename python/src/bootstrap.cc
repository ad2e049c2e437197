#include "python/src/bootstrap.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tenure/detail/language_runtime.h>
#include <tenure/errors.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "python/src/runtime.h"

namespace tenure::python {
namespace {

namespace nb = nanobind;

void PrintAllOutput(std::string_view text, bool is_error, std::uint32_t pid) {
  const nb::gil_scoped_acquire gil;
  try {
    const nb::module_ output = nb::module_::import_("tenure._platform.output");
    output.attr("print_output")(nb::bytes(text.data(), text.size()), is_error, pid);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("printing a worker's output");
  }
}

void PrintOnlyWarnings(std::string_view text, bool is_error, std::uint32_t pid) {
  if (pid == 0) PrintAllOutput(text, is_error, pid);
}

// Paths and variables need not be UTF-8, so Python passes them as bytes.
std::vector<std::string> CopyByteStrings(const std::vector<nb::bytes>& items) {
  std::vector<std::string> strings;
  for (const nb::bytes& item : items) strings.emplace_back(item.c_str(), item.size());
  return strings;
}

// Returns the ID of the driver's node.
std::string StartDriver(const std::string& address, const std::vector<nb::bytes>& raylet_flags,
                        const std::vector<nb::bytes>& worker_command,
                        const std::vector<nb::bytes>& environment,
                        const std::string& interpreter_variable, int attachment,
                        const std::string& name_space, bool log_to_driver) {
  Options options{.address = address, .worker_command = CopyByteStrings(worker_command)};
  options.name_space = name_space;
  const detail::LanguageOptions language_options{
      .raylet_flags = CopyByteStrings(raylet_flags),
      .environment = CopyByteStrings(environment),
      .interpreter_variable = interpreter_variable,
      .has_fork_server = true,
      .attachment = attachment,
      .output_handler = log_to_driver ? PrintAllOutput : PrintOnlyWarnings};
  try {
    StartRuntime([&] { return detail::InitLanguageRuntime(options, language_options); });
  } catch (const UsageError& error) {
    throw nb::value_error(error.what());
  } catch (const ConnectionError& error) {
    PyErr_Format(PyExc_ConnectionError, "%s", error.what());
    throw nb::python_error();
  }
  return CurrentNode().Hex();
}

nb::list ListStartedNodeTuples() {
  nb::list nodes;
  for (const detail::StartedNode& node : detail::ListStartedNodes()) {
    nodes.append(nb::make_tuple(node.id.Hex(), node.raylet_pid, node.gcs_address));
  }
  return nodes;
}

}  // namespace

void BindBootstrap(nanobind::module_& module) {
  module.attr("VERSION") = TENURE_VERSION;
  module.def("start_runtime", StartDriver, nb::arg("address"), nb::arg("raylet_flags"),
             nb::arg("worker_command"), nb::arg("environment"), nb::arg("interpreter_variable"),
             nb::arg("attachment"), nb::arg("namespace"), nb::arg("log_to_driver"));
  module.def("list_started_nodes", ListStartedNodeTuples);
}

}  // namespace tenure::python
