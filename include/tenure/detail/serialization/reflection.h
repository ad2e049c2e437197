#pragma once

// Accesses the fields of an aggregate. Boost.PFR binds them, but they are counted here: PFR's own
// count takes compile time in proportion to sizeof(T), and is wrong for a member that is a C array.

#include <cstddef>
#include <tenure/third_party/pfr/core.hpp>
#include <type_traits>
#include <utility>

namespace tenure::detail {

template <class... Types>
struct TypeList {};

// The limit of Boost.PFR.
inline constexpr std::size_t kMaxFields = 100;

// One initializer of an aggregate: for a field, or for one element of a C array.
template <std::size_t>
struct AnyInitializer {
  template <class Field>
  operator Field() const&& {  // NOLINT(google-explicit-constructor): it stands in for any type
    __builtin_unreachable();
  }
};

template <class Derived>
struct AnyBase {
  template <class Base>
    requires(std::is_base_of_v<Base, Derived> && !std::is_same_v<Base, Derived>)
  operator Base() const&&;  // NOLINT(google-explicit-constructor): it stands in for any type
  template <class Other>
    requires(!std::is_base_of_v<Other, Derived>)
  operator Other() const&& = delete;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wconversion"

template <class T, std::size_t... I>
constexpr bool AcceptsInitializers(std::index_sequence<I...> /*indices*/) {
  return requires { T{AnyInitializer<I>{}...}; };
}

// Empty braces initialize a whole field, even a C array.
template <class T, std::size_t... I, std::size_t... J>
constexpr bool AcceptsEmptyBraces(std::index_sequence<I...> /*before*/,
                                  std::index_sequence<J...> /*after*/) {
  return requires { T{AnyInitializer<I>{}..., {}, AnyInitializer<J>{}...}; };
}

template <class T, std::size_t... I>
constexpr bool AcceptsBaseInitializer(std::index_sequence<I...> /*after*/) {
  return requires { T{AnyBase<T>{}, AnyInitializer<I>{}...}; };
}

#pragma GCC diagnostic pop

template <class T>
struct InitializerCountProbe {
  template <std::size_t N>
  static constexpr bool kAccepts = AcceptsInitializers<T>(std::make_index_sequence<N>{});
};

template <class T, std::size_t Before>
struct EmptyBracesProbe {
  template <std::size_t N>
  static constexpr bool kAccepts =
      AcceptsEmptyBraces<T>(std::make_index_sequence<Before>{}, std::make_index_sequence<N>{});
};

// Returns the maximum N that `Probe` accepts, given that it accepts `Low`.
template <class Probe, std::size_t Low, std::size_t Step = 1>
constexpr std::size_t SearchExponentially() {
  if constexpr (Probe::template kAccepts<Low + Step>) {
    return SearchExponentially<Probe, Low + Step, Step * 2>();
  } else if constexpr (Step > 1) {
    return SearchExponentially<Probe, Low>();
  } else {
    return Low;
  }
}

inline constexpr std::size_t kNoneAccepted = ~std::size_t{0};

// Too few initializers are also rejected, if a field has no default constructor.
template <class Probe, std::size_t Limit, std::size_t Low = 0>
constexpr std::size_t FindMaxAccepted() {
  if constexpr (Probe::template kAccepts<Low>) {
    return SearchExponentially<Probe, Low>();
  } else if constexpr (Low < Limit && Low < kMaxFields) {
    return FindMaxAccepted<Probe, Limit, Low + 1>();
  } else {
    return kNoneAccepted;
  }
}

template <class T>
inline constexpr std::size_t kInitializerCount =
    FindMaxAccepted<InitializerCountProbe<T>, kMaxFields>();

// The number of fields whose first initializer has the index `At` or greater.
template <class T, std::size_t At = 0>
constexpr std::size_t CountFields() {
  if constexpr (At == kInitializerCount<T>) {
    return 0;
  } else if constexpr (constexpr std::size_t kRemaining = kInitializerCount<T> - At - 1;
                       EmptyBracesProbe<T, At>::template kAccepts<kRemaining>) {
    return 1 + CountFields<T, At + 1>();
  } else {
    constexpr std::size_t kAfter = FindMaxAccepted<EmptyBracesProbe<T, At>, kRemaining>();
    return 1 +
           CountFields<T, kInitializerCount<T> - (kAfter == kNoneAccepted ? kRemaining : kAfter)>();
  }
}

// An aggregate with no base class, no reference member and at most kMaxFields fields.
template <class T>
constexpr bool IsReflectable() {
  // NOLINTNEXTLINE(bugprone-branch-clone): kInitializerCount requires an aggregate
  if constexpr (!std::is_class_v<T> || !std::is_aggregate_v<T>) {
    return false;
  } else if constexpr (kInitializerCount<T> == kNoneAccepted || kInitializerCount<T> == 0) {
    return false;
  } else {
    constexpr bool kMayContainReference = !std::is_move_assignable_v<T> &&
                                          !std::is_standard_layout_v<T> &&
                                          !std::is_default_constructible_v<T>;
    return !kMayContainReference &&
           !AcceptsBaseInitializer<T>(std::make_index_sequence<kInitializerCount<T> - 1>{}) &&
           CountFields<T>() <= kMaxFields;
  }
}

// Returns visit(field...).
template <class T, class Visit>
constexpr auto VisitFields(T& aggregate, Visit&& visit) {
  namespace pfr = tenure_boost::pfr::detail;
  constexpr std::size_t kCount = CountFields<std::remove_const_t<T>>();
  auto fields = pfr::tie_as_tuple(aggregate, pfr::size_t_<kCount>{});
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return visit(pfr::sequence_tuple::get<I>(fields)...);
  }(std::make_index_sequence<kCount>{});
}

struct ListTypes {
  template <class... Fields>
  constexpr TypeList<std::remove_cv_t<Fields>...> operator()(Fields&... /*fields*/) const {
    return {};
  }
};

template <class T>
using FieldTypes = decltype(VisitFields(std::declval<const T&>(), ListTypes{}));

}  // namespace tenure::detail
