#include "weft/data/readers/csv_rows.h"

#include <csv.h>
#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/json.h"
#include "weft/base/limits.h"

namespace weft {
namespace {

/// Text has no zero byte, so this divides nothing.
constexpr char no_delimiter = '\0';

/// Without case, outer spaces and invisible characters.
std::string column_name(const std::string& cell) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(cell.c_str())), std::free);
  std::string name = folded ? reinterpret_cast<const char*>(folded.get()) : cell;
  name.erase(name.find_last_not_of(" \t\n") + 1);
  return name.erase(0, name.find_first_not_of(" \t\n"));
}

/// Up to the last cell that is not blank.
size_t filled_width(const std::vector<std::string>& cells) {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].find_first_not_of(" \t") == std::string::npos) --width;
  return width;
}

/// Takes it off the text, with its line break.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
  text.remove_prefix(line.size());
  return line;
}

}  // namespace

struct CsvDialect {
  char delimiter = no_delimiter;
  /// Whether the spaces around a cell are only for looks. Spreadsheets do not quote those that belong to it.
  bool is_padded = false;
};

/// libcsv, a row at a time.
class CsvParser {
 public:
  using Cells = std::vector<std::string>;

  explicit CsvParser(CsvDialect dialect) {
    csv_init(&parser_, strict);
    csv_set_delim(&parser_, dialect.delimiter);
    csv_set_blk_size(&parser_, 1 << 16);
    if (dialect.is_padded) {
      csv_set_space_func(&parser_, [](unsigned char letter) { return letter == ' ' ? 1 : 0; });
    } else {
      csv_set_space_func(&parser_, [](unsigned char /*letter*/) { return 0; });
    }
  }
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser() { csv_free(&parser_); }

  /// Of at most one line. False if a quoted cell goes on after its closing quote.
  bool read(std::string_view text) {
    while (text.remove_prefix(parse(text)), !text.empty()) {
      if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
      if (parser_.quoted != 0) return false;
      // A quote within a cell that did not start with one can only stand for itself.
      csv_set_opts(&parser_, CSV_REPALL_NL);
      text.remove_prefix(parse(text.substr(0, 1)));
      csv_set_opts(&parser_, strict);
    }
    return true;
  }

  /// False if a quote is still open.
  bool finish() { return csv_fini(&parser_, add_cell, end_row, this) == 0; }

  /// The row that has just ended, if one has.
  std::optional<Cells> take() {
    return std::exchange(has_ended_, false) ? std::optional(std::exchange(cells_, {})) : std::nullopt;
  }

  /// Of the row so far.
  const Cells& cells() const { return cells_; }

 private:
  static constexpr unsigned char strict = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL;

  static void add_cell(void* text, size_t size, void* self) {
    static_cast<CsvParser*>(self)->cells_.emplace_back(std::string_view(static_cast<const char*>(text), size));
  }
  static void end_row(int /*ending*/, void* self) { static_cast<CsvParser*>(self)->has_ended_ = true; }
  size_t parse(std::string_view text) { return csv_parse(&parser_, text.data(), text.size(), add_cell, end_row, this); }

  csv_parser parser_{};
  Cells cells_;
  bool has_ended_ = false;
};

namespace {

struct CsvHeader {
  size_t offset = 0;
  int64_t line = 1;
  CsvDialect dialect;
  /// How many wanted columns it names, and then its width.
  std::pair<size_t, size_t> merit;
};

/// A title or a note is narrower than the header, or a blank row parts them.
CsvHeader find_header(std::string_view start, char delimiter, const std::vector<std::string>& wanted) {
  constexpr int64_t most_lines = 30;
  CsvHeader best;
  size_t widest_above = 0;
  std::string_view rest = start;
  for (int64_t line = 1; line <= most_lines && !rest.empty(); ++line) {
    const size_t offset = start.size() - rest.size();
    const std::string_view text = take_line(rest);
    const bool is_padded =
        text.find(delimiter) != text.npos && std::ranges::adjacent_find(text, [&](char letter, char next) {
                                               return letter == delimiter && next != ' ';
                                             }) == text.end();
    CsvParser parser({delimiter, is_padded});
    parser.read(text);
    parser.finish();
    const size_t width = filled_width(parser.cells());
    const size_t named = std::ranges::count_if(
        parser.cells(), [&](const std::string& cell) { return std::ranges::count(wanted, column_name(cell)) > 0; });
    const std::pair merit(named, named > 0 ? width : std::min<size_t>(width, 2));
    if (width > widest_above && merit > best.merit) best = {offset, line, {delimiter, is_padded}, merit};
    widest_above = width == 0 ? 0 : std::max(widest_above, width);
    // The next lines may lie within a cell.
    if (std::ranges::count(text, '"') % 2 == 1) break;
  }
  return best;
}

}  // namespace

CsvRows::CsvRows(TextReader& text, std::span<const std::string> wanted)
    : text_(text), wanted_(wanted.begin(), wanted.end()) {
  std::erase(wanted_, "");
  std::vector<std::string> names;
  for (const std::string& name : wanted_) names.push_back(column_name(name));
  CsvHeader header;
  for (const char delimiter : {no_delimiter, '\t', ',', ';', '|'}) {
    const CsvHeader found = find_header(text.peek(), delimiter, names);
    const bool is_earlier = found.merit == header.merit && found.line < header.line;
    if (found.merit > header.merit || is_earlier) header = found;
  }
  parser_ = std::make_unique<CsvParser>(header.dialect);
  title_bytes_ = header.offset;
  line_ = row_line_ = header.line;
  if (text.peek().find_first_not_of(" \t\n,;") < header.offset && header.merit.first > 0)
    tell(fmt::format("{}: line {} is the header, and what stands above it is left out", text.name(), header.line));
}

CsvRows::~CsvRows() = default;

std::string CsvRows::next_block() {
  while (records_.empty() && !text_.peek().empty()) {
    const std::string block = text_.next_block();
    for (auto rest = std::string_view(block).substr(std::exchange(title_bytes_, 0)); !rest.empty();)
      read_line(take_line(rest));
    if (!text_.peek().empty()) continue;
    if (!parser_->finish()) {
      refuse("{}: line {}: opens a quote that is never closed; mend the row, or fetch the file again if it is cut off",
             text_.name(), row_line_);
    }
    read_line({});
  }
  return std::exchange(records_, {});
}

void CsvRows::read_line(std::string_view line) {
  if (!parser_->read(line)) {
    refuse(
        "{}: line {}: a quoted cell goes on after its closing quote; quote the whole cell, and double each quote in it",
        text_.name(), line_ == row_line_ ? fmt::to_string(line_) : fmt::format("{} to {}", row_line_, line_));
  }
  if ((row_bytes_ += line.size()) > longest_record) {
    refuse("{}: line {}: the row is over {} long; close its quotes, or split it", text_.name(), row_line_,
           format_bytes(longest_record));
  }
  if (line.ends_with('\n')) ++line_;
  const std::optional<Cells> cells = parser_->take();
  if (!cells) return;
  if (filled_width(*cells) > 0) names_.empty() ? take_header(*cells) : take_row(*cells);
  row_line_ = line_;
  row_bytes_ = 0;
}

void CsvRows::take_header(const Cells& cells) {
  for (size_t column = 0, width = filled_width(cells); column < width; ++column) {
    const std::string name = column_name(cells[column]);
    const size_t before = keys_.size();
    for (const std::string& spelling : wanted_) {
      const std::pair key(dump_json(spelling), column);
      if (column_name(spelling) == name && std::ranges::count(keys_, key) == 0) keys_.push_back(key);
    }
    if (keys_.size() > before && std::ranges::count(names_, name) > 0)
      refuse("{}: line {}: has two columns named {}; rename one", text_.name(), row_line_, name);
    if (keys_.size() == before && !name.empty()) keys_.emplace_back(dump_json(name), column);
    names_.push_back(name);
  }
}

void CsvRows::take_row(const Cells& cells) {
  if (cells.size() < names_.size() || filled_width(cells) > names_.size()) {
    refuse(
        "{}: line {}: has {} cells, but the header names {} columns; quote each cell that has a delimiter or a line "
        "break, and remove rows that are no data, such as a title or a note",
        text_.name(), row_line_, cells.size() < names_.size() ? cells.size() : filled_width(cells), names_.size());
  }
  // Joining files repeats the header.
  const auto is_name = [](const std::string& name, const std::string& cell) {
    return cell.size() <= 4 * name.size() + 8 && column_name(cell) == name;
  };
  if (names_.size() > 1 && std::equal(names_.begin(), names_.end(), cells.begin(), is_name)) return;
  records_.append(row_line_ - std::exchange(written_line_, row_line_), '\n');
  records_ += '{';
  for (const auto& [key, column] : keys_) {
    if (records_.back() != '{') records_ += ',';
    records_ += key + ':' + dump_json(cells[column]);
  }
  records_ += '}';
}

}  // namespace weft
