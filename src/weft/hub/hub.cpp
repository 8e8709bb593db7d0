// The cache of huggingface_hub. In models--ORG--NAME, refs/REVISION holds a commit, snapshots/COMMIT/FILE links to
// blobs/ETAG, and .no_exist/COMMIT/FILE records a file that the commit lacks.
#include "weft/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/file_lock.h"
#include "weft/base/folders.h"
#include "weft/base/python_module.h"
#include "weft/hub/hub_client.h"
#include "weft/hub/shard_index.h"

namespace weft {
namespace {

struct HubName {
  std::string repository;
  std::string revision;
};

HubName split_hub_name(std::string_view name) {
  const size_t at = name.find('@');
  return {std::string(name.substr(0, at)), at == std::string_view::npos ? "main" : std::string(name.substr(at + 1))};
}

bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !part.empty() && is_word(part.front()) && is_word(part.back()) && part.find("--") == std::string_view::npos &&
         std::all_of(part.begin(), part.end(), [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string cache_folder_name(std::string repository) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return "models--" + repository;
}

/// One commit of a repository in the cache, which fills from the hub as files are asked for.
class Snapshot {
 public:
  /// Finds the revision's commit by asking the hub about `known_file`, or else in the cache.
  Snapshot(std::string_view name, const std::string& known_file)
      : name_(name),
        parts_(split_hub_name(name)),
        settings_(HubSettings::from_environment()),
        root_(settings_.cache / cache_folder_name(parts_.repository)),
        commit_(cached_commit()) {
    if (settings_.offline) {
      why_offline_ = "offline mode is on; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download";
    } else {
      ask_for_commit(known_file);
    }
    require(known_file);
  }

  fs::path folder() const { return root_ / "snapshots" / commit_; }

  const std::string& doubt() const { return doubt_; }
  bool is_writable() const { return !fs::exists(root_) || ::access(root_.c_str(), W_OK) == 0; }

  /// Whether the snapshot now has the file.
  bool fetch(const std::string& file) {
    if (is_cached(file)) return true;
    const fs::path absence = root_ / ".no_exist" / commit_ / file;
    if (fs::exists(absence)) return false;
    if (!hub_) {
      if (file.find("chat_template") != std::string::npos || file == "tokenizer_config.json") doubt_ = why_offline_;
      return false;
    }
    const RemoteFile remote = hub_->look_up(commit_, file, true);
    if (remote.state == RemoteFile::State::unavailable) refuse("{}: {}", name_, remote.problem);
    if (remote.state == RemoteFile::State::present) {
      store(*hub_, file, remote);
      return true;
    }
    // A 404 that names no commit may come from a partial mirror, and is not worth remembering.
    if (remote.commit == commit_ && is_writable()) {
      make_folder(absence.parent_path());
      File::create(absence);
    }
    return false;
  }

  void require(const std::string& file) {
    if (!fetch(file)) refuse_missing(file, "check that it is a complete model in the transformers format");
  }

  [[noreturn]] void refuse_missing(std::string_view what, std::string_view cure) const {
    if (!hub_) refuse("{}: {} is not in the cache {}, and {}", name_, what, settings_.cache.string(), why_offline_);
    refuse("{}: has no {}; {}", name_, what, cure);
  }

  /// Comes last, so that a failed update leaves the revision on the commit that is complete.
  void record_revision() const {
    if (commit_ == cached_commit() || !is_writable()) return;
    make_folder(ref().parent_path());
    const FileLock lock = lock_for("refs");
    write_file(ref(), commit_);
  }

 private:
  fs::path ref() const { return root_ / "refs" / parts_.revision; }
  bool is_cached(const std::string& file) const { return !commit_.empty() && fs::exists(folder() / file); }

  std::string cached_commit() const {
    if (is_commit(parts_.revision)) return parts_.revision;
    std::string commit = fs::is_regular_file(ref()) ? read_file(ref()) : "";
    std::erase(commit, '\n');
    return is_content_id(commit) ? commit : "";
  }

  void ask_for_commit(const std::string& known_file) {
    hub_.emplace(settings_, parts_.repository);
    const bool cached = is_cached(known_file);
    const RemoteFile remote = hub_->look_up(parts_.revision, known_file, !cached);
    const bool is_present = remote.state == RemoteFile::State::present;
    if (is_present && (!cached || remote.commit == commit_ || is_writable())) {
      commit_ = remote.commit;
      return;
    }
    if (remote.state == RemoteFile::State::absent || !cached) refuse("{}: {}", name_, remote.problem);
    why_offline_ = is_present ? "the cache is read-only; set HF_HUB_CACHE to another" : remote.problem;
    warn(fmt::format("{}: using the cached copy, which may be out of date: {}", name_, why_offline_));
    hub_.reset();
  }

  /// Waits for other processes, huggingface_hub's too.
  FileLock lock_for(const std::string& name) const {
    const fs::path locks = settings_.cache / ".locks" / root_.filename();
    make_folder(locks);
    return FileLock::wait_for(locks / (name + ".lock"));
  }

  void store(HubClient& hub, const std::string& file, const RemoteFile& remote) const {
    if (!is_writable())
      refuse("{}: {} is not in the read-only cache {}; set HF_HUB_CACHE to another", name_, file,
             settings_.cache.string());
    const fs::path blob = root_ / "blobs" / remote.etag;
    const fs::path link = folder() / file;
    make_folder(blob.parent_path());
    make_folder(link.parent_path());
    const FileLock lock = lock_for(remote.etag);
    if (fs::exists(link)) return;
    if (!fs::exists(blob)) {
      const fs::path partial = blob.string() + ".incomplete";
      hub.download(remote, partial);
      move_path(partial, blob);
    }
    remove_tree(link);  // It may dangle.
    std::error_code no_links;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, no_links);
    if (no_links) move_path(blob, link);
  }

  std::string name_;
  HubName parts_;
  HubSettings settings_;
  fs::path root_;
  std::string commit_;
  std::optional<HubClient> hub_;
  std::string why_offline_, doubt_;
};

/// Whether the model has its weights in this form.
bool fetch_weights_as(Snapshot& snapshot, const char* single_file, const char* index_file) {
  if (snapshot.fetch(single_file)) return true;
  if (!snapshot.fetch(index_file)) return false;
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : read_shard_index(snapshot.folder() / index_file)) shards.insert(shard);
  for (const std::string& shard : shards) snapshot.require(shard);
  return true;
}

void fetch_weights(Snapshot& snapshot) {
  if (fetch_weights_as(snapshot, single_weights_file, shard_index_file)) return;
  if (has_python() && fetch_weights_as(snapshot, single_pickle_file, pickle_index_file)) return;
  snapshot.refuse_missing(
      single_weights_file,
      has_python()
          ? "name a model in the transformers format"
          : "if it has a pytorch_model.bin, use the `weft` command of Weft's Python package, with its `torch` extra");
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const HubName parts = split_hub_name(name);
  const std::string_view repository = parts.repository;
  const size_t slash = repository.find('/');
  return is_name_part(repository.substr(0, slash)) && is_confined_path(parts.revision) &&
         (slash == std::string_view::npos || is_name_part(repository.substr(slash + 1)));
}

HubSnapshot fetch_from_hub(std::string_view name, HubFiles what) {
  if (!is_hub_name(name)) refuse("{}: is not a hub name; write it as org/model or org/model@revision", name);
  Snapshot snapshot(name, what == HubFiles::tokenizer ? "tokenizer.json" : "config.json");
  if (what != HubFiles::config) {
    for (const char* file :
         {"config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
          "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"}) {
      snapshot.fetch(file);
    }
    // Only exports need these, so a read-only cache may lack them.
    for (const char* file : {"vocab.json", "merges.txt", "tokenizer.model"}) {
      if (snapshot.is_writable()) snapshot.fetch(file);
    }
  }
  if (what == HubFiles::model) {
    snapshot.fetch("generation_config.json");
    if (fs::exists(snapshot.folder() / "config.json") &&
        read_file(snapshot.folder() / "config.json").find("\"text_config\"") != std::string::npos) {
      for (const char* file : processor_files) snapshot.fetch(file);
    }
    fetch_weights(snapshot);
  }
  snapshot.record_revision();
  return {snapshot.folder(), snapshot.doubt()};
}

}  // namespace weft
