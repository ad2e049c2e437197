#include "core_worker/api/object_conversion.h"

#include <tenure/detail/serialization/codec.h>
#include <tenure/errors.h>

#include <optional>
#include <string_view>
#include <utility>

#include "core_worker/interop/cpp_to_python.h"
#include "core_worker/interop/python_to_cpp.h"
#include "core_worker/interop/python_value_parser.h"

namespace tenure::interop {
namespace {

// The name of the type, the target, and the prefix of an error's message.
using ConversionRequest = std::tuple<std::string, Language, std::string>;

ValueBuffer ConvertValue(const detail::IncomingValue& value, const CppType& type, Language target,
                         RefConverter convert_ref, const std::string& error_prefix) {
  ValueBuffer output;
  if (target == Language::kCpp) {
    AppendAsCpp(value, type, convert_ref, error_prefix, output);
    return output;
  }
  detail::Reader input(value);
  output = ConvertToPython(input, type, convert_ref);
  input.Finish();
  return output;
}

void RunConversionTask(void* /*context*/, detail::Invocation& call) {
  const auto request = detail::Decode<ConversionRequest>(call.GetArguments());
  const std::optional<CppType> type = ParseCppType(std::get<0>(request));
  if (!type) detail::ThrowMalformed("a conversion has an invalid type");
  const Language target = std::get<1>(request);
  const std::string& error_prefix = std::get<2>(request);
  RefConversionTasks tasks;
  const auto convert_ref = [&](detail::RefState* ref, const CppType& ref_type) {
    return tasks.Convert(ref, ref_type, target, error_prefix);
  };
  const ValueBuffer output =
      ConvertValue(call.GetDependency(0), *type, target, convert_ref, error_prefix);
  SendValue(output.GetView(), [&call](const detail::OutgoingValue& value) { call.Return(value); });
}

const detail::Function* GetConversionFunction() {
  static constexpr const char* kName = "tenure::ConvertObject";
  static const detail::Function* const kFunction = detail::RegisterFunction(
      {.kind = detail::FunctionKind::kTask,
       .symbol = kName,
       .module = "tenure",
       .context = nullptr,
       .invoke = &RunConversionTask,
       .get_name = [](void* /*context*/) { return std::string(kName); },
       .describe_signature = [](void* /*context*/, auto receive) { receive({kName, {}}); }});
  return kFunction;
}

detail::Handle SubmitConversionTask(detail::RefState* ref, const ConversionRequest& request) {
  detail::TaskOptions options;
  options.cpus = 0;
  return detail::Encode(request, [&](const detail::OutgoingValue& arguments) {
    return detail::SubmitTask(
        {detail::PrepareFunction(GetConversionFunction()), arguments, {&ref, 1}, CallSite()},
        options);
  });
}

}  // namespace

void AppendAsCpp(const detail::IncomingValue& value, const CppType& type, RefConverter convert_ref,
                 const std::string& error_prefix, ValueBuffer& output) {
  try {
    PythonValueParser parser(value);
    ConvertToCpp(parser.ReadValue(), type, convert_ref, output);
    parser.Finish();
  } catch (const TypeMismatchError& error) {
    // The conversion of a nested ref has added the prefix already.
    if (std::string_view(error.what()).starts_with(error_prefix)) throw;
    throw TypeMismatchError(error_prefix + error.what() + ".");
  }
}

detail::Handle ConvertObject(const detail::Handle& ref, const CppType& type, Language target,
                             const std::string& error_prefix, CallSite site) {
  if (type.kind == CppType::Kind::kVoid) return ref;
  const auto convert_ref = [&](detail::RefState* nested, const CppType& nested_type) {
    return ConvertObject(detail::Handle(nested), nested_type, target, error_prefix, site);
  };
  ValueBuffer output;
  detail::GetValues({&ref, 1}, detail::kNoTimeout, [&](const detail::IncomingValue& value) {
    output = ConvertValue(value, type, target, convert_ref, error_prefix);
  });
  return SendValue(output.GetView(), [site](const detail::OutgoingValue& value) {
    return detail::PutValue(value, site);
  });
}

void RefConversionTasks::RegisterFunction() { GetConversionFunction(); }

detail::Handle RefConversionTasks::Convert(detail::RefState* ref, const CppType& type,
                                           Language target, const std::string& error_prefix) {
  if (type.kind == CppType::Kind::kVoid) return detail::Handle(ref);
  detail::Handle& converted = converted_refs_[{ref->id, type.name, target}];
  if (converted.state() == nullptr) {
    converted = SubmitConversionTask(ref, {type.name, target, error_prefix});
    const Language source = target == Language::kCpp ? Language::kPython : Language::kCpp;
    converted_refs_[{converted.id(), type.name, source}] = detail::Handle(ref);
  }
  return converted;
}

}  // namespace tenure::interop
