#pragma once

#include <memory>

namespace tenure::detail {

// A copy-on-write `Options` that is null until an option is set, so that a builder with default
// options allocates nothing. While a copy is held, an equal get() implies equal options.
template <class Options>
class SharedOptions {
 public:
  [[nodiscard]] const Options* get() const { return options_.get(); }

  Options& GetMutable() {
    if (options_ == nullptr) {
      options_ = std::make_shared<Options>();
    } else if (options_.use_count() > 1) {
      options_ = std::make_shared<Options>(*options_);
    }
    return *options_;
  }

 private:
  std::shared_ptr<Options> options_;
};

}  // namespace tenure::detail
