#include "weft/transfer/link_json.h"

#include <nlohmann/json.hpp>

#include "weft/transfer/gather.h"

namespace weft {

Json own_links(Communicator& communicator) {
  Json links = Json::array();
  for (const LinkReport& link : communicator.links()) {
    Json by_policy;
    for (const Policy policy : {Policy::latency, Policy::balanced, Policy::bandwidth}) {
      by_policy[std::string(to_string(policy))] = link.sent_bytes_by_policy[static_cast<size_t>(policy)];
    }
    links.push_back({{"peer", link.peer},
                     {"route", to_string(link.route)},
                     {"sent_bytes", link.sent_bytes},
                     {"received_bytes", link.received_bytes},
                     {"sent_messages", link.sent_messages},
                     {"sent_bytes_by_policy", by_policy},
                     {"bytes_per_s", link.bytes_per_s},
                     {"latency_p50_s", link.latency_p50_s},
                     {"latency_p99_s", link.latency_p99_s},
                     {"retransmissions", link.retransmissions},
                     {"reconnections", link.reconnections}});
  }
  return links;
}

Json gather_links(Communicator& communicator) {
  Json ranks = Json::array();
  for (const std::string& text : gather_texts(dump_json(own_links(communicator)), communicator, true)) {
    ranks.push_back({{"host", communicator.topology().host_names[ranks.size()]},
                     {"links", text.empty() ? Json() : Json::parse(text)}});
  }
  return ranks;
}

}  // namespace weft
