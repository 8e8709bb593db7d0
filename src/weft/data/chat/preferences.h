#pragma once

#include <array>
#include <optional>

#include "weft/data/chat/examples.h"
#include "weft/data/pair_row.h"
#include "weft/data/readers/record_fields.h"
#include "weft/data/tokenizer/range_marker.h"

namespace weft {

/// The chosen answer and the rejected one, each after the prompt. Nothing if the record has no prompt.
///
/// The prompt is in the field that `fields` names, or in "prompt", or else it is what the two start with alike. Two
/// texts of that kind are taken as they are, without the template.
std::optional<std::array<MarkedTokens, 2>> encode_preference(const ChatTemplate& chat, Json record,
                                                             const RecordFields& fields, const std::string& place,
                                                             RangeMarker& marker, AnswerMemo& memo);

}  // namespace weft
