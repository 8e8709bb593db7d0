// From the user's data paths to tokens. No thread is left running when these functions return.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/data/token_stream.h"
#include "weft/data/tokenizer.h"

namespace weft {

struct DataOptions {
  /// Text and JSONL files, plain or compressed; folders; Megatron prefixes.
  std::vector<fs::path> paths;
  /// The key of the text in a JSONL record.
  std::string field = "text";
  int threads = 1;
  /// Whether a stream must know where its documents start.
  bool with_documents = false;
};

struct DataCounts {
  int64_t documents = 0;
  /// With each document's end-of-text token.
  int64_t tokens = 0;
  /// Empty files, and records whose text is null or empty.
  int64_t skipped = 0;
};

/// False if all the data is token files.
bool needs_tokenizer(const DataOptions& options);

/// Writes PREFIX.bin and PREFIX.idx, one sequence for each document. A failure leaves earlier files as they were.
DataCounts prepare_dataset(const DataOptions& options, const Tokenizer& tokenizer, const fs::path& prefix);

/// All the data as one stream. Text is tokenized into nameless files in the folder `scratch`, which is created if
/// need be. `tokenizer` may be null unless needs_tokenizer().
TokenStream open_token_stream(const DataOptions& options, const Tokenizer* tokenizer, const fs::path& scratch);

}  // namespace weft
