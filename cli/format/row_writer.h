#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>

#include "cli/state/reference_row.h"

namespace tenure::cli {

// Formats rows as lines of text, caching what repeats between rows.
class RowWriter {
 public:
  virtual ~RowWriter() = default;

  // The result is valid until the next call.
  virtual const std::string& FormatRow(const Row& row) = 0;

 protected:
  // Returns the text cached for `key`, calling `make` on the first use.
  template <class Key, class Make>
  static const std::string& GetOrFormat(absl::flat_hash_map<Key, std::string>& cache,
                                        const Key& key, const Make& make) {
    const auto [it, is_new] = cache.try_emplace(key);
    if (is_new) it->second = make();
    return it->second;
  }
};

}  // namespace tenure::cli
