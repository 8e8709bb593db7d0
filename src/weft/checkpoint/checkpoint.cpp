// Reading one checkpoint.
#include "weft/checkpoint/checkpoint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/hash.h"
#include "weft/base/region.h"
#include "weft/checkpoint/manifest.h"
#include "weft/checkpoint/safetensors.h"

namespace weft {

class Checkpoint::PieceReader {
 public:
  PieceReader(SavedPiece piece, const SafetensorsReader& file) : piece_(std::move(piece)), file_(&file) {
    if (file.float_tensor(piece_.key()).shape != piece_.box.shape) {
      refuse_damaged(file.path(), fmt::format("the piece {} has the wrong shape", piece_.key()));
    }
  }

  const Shape& global_shape() const { return piece_.global_shape; }

  void verify() {
    if (verified_) return;
    const int64_t size = piece_.box.size();
    const auto fill = [&](const Box& block, std::span<float> into) { file_->read(piece_.key(), {size}, block, into); };
    if (checksum_values(size, fill) != piece_.checksum) {
      refuse_damaged(file_->path(), fmt::format("the piece {} has the wrong checksum", piece_.key()));
    }
    verified_ = true;
  }

  /// Fills the elements of `box` that this piece holds.
  void read_into(const Box& box, std::span<float> values) {
    Shape to_piece = piece_.box.origin;
    for (int64_t& offset : to_piece) offset = -offset;
    std::vector<float> staged;
    for_each_slab(intersect(box, piece_.box), staged_values, [&](const Box& slab) {
      verify();
      staged.resize(slab.size());
      file_->read(piece_.key(), piece_.box.shape, shifted(slab, to_piece), staged);
      Runs(slab, box).for_each(0, slab.size(), [&](int64_t position, int64_t offset, int64_t count) {
        std::copy_n(&staged[position], count, &values[offset]);
      });
    });
  }

 private:
  SavedPiece piece_;
  const SafetensorsReader* file_;
  bool verified_ = false;
};

struct Checkpoint::Content {
  fs::path folder;
  int64_t step = 0;
  Json state = Json::object();
  NamedFiles files;
  std::map<std::string, SafetensorsReader> rank_files;
  std::map<std::string, std::vector<PieceReader>> pieces;
};

Checkpoint::Checkpoint(const fs::path& folder) : content_(std::make_unique<Content>()) {
  const Manifest manifest = read_manifest(folder / manifest_file);
  if (const std::string fault = coverage_fault(manifest.pieces); !fault.empty()) refuse_damaged(folder, fault);
  content_->folder = folder;
  content_->step = manifest.step;
  content_->state = parse_json(manifest.state, folder.string());
  for (const auto& [name, checksum] : manifest.files) {
    const fs::path path = folder / extra_files_folder / name;
    content_->files[name] = read_file(path);
    if (hash_bytes(content_->files[name]) != checksum) refuse_damaged(path, "its checksum is wrong");
  }
  for (const SavedPiece& piece : manifest.pieces) {
    const SafetensorsReader& file = content_->rank_files.try_emplace(piece.file, folder / piece.file).first->second;
    content_->pieces[piece.tensor].emplace_back(piece, file);
  }
}

Checkpoint::Checkpoint(Checkpoint&& other) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&& other) noexcept = default;
Checkpoint::~Checkpoint() = default;

const fs::path& Checkpoint::folder() const { return content_->folder; }
int64_t Checkpoint::step() const { return content_->step; }
const Json& Checkpoint::state() const { return content_->state; }
const NamedFiles& Checkpoint::files() const { return content_->files; }
bool Checkpoint::contains(const std::string& name) const { return content_->pieces.contains(name); }

const Shape& Checkpoint::shape(const std::string& name) const {
  if (!contains(name)) refuse("{}: has no tensor {}; use a checkpoint of this model", folder().string(), name);
  return content_->pieces.at(name).front().global_shape();
}

void Checkpoint::read(const std::string& name, const Box& box, std::span<float> values) const {
  if (!encloses(Box::whole(shape(name)), box)) {
    refuse("{}: tensor {} is {}, so it has no part {} at {}; use a checkpoint of this model", folder().string(), name,
           to_string(shape(name)), to_string(box.shape), to_string(box.origin));
  }
  if (values.size() != box.size())
    fail("{} values cannot hold a part {} of {}", values.size(), to_string(box.shape), name);
  for (PieceReader& piece : content_->pieces.at(name)) piece.read_into(box, values);
}

void Checkpoint::verify() const {
  for (auto& [name, pieces] : content_->pieces) {
    for (PieceReader& piece : pieces) piece.verify();
  }
}

}  // namespace weft
