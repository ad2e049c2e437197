#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenure {

// Lines of text in columns that are as wide as their widest cell.
class TextTable {
 public:
  enum class Align : std::uint8_t { kLeft, kRight };
  struct Column {
    std::string heading;
    Align align = Align::kLeft;
  };

  explicit TextTable(const std::vector<Column>& columns);

  // Escapes `cells` with EscapeForTerminal. If there are fewer cells than columns, the last cell
  // spans the remaining columns.
  void AddRow(const std::vector<std::string>& cells);
  [[nodiscard]] std::string ToString(const std::string& indent = "") const;

 private:
  std::vector<Align> aligns_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> lines_;
};

}  // namespace tenure
