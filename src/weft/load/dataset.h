#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/data/chat/packing.h"
#include "weft/data/corpus.h"
#include "weft/load/model_source.h"

namespace weft {

/// Refuses fields that contradict each other.
DataOptions data_options(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads,
                         Splits splits);

/// What the data of one command turned out to be.
struct DataTraits {
  bool has_chat = false;
  bool has_pairs = false;
  /// What all token files must agree on. The name is that of the first to show it.
  std::string name;
  std::optional<uint64_t> vocabulary;
  NamedFiles templates;

  /// Refuses a file that was tokenized otherwise than those before it, or than the model's text would be.
  void add(const TokenFile& file, const ModelSource& source);
  /// Refuses the options that had no effect.
  void check_options(const InputConfig& config) const;
};

/// Data paths, read as one stream of text or of chat examples. Places in it are counted in tokens.
class Dataset {
 public:
  /// Tokenizes what is not yet tokens, checks every id against the model's vocabulary, and adds to `traits`.
  Dataset(const DataOptions& options, ModelSource& source, fs::path scratch, DataTraits& traits);

  const std::string& name() const { return name_; }
  const TokenStream& stream() const { return *stream_; }
  int64_t size() const { return stream_->size(); }
  /// All 0 for text.
  const ExampleSizes& examples() const { return examples_; }

  /// Where its last `fraction` starts: of the tokens, at least 2, or of the examples, at least 1. The size, for 0.
  int64_t start_of_last(double fraction) const;
  /// Text is cut into samples, and chat is packed.
  Samples samples(int64_t begin, int64_t end, int64_t seq) const;
  /// Of chat. Warns of examples that do not fit, and refuses if none does.
  Packing pack(int64_t begin, int64_t end, int64_t seq, PackingStyle style) const;

 private:
  std::string name_;
  fs::path scratch_;
  std::shared_ptr<const TokenStream> stream_;
  ExampleSizes examples_;
  bool doc_mask_;
};

}  // namespace weft
