#include "core_worker/interop/pickle_parser.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenure::interop {
namespace {

// The names and values of Python's pickletools.
enum class Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
  kNextBuffer = 0x97,
  kReadOnlyBuffer = 0x98,
};

// NumPy 2 renamed numpy.core to numpy._core.
constexpr std::pair<std::string_view, PythonValue::Global> kKnownGlobals[] = {
    {"tenure._core.restore_ref", PythonValue::Global::kRestoreRef},
    {"numpy.dtype", PythonValue::Global::kDtype},
    {"numpy.ndarray", PythonValue::Global::kNdarray},
    {"numpy.core.multiarray.scalar", PythonValue::Global::kScalar},
    {"numpy._core.multiarray.scalar", PythonValue::Global::kScalar},
    {"numpy.core.multiarray._reconstruct", PythonValue::Global::kReconstruct},
    {"numpy._core.multiarray._reconstruct", PythonValue::Global::kReconstruct},
    {"numpy.core.numeric._frombuffer", PythonValue::Global::kFromBuffer},
    {"numpy._core.numeric._frombuffer", PythonValue::Global::kFromBuffer},
};

std::string EscapePickleText(std::string_view text) {
  constexpr std::size_t kMaxLength = 100;
  return absl::CHexEscape(std::string(text.substr(0, kMaxLength)));
}

class PickleParser {
 public:
  PickleParser(std::span<const std::byte> pickle, std::span<detail::RefState* const> refs,
               std::span<const PythonValue::Bytes> buffers, PythonValueArena& arena)
      : reader_({pickle, {}, {}}), refs_(refs), buffers_(buffers), arena_(arena) {}

  PythonValue* Parse() {
    while (true) {
      const auto opcode = static_cast<Opcode>(reader_.ReadByte());
      if (opcode == Opcode::kStop) return Pop();
      if (!TryPushScalar(opcode) && !TryBuildCollection(opcode)) RunOtherOpcode(opcode);
    }
  }

 private:
  using Collection = PythonValue::Collection;
  using Elements = std::vector<PythonValue*>;

  bool TryPushScalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::kNone:
        return Push(PythonValue::None{});
      case Opcode::kNewTrue:
      case Opcode::kNewFalse:
        return Push(opcode == Opcode::kNewTrue);
      case Opcode::kBinInt1:
        return Push(ReadInteger(reader_, 1, /*is_signed=*/false));
      case Opcode::kBinInt2:
        return Push(ReadInteger(reader_, 2, /*is_signed=*/false));
      case Opcode::kBinInt:
        return Push(ReadInteger(reader_, 4, /*is_signed=*/true));
      case Opcode::kLong1:
        return Push(ReadLong(reader_.ReadByte()));
      case Opcode::kLong4:
        return Push(ReadLong(ReadNumber<std::uint32_t>(reader_)));
      case Opcode::kBinFloat:
        return Push(std::bit_cast<double>(__builtin_bswap64(ReadNumber<std::uint64_t>(reader_))));
      case Opcode::kShortBinUnicode:
        return Push(ReadText(reader_, reader_.ReadByte()));
      case Opcode::kBinUnicode:
        return Push(ReadText(reader_, ReadNumber<std::uint32_t>(reader_)));
      case Opcode::kBinUnicode8:
        return Push(ReadText(reader_, ReadNumber<std::uint64_t>(reader_)));
      case Opcode::kShortBinBytes:
        return Push(ReadByteString(reader_, reader_.ReadByte()));
      case Opcode::kBinBytes:
        return Push(ReadByteString(reader_, ReadNumber<std::uint32_t>(reader_)));
      case Opcode::kBinBytes8:
      case Opcode::kByteArray8:
        return Push(ReadByteString(reader_, ReadNumber<std::uint64_t>(reader_)));
      case Opcode::kNextBuffer:
        return Push(TakeBuffer());
      default:
        return false;
    }
  }

  bool TryBuildCollection(Opcode opcode) {
    using enum Collection::Kind;
    switch (opcode) {
      case Opcode::kEmptyList:
        return Push(Collection{kList, {}});
      case Opcode::kEmptyDict:
        return Push(Collection{kDict, {}});
      case Opcode::kEmptySet:
        return Push(Collection{kSet, {}});
      case Opcode::kEmptyTuple:
        return Push(Collection{kTuple, {}});
      case Opcode::kTuple1:
        return Push(Collection{kTuple, PopElements(1)});
      case Opcode::kTuple2:
        return Push(Collection{kTuple, PopElements(2)});
      case Opcode::kTuple3:
        return Push(Collection{kTuple, PopElements(3)});
      case Opcode::kTuple:
        return Push(Collection{kTuple, PopToMark()});
      case Opcode::kFrozenSet:
        return Push(Collection{kSet, PopToMark()});
      case Opcode::kAppend:
        return ExtendTop(kList, PopElements(1));
      case Opcode::kAppends:
        return ExtendTop(kList, PopToMark());
      case Opcode::kSetItem:
        return ExtendTop(kDict, PopElements(2));
      case Opcode::kSetItems:
        return ExtendTop(kDict, PopToMark());
      case Opcode::kAddItems:
        return ExtendTop(kSet, PopToMark());
      default:
        return false;
    }
  }

  void RunOtherOpcode(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto:
        reader_.ReadByte();
        return;
      case Opcode::kFrame:
        reader_.ReadBytes(sizeof(std::uint64_t));
        return;
      case Opcode::kReadOnlyBuffer:
        return;
      case Opcode::kMark:
        return marks_.push_back(stack_.size());
      case Opcode::kMemoize:
        return memo_.push_back(&GetTop());
      case Opcode::kBinGet:
        return stack_.push_back(GetElement(memo_, reader_.ReadByte()));
      case Opcode::kLongBinGet:
        return stack_.push_back(GetElement(memo_, ReadNumber<std::uint32_t>(reader_)));
      case Opcode::kStackGlobal:
        return PushGlobal(PopElements(2));
      case Opcode::kReduce:
        return CallGlobal(PopElements(2));
      case Opcode::kBuild:
        return SetStateOfTop(Pop());
      default:
        ThrowUnconvertible("a pickled object");
    }
  }

  void PushGlobal(const Elements& parts) {
    const std::string name = EscapePickleText(Get<PythonValue::Text>(parts, 0).utf8) + "." +
                             EscapePickleText(Get<PythonValue::Text>(parts, 1).utf8);
    for (const auto& [known_name, global] : kKnownGlobals) {
      if (name == known_name) return stack_.push_back(arena_.Add(global));
    }
    // Such a pickle names the function that rebuilds the class, which means nothing to the user.
    if (name.starts_with("cloudpickle.")) {
      ThrowUnconvertible("a function, a class or an instance of a user-defined class");
    }
    ThrowUnconvertible("an object that is pickled as " + name);
  }

  void CallGlobal(const Elements& call) {
    const Elements& arguments = Get<Collection>(call, 1).elements;
    switch (Get<PythonValue::Global>(call, 0)) {
      case PythonValue::Global::kRestoreRef:
        Push(GetElement(refs_, static_cast<std::size_t>(Get<PythonValue::Integer>(arguments, 0))));
        return;
      case PythonValue::Global::kDtype:
        Push(ParseDtype(Get<PythonValue::Text>(arguments, 0).utf8));
        return;
      case PythonValue::Global::kScalar:
        return PushNumpyScalar(Get<NumberType>(arguments, 0),
                               Get<PythonValue::Bytes>(arguments, 1));
      case PythonValue::Global::kFromBuffer:
        Push(MakeArray(arguments, /*bytes_index=*/0, /*dtype_index=*/1, /*shape_index=*/2));
        return;
      case PythonValue::Global::kReconstruct:
        Push(PythonValue::Array{});  // BUILD sets its contents
        return;
      case PythonValue::Global::kNdarray:
        ThrowUnconvertible("a pickled object");
    }
  }

  void SetStateOfTop(PythonValue* state_value) {
    const Elements state = Get<Collection>({state_value}, 0).elements;
    PythonValue& target = GetTop();
    if (target.GetIf<PythonValue::Array>() != nullptr) {
      target.data = MakeArray(state, /*bytes_index=*/4, /*dtype_index=*/2, /*shape_index=*/1);
    } else if (target.GetIf<NumberType>() == nullptr) {
      ThrowUnconvertible("a pickled object");
    } else if (Get<PythonValue::Text>(state, 1).utf8 == ">") {
      ThrowUnconvertible("a big-endian dtype");
    }
  }

  void PushNumpyScalar(NumberType dtype, const PythonValue::Bytes& bytes) {
    detail::Reader reader({bytes.data, {}, {}});
    if (dtype.kind == 'b') {
      Push(reader.ReadBool());
    } else if ((dtype.kind == 'i' || dtype.kind == 'u') && dtype.size <= sizeof(std::int64_t)) {
      Push(ReadInteger(reader, dtype.size, dtype.kind == 'i'));
    } else if (dtype == NumberType{'f', sizeof(float)}) {
      Push(static_cast<double>(ReadNumber<float>(reader)));
    } else if (dtype == NumberType{'f', sizeof(double)}) {
      Push(ReadNumber<double>(reader));
    } else {
      ThrowUnconvertible("a " + FormatNumberType(dtype) + " scalar");
    }
  }

  // `code` is a kind and a size, such as "f4".
  static NumberType ParseDtype(std::string_view code) {
    constexpr unsigned kMaxSize = 16;
    unsigned size = 0;
    if (code.find_first_of("biufc") != 0 || !absl::SimpleAtoi(std::string(code.substr(1)), &size) ||
        size == 0 || size > kMaxSize) {
      ThrowUnconvertible("the NumPy dtype '" + EscapePickleText(code) + "'");
    }
    return {code[0], static_cast<std::uint8_t>(size)};
  }

  static PythonValue::Array MakeArray(const Elements& fields, std::size_t bytes_index,
                                      std::size_t dtype_index, std::size_t shape_index) {
    return {Get<PythonValue::Bytes>(fields, bytes_index), Get<NumberType>(fields, dtype_index),
            static_cast<std::uint32_t>(Get<Collection>(fields, shape_index).elements.size())};
  }

  PythonValue::Integer ReadLong(std::size_t size) {
    if (size >= sizeof(PythonValue::Integer)) ThrowUnconvertible("an int of 120 bits or more");
    return ReadInteger(reader_, size, /*is_signed=*/true);
  }

  PythonValue::Bytes TakeBuffer() {
    ++used_buffer_count_;
    return GetElement(buffers_, used_buffer_count_ - 1);
  }

  template <class Range>
  static const typename Range::value_type& GetElement(const Range& range, std::size_t index) {
    if (index >= range.size()) detail::ThrowMalformed("a pickle has an index that is out of range");
    return range[index];
  }

  template <class T>
  static const T& Get(const Elements& elements, std::size_t index) {
    const T* const value = GetElement(elements, index)->GetIf<T>();
    if (value == nullptr) ThrowUnconvertible("a pickled object");
    return *value;
  }

  // This and ExtendTop return true, which means that the opcode is handled.
  template <class T>
  bool Push(T data) {
    stack_.push_back(arena_.Add(std::move(data)));
    return true;
  }

  bool ExtendTop(Collection::Kind kind, const Elements& elements) {
    auto* const target = std::get_if<Collection>(&GetTop().data);
    const bool has_unpaired_key = kind == Collection::Kind::kDict && elements.size() % 2 != 0;
    if (target == nullptr || target->kind != kind || has_unpaired_key) {
      detail::ThrowMalformed("a pickle adds invalid items to a container");
    }
    target->elements.insert(target->elements.end(), elements.begin(), elements.end());
    return true;
  }

  PythonValue& GetTop() { return *GetElement(stack_, stack_.size() - 1); }
  PythonValue* Pop() { return PopElements(1)[0]; }

  Elements PopElements(std::size_t count) {
    if (count > stack_.size()) detail::ThrowMalformed("a pickle's stack underflows");
    Elements elements(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return elements;
  }

  Elements PopToMark() {
    const std::size_t mark = GetElement(marks_, marks_.size() - 1);
    marks_.pop_back();
    return PopElements(stack_.size() - mark);
  }

  detail::Reader reader_;
  const std::span<detail::RefState* const> refs_;
  const std::span<const PythonValue::Bytes> buffers_;
  std::size_t used_buffer_count_ = 0;
  PythonValueArena& arena_;
  Elements stack_;
  Elements memo_;
  std::vector<std::size_t> marks_;  // indexes into `stack_`
};

}  // namespace

PythonValue* ParsePickle(std::span<const std::byte> pickle, std::span<detail::RefState* const> refs,
                         std::span<const PythonValue::Bytes> buffers, PythonValueArena& arena) {
  return PickleParser(pickle, refs, buffers, arena).Parse();
}

}  // namespace tenure::interop
