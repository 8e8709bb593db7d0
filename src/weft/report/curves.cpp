#include "weft/report/curves.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "weft/base/error.h"
#include "weft/base/shape.h"
#include "weft/base/text.h"

namespace weft {
namespace {

/// About a screen's width.
constexpr int64_t most_curve_points = 1500;

struct Reading {
  double step;
  double value;
};

Json thin_out(std::span<const Reading> readings) {
  Json points = Json::array();
  const size_t stride = ceil_div(std::ssize(readings), most_curve_points);
  for (size_t first = 0; first < readings.size(); first += stride) {
    const std::span group = readings.subspan(first, std::min(stride, readings.size() - first));
    double mean = 0;
    for (const Reading& reading : group) mean += reading.value / static_cast<double>(group.size());
    const auto [least, most] = std::ranges::minmax(group, {}, &Reading::value);
    const double step = group.back().step;
    points.push_back(stride == 1 ? Json{step, mean} : Json{step, mean, least.value, most.value});
  }
  return points;
}

Json parse_record(std::string_view line) {
  try {
    Json record = parse_json(line, "");
    return record.contains("step") && record["step"].is_number() ? record : Json();
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

Json read_curves(const fs::path& path, const std::function<void(const std::string&)>& complain) {
  const std::string text = read_text(path);
  std::map<std::string, std::vector<Reading>> fields;
  Json last = {{"step", 0}};
  int64_t number = 0, damaged = 0, first_damaged = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    ++number;
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const Json record = parse_record(line);
    if (record.is_null()) {
      const bool is_being_written = end == text.size();
      if (!is_being_written && damaged++ == 0) first_damaged = number;
      continue;
    }
    for (const auto& item : record.items()) {
      if (!item.value().is_number()) continue;
      last[item.key()] = item.value();
      if (item.key() != "step") fields[item.key()].push_back({record["step"], item.value()});
    }
  }
  if (damaged > 0) {
    complain(fmt::format("{}:{}: is no record of a step; {} such line{} left out", path.string(), first_damaged,
                         damaged, damaged > 1 ? "s are" : " is"));
  }
  Json median = Json::object(), curves = Json::object();
  for (auto& [field, readings] : fields) {
    curves[field] = thin_out(readings);
    const auto middle = readings.begin() + std::ssize(readings) / 2;
    std::ranges::nth_element(readings, middle, {}, &Reading::value);
    median[field] = middle->value;
  }
  return {{"last", last}, {"median", median}, {"curves", curves}};
}

}  // namespace weft
