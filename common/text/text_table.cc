#include "common/text/text_table.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/text/escape.h"

namespace tenure {
namespace {

std::size_t CountCharacters(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

TextTable::TextTable(const std::vector<Column>& columns) : widths_(columns.size()) {
  std::vector<std::string> headings;
  for (const Column& column : columns) {
    aligns_.push_back(column.align);
    headings.push_back(column.heading);
  }
  AddRow(headings);
}

void TextTable::AddRow(const std::vector<std::string>& cells) {
  std::vector<std::string>& line = lines_.emplace_back();
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::size_t width = CountCharacters(line.emplace_back(EscapeForTerminal(cells[i])));
    const bool spans_columns = i + 1 == cells.size() && cells.size() < widths_.size();
    if (!spans_columns) widths_.at(i) = std::max(widths_.at(i), width);
  }
}

std::string TextTable::ToString(const std::string& indent) const {
  std::string text;
  for (const std::vector<std::string>& cells : lines_) {
    std::string line = indent;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(widths_[i] - std::min(widths_[i], CountCharacters(cells[i])), ' ');
      line += (aligns_[i] == Align::kLeft ? cells[i] + padding : padding + cells[i]) + "  ";
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

}  // namespace tenure
