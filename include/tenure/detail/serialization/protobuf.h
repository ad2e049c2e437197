#pragma once

// The Serializer of Protobuf messages, which are detected by their members, so that no program
// needs Protobuf's headers.

#include <tenure/detail/serialization/type_traits.h>
#include <tenure/errors.h>
#include <tenure/serializer.h>

#include <string>

namespace tenure {
namespace detail {

template <class T>
concept ProtobufMessage = requires(T& message, std::string bytes) {
  T::default_instance();
  message.SerializePartialToString(&bytes);
  message.ParsePartialFromString(bytes);
} && !HasFieldsHook<T>;

}  // namespace detail

// The Partial functions accept a message that lacks a required field, as copying it does.
template <detail::ProtobufMessage Message>
struct Serializer<Message> {
  static std::string Encode(const Message& message) {
    std::string bytes;
    if (!message.SerializePartialToString(&bytes)) {
      throw UsageError("Cannot serialize a " + std::string(message.GetTypeName()) + " of " +
                       std::to_string(message.ByteSizeLong()) +
                       " bytes: Protobuf's limit is 2 GiB.");
    }
    return bytes;
  }

  static Message Decode(const std::string& bytes) {
    Message message;
    if (!message.ParsePartialFromString(bytes)) {
      throw Error("Cannot parse a " + std::string(message.GetTypeName()) +
                  ". Protobuf rejects a string field that is not UTF-8, and over 100 levels of "
                  "nesting.");
    }
    return message;
  }
};

}  // namespace tenure
