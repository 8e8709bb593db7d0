// The checkpoints folder of a run: adding to it, choosing from it and tidying it.
#include <algorithm>
#include <charconv>

#include "weft/base/hash.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/folders.h"
#include "weft/checkpoint/manifest.h"
#include "weft/checkpoint/safetensors.h"

namespace weft {
namespace {

constexpr std::string_view step_prefix = "step-";
constexpr std::string_view draft_prefix = ".draft-";

fs::path numbered_folder(const fs::path& run, std::string_view prefix, int64_t step) {
  return run / "checkpoints" / fmt::format("{}{}", prefix, step);
}

/// The steps that have a folder with this prefix, in rising order.
std::vector<int64_t> numbered_steps(const fs::path& run, std::string_view prefix) {
  std::vector<int64_t> steps;
  if (!fs::is_directory(run / "checkpoints")) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(run / "checkpoints")) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (name == numbered_folder(run, prefix, step).filename() && entry.is_directory()) steps.push_back(step);
  }
  std::sort(steps.begin(), steps.end());
  return steps;
}

/// A manifest of one rank's pieces, which lasts until the commit.
fs::path rank_manifest(const fs::path& draft, int rank) { return draft / fmt::format("rank-{}.json", rank); }

uint64_t write_piece(SafetensorsWriter& writer, const std::string& key, const Piece& piece) {
  return checksum_values(piece.box.size(), [&](const Box& block, std::span<float> values) {
    piece.fetch(block.origin[0] * sizeof(float), std::as_writable_bytes(values));
    writer.write(key, {piece.box.size()}, block, values);
  });
}

}  // namespace

void write_pieces(const fs::path& run, int64_t step, int rank, std::span<const Piece> pieces) {
  const fs::path draft = numbered_folder(run, draft_prefix, step);
  const std::string file = fmt::format("rank-{}.safetensors", rank);
  Manifest manifest{step};
  std::vector<const Piece*> sources;
  std::map<std::string, Shape> shapes;
  for (const Piece& piece : pieces) {
    if (piece.box.size() == 0 && element_count(piece.global_shape) > 0) continue;
    manifest.pieces.push_back({piece.name, piece.global_shape, piece.box, file});
    sources.push_back(&piece);
    shapes[manifest.pieces.back().key()] = piece.box.shape;
  }
  make_folder(draft);
  SafetensorsWriter writer(draft / file, shapes, DType::f32);
  for (size_t i = 0; i < sources.size(); ++i) {
    manifest.pieces[i].checksum = write_piece(writer, manifest.pieces[i].key(), *sources[i]);
  }
  writer.finish();
  write_manifest(rank_manifest(draft, rank), manifest);
}

fs::path commit_checkpoint(const fs::path& run, int64_t step, int ranks, const Json& state, const NamedFiles& files) {
  const fs::path draft = numbered_folder(run, draft_prefix, step);
  Manifest manifest{step, dump_json(state)};
  for (int rank = 0; rank < ranks; ++rank) {
    const fs::path path = rank_manifest(draft, rank);
    if (!fs::exists(path)) fail("{}: cannot be committed: rank {} has not written its pieces", draft.string(), rank);
    for (SavedPiece& piece : read_manifest(path).pieces) manifest.pieces.push_back(std::move(piece));
    remove_tree(path);
  }
  if (const std::string fault = coverage_fault(manifest.pieces); !fault.empty()) {
    fail("{}: cannot be committed: {}", draft.string(), fault);
  }
  for (const auto& [name, content] : files) {
    if (!is_confined_path(name)) fail("{}: cannot hold a file named {}", draft.string(), name);
    const fs::path path = draft / extra_files_folder / name;
    make_folder(path.parent_path());
    write_file(path, content);
    sync_folder(path.parent_path());
    manifest.files[name] = hash_bytes(content);
  }
  write_manifest(draft / manifest_file, manifest);
  fs::path folder = numbered_folder(run, step_prefix, step);
  swap_in_folder(draft, folder);
  sync_folder(run);
  remove_tree(draft);
  return folder;
}

std::vector<int64_t> checkpoint_steps(const fs::path& run) { return numbered_steps(run, step_prefix); }

std::optional<Checkpoint> latest_checkpoint(const fs::path& run) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  if (steps.empty()) return std::nullopt;
  for (size_t left = steps.size();;) {
    const int64_t step = steps[--left];
    try {
      Checkpoint checkpoint(numbered_folder(run, step_prefix, step));
      checkpoint.verify();
      return checkpoint;
    } catch (const NewerCheckpointError&) {
      throw;
    } catch (const InputError& error) {
      if (left == 0) {
        refuse("{}: has no whole checkpoint; restore one, or start a new run in another folder. The oldest: {}",
               run.string(), error.what());
      }
      warn(fmt::format("passing over the checkpoint of step {}: {}", step, error.what()));
    }
  }
}

void remove_stale_drafts(const fs::path& run) {
  for (const int64_t step : numbered_steps(run, draft_prefix)) remove_tree(numbered_folder(run, draft_prefix, step));
}

void keep_last_checkpoints(const fs::path& run, int64_t saved_step, int count) {
  std::vector<int64_t> steps = checkpoint_steps(run);
  std::erase_if(steps, [&](int64_t step) { return step > saved_step; });
  for (int64_t i = 0; i < std::ssize(steps) - std::max(count, 1); ++i) {
    // Renamed first, so that a crash leaves a draft and not half a checkpoint.
    const fs::path doomed = numbered_folder(run, draft_prefix, steps[i]);
    remove_tree(doomed);
    move_path(numbered_folder(run, step_prefix, steps[i]), doomed);
    remove_tree(doomed);
  }
}

}  // namespace weft
