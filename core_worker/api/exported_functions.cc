// Implements Export, and the calls of exported functions. Such a task takes and returns Python's
// format, so any Python process can read its result, and converts around the C++ function.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <dlfcn.h>
#include <tenure/detail/interop.h>
#include <tenure/errors.h>
#include <tenure/exported_function.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/types/worker_environment.h"
#include "common/util/mutex.h"
#include "core_worker/api/object_conversion.h"
#include "core_worker/interop/cpp_to_python.h"
#include "core_worker/interop/python_to_cpp.h"
#include "core_worker/interop/python_value_parser.h"

namespace tenure::interop {
namespace {

struct ExportEntry : detail::ExportedFunction {
  std::string library_path;
  std::string symbol;
  void (*invoke)(void* context, detail::Invocation& call) = nullptr;
  std::vector<CppType> parameter_types;
  std::vector<std::string> error_prefixes;  // for each parameter
  CppType result_type;
  const detail::Function* function = nullptr;
};

struct ExportTable {
  Mutex mutex;
  // By the library's path, and then by name.
  std::map<std::string, std::map<std::string, ExportEntry>> entries ABSL_GUARDED_BY(mutex);
};

// Never destroyed: functions are registered before main, and may be called after it.
ExportTable& GetExportTable() {
  static auto* const table = new ExportTable;
  return *table;
}

// Returns the arguments in the format of tenure/detail/arguments.h. With no `call`, it only checks
// those that are not dependencies.
ValueBuffer ConvertArguments(const ExportEntry& entry, const detail::IncomingValue& arguments,
                             const detail::Invocation* call, RefConversionTasks& tasks) {
  ValueBuffer output;
  PythonValueParser parser(arguments);
  std::size_t dependency_count = 0;
  for (std::size_t i = 0; i < entry.parameter_types.size(); ++i) {
    const CppType& type = entry.parameter_types[i];
    const std::string& error_prefix = entry.error_prefixes[i];
    const auto convert_ref = [&](detail::RefState* ref, const CppType& ref_type) {
      return call != nullptr ? tasks.Convert(ref, ref_type, Language::kCpp, error_prefix)
                             : detail::Handle(ref);
    };
    detail::Write(output, detail::ArgumentKind::kValue);
    try {
      const PythonValue& value = parser.ReadValue();
      if (value.GetIf<PythonValue::Dependency>() == nullptr) {
        ConvertToCpp(value, type, convert_ref, output);
        continue;
      }
    } catch (const TypeMismatchError& error) {
      throw TypeMismatchError(error_prefix + error.what() + ".");
    }
    if (call != nullptr) {
      AppendAsCpp(call->GetDependency(dependency_count), type, convert_ref, error_prefix, output);
    }
    ++dependency_count;
  }
  parser.Finish();
  return output;
}

// What the C++ function sees of a call from Python.
class ConvertingInvocation final : public detail::Invocation {
 public:
  ConvertingInvocation(const ExportEntry& entry, detail::Invocation& call)
      : entry_(entry),
        call_(call),
        arguments_(ConvertArguments(entry, call.GetArguments(), &call, tasks_)) {}

  [[nodiscard]] detail::IncomingValue GetArguments() const override { return arguments_.GetView(); }
  [[nodiscard]] detail::IncomingValue GetDependency(std::size_t /*index*/) const override {
    detail::ThrowMalformed("a converted argument is a dependency");
  }
  [[nodiscard]] std::size_t GetSplitCount() const override { return 0; }
  [[nodiscard]] void* GetActorInstance() const override { return nullptr; }
  void SetActorInstance(std::shared_ptr<void> /*actor*/) override {}

  void Return(const detail::OutgoingValue& value) override {
    std::vector<std::byte> payload(value.size);
    value.write(payload.data());
    detail::Reader input({payload, value.refs, value.arrays});
    const CppType& type = entry_.result_type;
    const std::size_t split_count = call_.GetSplitCount();
    if (split_count == 0) return ReturnNext(input, type);
    const bool is_tuple = type.kind == CppType::Kind::kTuple;
    const std::size_t count = is_tuple ? type.arguments.size() : input.ReadCount();
    if (count != split_count) {
      throw UsageError(absl::StrCat(entry_.name, " was called with num_returns=", split_count,
                                    ", but returned ", count, " elements."));
    }
    for (std::size_t i = 0; i < count; ++i) ReturnNext(input, type.arguments[is_tuple ? i : 0]);
  }

 private:
  void ReturnNext(detail::Reader& input, const CppType& type) {
    const auto convert_ref = [this](detail::RefState* ref, const CppType& ref_type) {
      return tasks_.Convert(ref, ref_type, Language::kPython, {});
    };
    const ValueBuffer output = ConvertToPython(input, type, convert_ref);
    SendValue(output.GetView(), [this](const detail::OutgoingValue& part) { call_.Return(part); });
  }

  const ExportEntry& entry_;
  detail::Invocation& call_;
  RefConversionTasks tasks_;
  const ValueBuffer arguments_;
};

std::string FindLibraryPath(const void* address) {
  Dl_info library{};
  if (dladdr(address, &library) == 0 || library.dli_fname == nullptr) return {};
  std::error_code error;
  return std::filesystem::canonical(library.dli_fname, error);
}

// Sets `entry.error` if the type has no Python equivalent.
CppType ParseSignatureType(const char* mangled_name, ExportEntry& entry) {
  const std::string name = detail::DemangleTypeName(mangled_name);
  if (std::optional<CppType> type = ParseCppType(name)) return *std::move(type);
  entry.error =
      absl::StrCat("The C++ function ", entry.name, " cannot be called: its signature has ", name,
                   ", which has no Python equivalent.");
  return {.name = name};
}

void ParseSignature(const detail::ExportDefinition& definition, ExportEntry& entry) {
  std::vector<std::string> declarations;
  for (std::size_t i = 0; i + 1 < definition.types.size(); ++i) {
    const CppType& type =
        entry.parameter_types.emplace_back(ParseSignatureType(definition.types[i + 1], entry));
    detail::ExportedParameter& parameter = entry.parameters.emplace_back();
    if (!definition.parameter_names.empty()) parameter.name = definition.parameter_names[i];
    const bool has_name = !parameter.name.empty();
    parameter.description = absl::StrCat(
        "parameter ", i + 1, has_name ? " '" + parameter.name + "'" : "", " (", type.name, ")");
    const CppType& required = type.kind == CppType::Kind::kOptional ? type.arguments[0] : type;
    parameter.is_ref = required.kind == CppType::Kind::kRef;
    entry.error_prefixes.push_back(
        absl::StrCat(entry.name, "(): invalid argument for ", parameter.description, ": "));
    declarations.push_back(has_name ? type.name + " " + parameter.name : type.name);
  }
  entry.result_type = ParseSignatureType(definition.types[0], entry);
  entry.signature = absl::StrCat(entry.name, "(", absl::StrJoin(declarations, ", "), ") -> ",
                                 entry.result_type.name);
}

const detail::Function* RegisterEntry(ExportEntry& entry) {
  return detail::RegisterFunction(
      {.kind = detail::FunctionKind::kTask,
       .symbol = entry.symbol,
       .module = entry.library_path,
       .context = &entry,
       .invoke =
           [](void* context, detail::Invocation& call) {
             const auto& called = *static_cast<const ExportEntry*>(context);
             ConvertingInvocation converted_call(called, call);
             called.invoke(nullptr, converted_call);
           },
       .get_name = [](void* context) { return static_cast<const ExportEntry*>(context)->name; },
       .describe_signature =
           [](void* context, auto receive) {
             receive({static_cast<const ExportEntry*>(context)->signature, {}});
           }});
}

void CheckReturnCount(const ExportEntry& entry, std::size_t return_count) {
  const CppType& type = entry.result_type;
  const bool is_splittable =
      type.kind == CppType::Kind::kSequence ||
      (type.kind == CppType::Kind::kTuple && type.arguments.size() == return_count);
  if (return_count == 1 || is_splittable) return;
  throw UsageError(absl::StrCat("Invalid num_returns=", return_count, " for ", entry.name,
                                ", which returns ", type.name,
                                ": expected a result that is a vector or a tuple of that length."));
}

}  // namespace
}  // namespace tenure::interop

namespace tenure::detail {

void RegisterExport(const ExportDefinition& definition) {
  interop::RefConversionTasks::RegisterFunction();
  const std::string path = interop::FindLibraryPath(definition.library_address);
  const std::string name(definition.name);
  interop::ExportTable& table = interop::GetExportTable();
  const MutexLock lock(table.mutex);
  interop::ExportEntry& entry = table.entries[path][name];
  if (entry.invoke != nullptr) {
    // A header's Export runs once for each file that includes it.
    if (entry.invoke == definition.invoke) return;
    entry.error = absl::StrCat("The library \"", path, "\" exports two functions as ", name, ".");
    return;
  }
  entry.name = name;
  entry.library_path = path;
  entry.symbol = absl::StrCat(path, ":", name);
  entry.invoke = definition.invoke;
  interop::ParseSignature(definition, entry);
  entry.function = interop::RegisterEntry(entry);
}

std::vector<const ExportedFunction*> ListExportedFunctions(const std::string& path) {
  interop::ExportTable& table = interop::GetExportTable();
  const MutexLock lock(table.mutex);
  std::vector<const ExportedFunction*> functions;
  for (const auto& [name, entry] : table.entries[path]) functions.push_back(&entry);
  return functions;
}

void SelectCppWorker(TaskOptions& options) {
  options.scheduling.GetMutable().environment[kCppWorkerVariable] = "1";
}

std::vector<Handle> SubmitExportedTask(const ExportedFunction& function,
                                       const OutgoingValue& arguments,
                                       std::span<RefState* const> dependencies,
                                       const TaskOptions& options, std::size_t return_count,
                                       CallSite site) {
  const auto& entry = static_cast<const interop::ExportEntry&>(function);
  if (!entry.error.empty()) throw UsageError(entry.error);
  interop::CheckReturnCount(entry, return_count);
  std::vector<std::byte> payload(arguments.size);
  arguments.write(payload.data());
  const IncomingValue written{payload, arguments.refs, arguments.arrays};
  interop::RefConversionTasks unused_tasks;
  interop::ConvertArguments(entry, written, nullptr, unused_tasks);

  std::vector<Handle> results;
  const auto add_result = [&results](Handle result) { results.push_back(std::move(result)); };
  interop::SendValue(written, [&](const OutgoingValue& value) {
    const CallRequest request{PrepareFunction(entry.function), value, dependencies, site};
    if (return_count == 1) return add_result(SubmitTask(request, options));
    SubmitSplitTask(request, options, return_count, add_result);
  });
  return results;
}

}  // namespace tenure::detail
