#pragma once

#include <string>
#include <vector>

#include "weft/data/chat/chat_template.h"
#include "weft/data/readers/conversation.h"

namespace weft {

struct ChatText {
  std::string text;
  /// The parts to train on, in order and apart.
  std::vector<TextRange> answers;
};

/// Renders a conversation once, and tells where its answers are.
///
/// A template with {% generation %} blocks says so itself. In any other, an answer is what the loop over the messages
/// writes for it, without the opening that a prompt ends with, and without white space after the end of the turn.
/// Nothing is searched for, and a template may write the last turn differently from the others.
class AnswerFinder {
 public:
  explicit AnswerFinder(const Tokenizer& tokenizer);

  ChatText render(const Conversation& conversation) const;
  /// False if nothing follows an answer within its turn.
  bool ends_answers() const { return ends_answers_; }

 private:
  void learn_turns(const jinja::Rendering& probe);
  TextRange answer_in(std::string_view text, TextRange turn) const;

  ChatTemplate template_;
  bool marks_answers_;
  bool ends_answers_ = true;
  /// What the template adds to a prompt, and the part of that with which every answer starts.
  std::string prompt_ending_, opening_;
  /// White space after the end of a turn, which a model never has to write.
  std::string gap_;
};

}  // namespace weft
