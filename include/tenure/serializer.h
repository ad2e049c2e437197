#pragma once

namespace tenure {

// Specialize it, before the first use of `T` with Tenure, for a type that cannot have a
// TenureFields hook:
//
//   template <>
//   struct tenure::Serializer<Image> {
//     static Encoded Encode(const Image& image);
//     static Image Decode(Encoded encoded);
//   };
//
// `Encoded` is any other serializable type. An Array in it is read in place, and a ref in it is
// counted. Encode runs once each time that a value is written.
template <class T>
struct Serializer {
  using NotSpecialized = void;
};

}  // namespace tenure
