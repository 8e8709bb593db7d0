// The checkpoints folder of a run: adding to it, choosing from it and tidying it.
#include <algorithm>
#include <charconv>

#include "weft/base/hash.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/checkpoint/folders.h"
#include "weft/checkpoint/manifest.h"
#include "weft/checkpoint/safetensors_header.h"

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

std::string rank_file(int rank) { return fmt::format("rank-{}.safetensors", rank); }

File create_rank_file(const fs::path& draft, int rank) {
  make_folder(draft);
  return File::create(draft / rank_file(rank));
}

/// Fetches the piece a block at a time, each into the memory that `room` gives, and returns its checksum.
uint64_t fetch_blocks(const Piece& piece, const std::function<std::span<std::byte>(size_t bytes)>& room) {
  return checksum_values(piece.box.size(), [&](const Box& block) {
    const std::span<std::byte> bytes = room(block.size() * sizeof(float));
    piece.fetch(block.origin[0] * sizeof(float), bytes);
    return std::span(reinterpret_cast<const float*>(bytes.data()), block.size());
  });
}

}  // namespace

uint64_t piece_checksum(const Piece& piece) {
  std::vector<std::byte> block(std::min(piece.box.size(), checksum_block_values) * sizeof(float));
  return fetch_blocks(piece, [&](size_t bytes) { return std::span(block).first(bytes); });
}

DraftShare::DraftShare(const fs::path& run, int64_t step, int rank, std::span<const Piece> pieces,
                       const IsUrgent& is_urgent)
    : file_(create_rank_file(numbered_folder(run, draft_prefix, step), rank)), checksums_(pieces.size()) {
  const auto describe = [&](size_t index) {
    return SavedPiece{pieces[index].name, pieces[index].global_shape, pieces[index].box, rank_file(rank)};
  };
  // By their keys, as the file has them.
  std::map<std::string, size_t> order;
  std::map<std::string, Shape> shapes;
  uint64_t bytes = 0;
  for (size_t index = 0; index < pieces.size(); ++index) {
    const Piece& piece = pieces[index];
    if (piece.box.size() == 0 && element_count(piece.global_shape) > 0) continue;
    const std::string key = describe(index).key();
    if (!order.emplace(key, index).second) fail("{}: cannot hold the piece {} twice", file_.path().string(), key);
    shapes[key] = piece.box.shape;
    bytes += piece.box.size() * sizeof(float);
  }
  write_safetensors_header(file_, shapes, DType::f32);
  BulkWriter writer(file_, bytes, checksum_block_values * sizeof(float), is_urgent);
  Manifest list{step};
  for (const auto& [key, index] : order) {
    checksums_[index] = fetch_blocks(pieces[index], [&](size_t count) { return writer.next(count); });
    list.pieces.emplace_back(describe(index)).checksum = checksums_[index];
  }
  writer.finish();
  write_list_ = [path = rank_manifest(file_.path().parent_path(), rank), list = std::move(list)] {
    write_manifest(path, list);
  };
}

void DraftShare::finish() {
  file_.sync();
  write_list_();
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
  fs::path folder = checkpoint_folder(run, step);
  swap_in_folder(draft, folder);
  sync_folder(run);
  remove_tree(draft);
  return folder;
}

fs::path checkpoint_folder(const fs::path& run, int64_t step) { return numbered_folder(run, step_prefix, step); }

std::vector<int64_t> checkpoint_steps(const fs::path& run) { return numbered_steps(run, step_prefix); }

void set_aside_later_checkpoints(const fs::path& run, int64_t step) {
  for (const int64_t later : checkpoint_steps(run)) {
    if (later <= step) continue;
    const fs::path folder = checkpoint_folder(run, later);
    const fs::path aside = folder.parent_path() / ("damaged-" + folder.filename().string());
    remove_tree(aside);
    move_path(folder, aside);
  }
}

std::optional<Checkpoint> latest_checkpoint(const fs::path& run, const Verifiers& verifiers) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  for (size_t left = steps.size(); left-- > 0;) {
    std::optional<Checkpoint> checkpoint;
    std::string fault;
    try {
      checkpoint.emplace(checkpoint_folder(run, steps[left])).verify(verifiers.own, verifiers.count);
    } catch (const NewerCheckpointError&) {
      throw;
    } catch (const InputError& error) {
      fault = error.what();
    }
    if (verifiers.count > 1) fault = verifiers.first_fault(fault);
    if (checkpoint && fault.empty()) {
      checkpoint->trust();
      return checkpoint;
    }
    if (left == 0) {
      refuse("{}: has no whole checkpoint; restore one, or start a new run in another folder. The oldest: {}",
             run.string(), fault);
    }
    if (verifiers.own == 0) warn(fmt::format("passing over the checkpoint of step {}: {}", steps[left], fault));
  }
  return std::nullopt;
}

void remove_stale_drafts(const fs::path& run) {
  for (const int64_t step : numbered_steps(run, draft_prefix)) remove_tree(numbered_folder(run, draft_prefix, step));
}

void keep_last_checkpoints(const fs::path& run, int64_t saved_step, int count, int64_t best_step) {
  std::vector<int64_t> steps = checkpoint_steps(run);
  std::erase_if(steps, [&](int64_t step) { return step > saved_step; });
  for (int64_t i = 0; i < std::ssize(steps) - std::max(count, 1); ++i) {
    if (steps[i] == best_step) continue;
    // Renamed first, so that a crash leaves a draft and not half a checkpoint.
    const fs::path doomed = numbered_folder(run, draft_prefix, steps[i]);
    remove_tree(doomed);
    move_path(checkpoint_folder(run, steps[i]), doomed);
    remove_tree(doomed);
  }
}

}  // namespace weft
