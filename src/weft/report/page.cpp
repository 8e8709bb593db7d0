#include "weft/report/page.h"

namespace weft {

std::string report_page(const Json& runs) {
  // Without a '<', no text can end the element that holds it. The scripts then insert it only as text.
  std::string data;
  for (const char letter : dump_json(runs)) letter == '<' ? data += "\\u003c" : data += letter;
  constexpr std::string_view mark = "{{runs}}";
  std::string page(empty_page());
  return page.replace(page.find(mark), mark.size(), data);
}

}  // namespace weft
