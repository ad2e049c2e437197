// Implements Publish, Lookup, Unpublish, GetActor and the listing of named actors.

#include "core_worker/api/named_objects.h"

#include <absl/strings/str_cat.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/interop.h>
#include <tenure/errors.h>

#include "common/types/name_validation.h"
#include "core_worker/api/object_conversion.h"
#include "core_worker/naming/publication_namespace.h"
#include "core_worker/runtime/exceptions.h"
#include "core_worker/runtime/session.h"
#include "core_worker/runtime/type_descriptor.h"

namespace tenure::detail {
namespace {

NameClient::LookupResult FindNamedObject(SessionGuard& guard, wire::NameSpace space,
                                         std::string_view name, NamespaceOption name_space,
                                         CallSite site) TENURE_REQUIRES_SESSION_LOCK {
  const auto operation =
      space == wire::NAMES_ACTORS ? wire::CallSiteInfo::GET_ACTOR : wire::CallSiteInfo::LOOKUP;
  const std::string scope(name_space.value_or(guard->core_worker().job().name_space));
  NameClient::LookupResult result = LookUpName(guard, {space, std::string(name), scope},
                                               guard->call_site_cache().Intern(site, operation));
  if (result.error) ThrowError(*result.error);
  return result;
}

void CheckBoundType(wire::NameSpace space, std::string_view name, const std::string& bound_type,
                    const TypeDescription& type) {
  const wire::TypeDescriptor requested = MakeTypeDescriptor(type);
  wire::TypeDescriptor bound;
  if (bound.ParseFromString(bound_type) && bound.hash() == requested.hash()) return;
  const bool is_actor = space == wire::NAMES_ACTORS;
  throw TypeMismatchError(
      absl::StrCat(is_actor ? "The actor \"" : "The object \"", std::string(name),
                   "\" does not have the requested type. Request it with the type and the "
                   "definitions that its creator was built with, or create it again.",
                   FormatTypeMismatch(is_actor ? "created as" : "published as", bound,
                                      "requested as", requested)));
}

// No C++ type has this name.
constexpr std::string_view kPythonTypeName = "a Python value";

struct PublishedObject {
  Handle ref;
  std::string encoded_type;
  wire::TypeDescriptor type;
};

PublishedObject FindPublishedObject(std::string_view name, CallSite site) {
  PublishedObject object;
  SessionGuard guard;
  const std::string name_space = GetPublicationNamespace(guard->core_worker().job().name_space);
  const auto result = FindNamedObject(guard, wire::NAMES_OBJECTS, name, name_space, site);
  object.encoded_type = result.type;
  object.type.ParseFromString(result.type);
  object.ref = Handle(&result.object[0]);
  return object;
}

// `type` is the C++ type, of either the object or the result.
Handle ConvertPublishedObject(std::string_view name, const Handle& ref, const TypeDescription& type,
                              interop::Language target, CallSite site) {
  const std::string error_prefix =
      absl::StrCat("The object \"", std::string(name), "\" cannot be converted from ",
                   target == interop::Language::kCpp ? "Python to C++: " : "C++ to Python: ");
  const std::optional<interop::CppType> parsed_type = interop::ParseCppType(type.name);
  // A standard type with a Serializer has a definition, and another encoding.
  if (!parsed_type || type.layout.find("struct ") != std::string_view::npos) {
    throw TypeMismatchError(
        absl::StrCat(error_prefix, std::string(type.name), " has no Python equivalent."));
  }
  return interop::ConvertObject(ref, *parsed_type, target, error_prefix, site);
}

// A null `name_space` means all.
std::vector<NamedActor> ListActors(const std::optional<std::string>& name_space) {
  SessionGuard guard;
  guard.UpdateTime();
  const auto result =
      guard.Await<NameClient::ListResult>([&](CoreWorker& core_worker, const auto& done) {
        core_worker.ListActorNamesAsync(name_space, done);
      });
  if (result.error) ThrowError(*result.error);
  std::vector<NamedActor> actors;
  for (const wire::ScopedName& name : result.names) {
    actors.push_back({name.name(), name.name_space()});
  }
  return actors;
}

wire::NameConflictPolicy ParseConflictPolicy(const ActorOptions& options) {
  if (options.get_if_exists && options.replace_existing) {
    throw UsageError(absl::StrCat("The actor \"", options.name,
                                  "\" has both GetIfExists and ReplaceExisting. Choose one."));
  }
  if (!options.get_if_exists && !options.replace_existing) return wire::NAME_CONFLICT_FAIL;
  if (options.name.empty()) {
    throw UsageError(absl::StrCat(options.get_if_exists ? "GetIfExists" : "ReplaceExisting",
                                  " needs a Name that is not empty."));
  }
  return options.get_if_exists ? wire::NAME_CONFLICT_GET_EXISTING : wire::NAME_CONFLICT_REPLACE;
}

}  // namespace

NameClient::LookupResult LookUpName(SessionGuard& guard, const NameClient::Name& name,
                                    CallSiteId site) {
  if (const auto error = ValidateName(name.text)) ThrowError(*error);
  if (const auto error = ValidateNamespace(name.name_space)) ThrowError(*error);
  guard.UpdateTime();
  return guard.Await<NameClient::LookupResult>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.LookUpNameAsync(name, site, done);
  });
}

ActorName MakeActorName(const ActorOptions& options, std::string_view class_name) {
  if (const auto error = ValidateName(options.name)) ThrowError(*error);
  if (const auto error = ValidateNamespace(options.name_space.value_or(""))) ThrowError(*error);
  if (options.metadata.size() > kMaxActorMetadataBytes) {
    throw UsageError(absl::StrCat("The metadata of the actor class ", std::string(class_name),
                                  " has ", options.metadata.size(), " bytes, and the limit is ",
                                  kMaxActorMetadataBytes, "."));
  }
  wire::TypeDescriptor type = MakeTypeDescriptor({class_name, {}});
  type.set_metadata(options.metadata);
  return {.name = options.name,
          .type = type.SerializeAsString(),
          .conflict_policy = ParseConflictPolicy(options)};
}

void CheckActorClass(std::string_view name, const std::string& bound_type,
                     std::string_view class_name) {
  CheckBoundType(wire::NAMES_ACTORS, name, bound_type, {class_name, {}});
}

ActorInfo MakeActorInfo(ObjectEntry& actor, const std::string& bound_type) {
  ActorInfo info;
  if (wire::TypeDescriptor type; type.ParseFromString(bound_type)) {
    info.class_name = type.name();
    info.metadata = type.metadata();
  }
  info.handle = Handle(&actor);  // last, since an exception must not destroy it under the lock
  return info;
}

ActorInfo FindActorInfo(std::string_view name, NamespaceOption name_space, CallSite site) {
  SessionGuard guard;
  const auto result = FindNamedObject(guard, wire::NAMES_ACTORS, name, name_space, site);
  return MakeActorInfo(result.object[0], result.type);
}

std::string GetJobNamespace() {
  const SessionGuard guard;
  return guard->core_worker().job().name_space;
}

std::vector<NamedActor> ListActorsInNamespace(NamespaceOption name_space) {
  return ListActors(name_space ? std::string(*name_space) : GetJobNamespace());
}

std::vector<NamedActor> ListActorsInAllNamespaces() { return ListActors(std::nullopt); }

void PublishValue(std::string_view name, const Handle& ref, const TypeDescription& type) {
  if (name.empty()) throw UsageError("Publish needs a name that is not empty.");
  if (const auto error = ValidateName(name)) ThrowError(*error);
  const std::string encoded_type = MakeTypeDescriptor(type).SerializeAsString();
  SessionGuard guard;
  ObjectEntry& entry = guard->GetEntry(ref.state());
  const auto error = guard.Await<ErrorPtr>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.PublishObjectAsync(std::string(name), encoded_type, entry, done);
  });
  if (error) ThrowError(*error);
}

Handle LookupValue(std::string_view name, const TypeDescription& type, CallSite site) {
  const PublishedObject object = FindPublishedObject(name, site);
  if (object.type.name() == kPythonTypeName) {
    return ConvertPublishedObject(name, object.ref, type, interop::Language::kCpp, site);
  }
  CheckBoundType(wire::NAMES_OBJECTS, name, object.encoded_type, type);
  return object.ref;
}

void PublishPythonValue(std::string_view name, const Handle& ref) {
  PublishValue(name, ref, {kPythonTypeName, {}});
}

Handle LookupPythonValue(std::string_view name, CallSite site) {
  const PublishedObject object = FindPublishedObject(name, site);
  if (object.type.name() == kPythonTypeName) return object.ref;
  return ConvertPublishedObject(name, object.ref, {object.type.name(), object.type.layout()},
                                interop::Language::kPython, site);
}

void UnpublishValue(std::string_view name) {
  if (const auto error = ValidateName(name)) ThrowError(*error);
  SessionGuard guard;
  guard.UpdateTime();
  const auto error = guard.Await<ErrorPtr>([&](CoreWorker& core_worker, const auto& done) {
    core_worker.UnpublishObjectAsync(std::string(name), done);
  });
  if (error) ThrowError(*error);
}

Handle FindActor(std::string_view name, std::string_view class_name, CallSite site) {
  SessionGuard guard;
  const auto result = FindNamedObject(guard, wire::NAMES_ACTORS, name, std::nullopt, site);
  CheckActorClass(name, result.type, class_name);
  return Handle(&result.object[0]);
}

}  // namespace tenure::detail
