#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/data/samples.h"
#include "weft/data/token_stream.h"
#include "weft/train/model_source.h"

namespace weft {

/// Data paths, read as one.
class Dataset {
 public:
  /// Tokenizes what is text, in files under `scratch`, and checks every id against the model's vocabulary.
  Dataset(const std::vector<std::string>& paths, const InputConfig& config, int64_t threads, ModelSource& source,
          const fs::path& scratch);

  const std::string& name() const { return name_; }
  const TokenStream& stream() const { return *stream_; }
  int64_t size() const { return stream_->size(); }

  /// Of `count` tokens, from `first` on.
  Samples samples(int64_t first, int64_t count, int64_t seq) const;

 private:
  std::string name_;
  std::shared_ptr<const TokenStream> stream_;
  bool doc_mask_;
};

}  // namespace weft
