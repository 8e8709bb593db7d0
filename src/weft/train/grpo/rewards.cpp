#include "weft/train/grpo/rewards.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "weft/base/environment.h"
#include "weft/base/python_module.h"
#include "weft/runtime/executor.h"
#include "weft/train/grpo/exact_answer.h"

namespace weft {
namespace {

constexpr std::string_view exact_address = "exact", callable_prefix = "<callable>:";
constexpr const char* reward_server =
#include <reward_server.inc>
    ;

/// The first of these that a record fills counts.
constexpr std::array answer_columns = {"answer", "solution", "ground_truth"};

Json exact_rewards(const Json& arguments) {
  Json rewards = Json::array();
  for (const Json& completion : arguments["completions"]) {
    Json answer;
    for (const char* column : answer_columns) {
      if (answer.is_null() && arguments.contains(column)) answer = arguments[column][rewards.size()];
    }
    const std::string wanted = answer.is_string() ? answer.get<std::string>() : dump_json(answer);
    const bool is_right = has_exact_answer(completion.get_ref<const std::string&>(), wanted);
    rewards.push_back(answer.is_null() ? Json() : Json(is_right ? 1.0 : 0.0));
  }
  return rewards;
}

std::unique_ptr<ChildProcess> start_python(const std::vector<std::string>& addresses) {
  if (const std::string socket = environment_variable("WEFT_REWARD_SOCKET"); !socket.empty())
    return std::make_unique<ChildProcess>(std::stoi(socket));
  for (const std::string& address : addresses) {
    if (address.starts_with(callable_prefix))
      refuse("--reward: was the Python callable {}; give it to weft.train again, or as FILE.py:NAME",
             reward_name(address));
  }
  const std::string python = has_python() ? environment_variable("WEFT_PYTHON") : "python3";
  return std::make_unique<ChildProcess>(std::vector<std::string>{python, "-c", reward_server},
                                        "--reward needs Python 3; install it, or name one in WEFT_PYTHON");
}

}  // namespace

std::string reward_name(const std::string& address) { return address.substr(address.rfind(':') + 1); }

Rewards::Rewards(std::vector<std::string> addresses, double timeout_s, const Json& record)
    : addresses_(std::move(addresses)), timeout_s_(timeout_s) {
  for (const std::string& address : addresses_) {
    if (address == exact_address) {
      if (std::ranges::none_of(answer_columns, [&](const char* column) { return record.contains(column); }))
        refuse("--reward exact: the data has no column answer, solution or ground_truth; add one");
      continue;
    }
    const size_t colon = address.rfind(':');
    if (colon == address.npos) refuse("--reward {}: names no function; give FILE.py:NAME, or exact", address);
    if (!address.starts_with(callable_prefix) && !fs::is_regular_file(address.substr(0, colon)))
      refuse("--reward {}: there is no file {}; correct the path", address, address.substr(0, colon));
    if (!python_) python_ = start_python(addresses_);
    try {
      ask(address, nullptr);
    } catch (const RewardError& error) {
      throw InputError(error.what());
    }
  }
}

Rewards::~Rewards() = default;

Json Rewards::score(const Json& arguments) {
  Json lists = Json::array();
  for (const std::string& address : addresses_)
    lists.push_back(address == exact_address ? exact_rewards(arguments) : ask(address, &arguments)["rewards"]);
  return lists;
}

Json Rewards::ask(const std::string& address, const Json* arguments) {
  // A rank that was restarted may find an earlier one's reply.
  const double id = Executor::clock_s();
  Json request = {{"id", id}, {"seconds", timeout_s_}, {"function", address}};
  if (arguments != nullptr) request["arguments"] = *arguments;
  python_->send(dump_json(request) + "\n");
  const auto reject = [&](std::string_view cause) {
    throw RewardError(fmt::format("--reward {}: {}", address, cause));
  };
  while (true) {
    if (const size_t end = unread_.find('\n'); end != unread_.npos) {
      Json reply = Json::parse(unread_.substr(0, end), nullptr, false);
      unread_.erase(0, end + 1);
      if (!reply.is_object() || reply["id"] != id) continue;
      if (reply.contains("error")) reject(reply["error"].get<std::string>());
      return reply;
    }
    // Python reports a hang itself, unless the function never lets go of the interpreter.
    constexpr double grace_s = 5;
    if (!python_->has_output_within(id + timeout_s_ + grace_s - Executor::clock_s()))
      reject(fmt::format("took more than the {} s of --reward-timeout, inside a library", timeout_s_));
    const std::string block = python_->receive();
    if (block.empty()) reject("Python has ended; stderr may say why");
    unread_ += block;
  }
}

}  // namespace weft
