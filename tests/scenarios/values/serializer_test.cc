// Serializer<T>, Protobuf messages and uninitialized arrays, across processes.

#include <numeric>

#include "tests/support/ipc/probe.pb.h"
#include "tests/support/scenario/scenario.h"

namespace {

// It has no default constructor, and stands for another library's class.
class Image {
 public:
  Image(int width, tenure::Array<float> pixels) : width_(width), pixels_(std::move(pixels)) {}
  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] const tenure::Array<float>& pixels() const { return pixels_; }

 private:
  int width_;
  tenure::Array<float> pixels_;
};

// Its Serializer stores the number as an object of its own.
struct BoxedNumber {
  int number;
};

struct Tree {
  int number;
  std::vector<Tree> children;
};

int encode_count = 0;

}  // namespace

template <>
struct tenure::Serializer<Image> {
  struct Encoded {
    int width;
    Array<float> pixels;
  };
  static Encoded Encode(const Image& image) {
    ++encode_count;
    if (image.width() < 0) throw std::invalid_argument("negative width");
    return {image.width(), image.pixels()};
  }
  static Image Decode(Encoded encoded) { return {encoded.width, std::move(encoded.pixels)}; }
};

template <>
struct tenure::Serializer<BoxedNumber> {
  static ObjectRef<int> Encode(const BoxedNumber& boxed) { return Put(boxed.number); }
  static BoxedNumber Decode(const ObjectRef<int>& ref) { return {Get(ref)}; }
};

template <>
struct tenure::Serializer<Tree> {
  using Encoded = std::pair<std::string, std::vector<Tree>>;
  static Encoded Encode(const Tree& tree) { return {std::to_string(tree.number), tree.children}; }
  static Tree Decode(Encoded encoded) {
    return {std::stoi(encoded.first), std::move(encoded.second)};
  }
};

namespace tenure::scenarios {
namespace {

using Serializers = OneNode;

Image MakeImage(int width) {
  ArrayBuilder<float> pixels(static_cast<std::size_t>(width) * width, kUninitialized);
  std::iota(pixels.begin(), pixels.end(), 0.0F);
  return {width, std::move(pixels).Seal()};
}

struct Album {
  std::string title;
  std::vector<Image> images;
};

float GetLastPixel(const Album& album) { return album.images.back().pixels().back(); }

BoxedNumber IncrementBoxed(BoxedNumber boxed) { return {boxed.number + 1}; }

probe::TestMessage IncrementMessage(probe::TestMessage message) {
  message.set_number(message.number() + 1);
  return message;
}

TEST_F(Serializers, ValueCrossesAsArgumentAndResult) {
  const Image image = Await(Task<MakeImage>().Remote(300));
  EXPECT_EQ(image.width(), 300);
  EXPECT_EQ(Await(Task<GetLastPixel>().Remote(Album{"a", {MakeImage(2), image}})), 300 * 300 - 1);
}

TEST_F(Serializers, EncodeRunsOnceAndArraysAreReadInPlace) {
  const Image image = MakeImage(300);
  encode_count = 0;
  const ObjectRef<Image> ref = Put(image);
  EXPECT_EQ(encode_count, 1);
  EXPECT_EQ(Get(ref).pixels().data(), Get(ref).pixels().data());
}

TEST_F(Serializers, RefThatOnlyTheEncodingHoldsIsCounted) {
  EXPECT_EQ(Await(Task<IncrementBoxed>().Remote(BoxedNumber{41})).number, 42);
}

TEST_F(Serializers, RecursiveTypeKeepsItsOrder) {
  const Tree tree = Get(Put(Tree{1, {{2, {{3, {}}}}, {4, {}}}}));
  EXPECT_EQ(tree.children.at(0).children.at(0).number, 3);
  EXPECT_EQ(tree.children.at(1).number, 4);
}

TEST_F(Serializers, ExceptionFromEncodeReachesTheCaller) {
  EXPECT_THROW(Put(std::vector{MakeImage(300), Image(-1, {})}), std::invalid_argument);
}

TEST_F(Serializers, LayoutNamesTheEncodedType) {
  EXPECT_THAT(detail::ValueType<Image>().layout, AllOf(HasSubstr("encoded"), HasSubstr("width")));
}

TEST_F(Serializers, ProtobufMessageCrossesAsItIs) {
  probe::TestMessage message;
  message.set_number(1);
  message.set_text(std::string(kLarge, 'x'));
  const probe::TestMessage result = Await(Task<IncrementMessage>().Remote(message));
  EXPECT_EQ(result.number(), 2);
  EXPECT_EQ(result.text(), message.text());
  EXPECT_THAT(Get(Put(std::vector<probe::TestMessage>(3))), SizeIs(3));
}

}  // namespace
}  // namespace tenure::scenarios
