#include "weft/data/readers/document_reader.h"

#include "weft/base/error.h"

namespace weft {
namespace {

/// Whether the first line that is not blank starts a JSON object.
bool looks_like_records(std::string_view start) {
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\n")));
  return start.starts_with("{\"") && start.substr(0, start.find('\n')).find("\":") != std::string_view::npos;
}

}  // namespace

std::optional<DocumentReader::Fragment> DocumentReader::next() {
  while (true) {
    if (records_) {
      while (std::optional<std::string> text = records_->next()) {
        if (!text->empty()) return Fragment{std::move(*text), true};
        ++skipped_;
      }
    } else if (text_ && !text_->peek().empty()) {
      std::string block = text_->next_block();
      return Fragment{std::move(block), text_->peek().empty()};
    }
    if (sources_.empty()) return std::nullopt;
    open(sources_.front());
    sources_ = sources_.subspan(1);
  }
}

void DocumentReader::open(const Source& source) {
  records_.reset();
  TextReader& text = text_.emplace(source.path);
  if (text.peek().empty()) ++skipped_;
  const bool seems_records = looks_like_records(text.peek());
  if (source.kind == Source::Kind::records || (source.kind == Source::Kind::unknown && seems_records)) {
    records_.emplace(text, field_);
  } else if (seems_records) {
    warn(fmt::format("{}: looks like JSONL, but is read as plain text; name it .jsonl to read its records",
                     text.name()));
  }
}

}  // namespace weft
