#include "weft/report/page.h"

#include <nlohmann/json.hpp>

namespace weft {
namespace {

/// Without a '<', no text can end the element that holds it. The scripts then insert it only as text.
std::string script_data(const Json& value) {
  std::string data;
  for (const char letter : dump_json(value)) letter == '<' ? data += "\\u003c" : data += letter;
  return data;
}

}  // namespace

std::string report_page(const Json& runs, const Json& comparison, double reload_s) {
  std::string page(empty_page());
  const auto insert = [&](std::string_view mark, const Json& value) {
    page.replace(page.find(mark), mark.size(), script_data(value));
  };
  // From the page's end, since the data may hold a mark.
  insert("{{overall}}", {{"comparison", comparison}, {"reload_s", reload_s}});
  insert("{{runs}}", runs);
  return page;
}

}  // namespace weft
