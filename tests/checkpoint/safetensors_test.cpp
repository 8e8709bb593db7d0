#include "weft/checkpoint/safetensors.h"

#include <bit>
#include <cmath>
#include <random>

#include "checkpoint/tensors.h"
#include "support/scratch.h"
#include "weft/checkpoint/pretrained.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string file_bytes(const std::string& header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data);
}

std::vector<uint32_t> bits_of(const std::vector<float>& values) {
  std::vector<uint32_t> bits;
  bits.reserve(values.size());
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

std::vector<float> round_trip(const std::vector<float>& values, DType dtype) {
  const Scratch scratch;
  const Shape shape = {std::ssize(values)};
  SafetensorsWriter writer(scratch / "file", {{"x", shape}}, dtype);
  writer.write("x", shape, Box::whole(shape), values);
  writer.finish();
  return read_whole(SafetensorsReader(scratch / "file"), "x");
}

TEST(Safetensors, WidensAndRoundsAsPyTorchDoes) {
  const SafetensorsReader file(fixture("float_formats.safetensors"));
  const std::vector<float> values = read_whole(file, "f32");
  EXPECT_EQ(bits_of(read_whole(file, "f64")), bits_of(values));
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const std::string name(to_string(dtype));
    const std::vector<uint32_t> expected = bits_of(read_whole(file, name + " widened"));
    EXPECT_EQ(bits_of(read_whole(file, name)), expected) << name;
    EXPECT_EQ(bits_of(round_trip(values, dtype)), expected) << name;
    EXPECT_TRUE(std::isnan(round_trip({std::bit_cast<float>(0x7f800001)}, dtype)[0])) << name;
  }
  EXPECT_THAT(refusal([&] { read_whole(file, "mask"); }), HasSubstr("mask is BOOL"));
}

TEST(Safetensors, TensorsLargerThanTheStagingBufferSurvive) {
  std::vector<float> values(2 * staged_values + 5);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  EXPECT_TRUE(round_trip(values, DType::f32) == values);
  EXPECT_TRUE(round_trip(values, DType::bf16) == values);
}

TEST(Safetensors, ReadsUnalignedScalarAndEmptyTensors) {
  const Scratch scratch;
  const std::string header = R"({"byte":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
    "none":{"dtype":"F16","shape":[0,3],"data_offsets":[1,1]}, "one":{"dtype":"F32","shape":[],"data_offsets":[1,5]}})";
  const SafetensorsReader file(scratch.write("file", file_bytes(header, {"x\0\0\x80\x3f", 5})));
  EXPECT_THAT(read_whole(file, "one"), ElementsAre(1));
  EXPECT_THAT(read_whole(file, "none"), ElementsAre());
}

TEST(Safetensors, RefusesMalformedFilesWithTheCause) {
  const auto entry = [](const char* name, const char* dtype, const char* shape, const char* offsets) {
    return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape, offsets);
  };
  const std::string good = entry("a", "F32", "[1]", "[0,4]");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "cut off"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"},
      {"<!DOCTYPE html><html></html>", "length of a header"},
      {file_bytes("{" + good + "}", "1234").substr(0, 20), "cut off"},
      {file_bytes("{" + good + "}", "123"), "cut off"},
      {file_bytes("{" + good + "}", "12345"), "after its last tensor"},
      {file_bytes("{" + good, "1234"), "not a JSON object"},
      {file_bytes(std::string(100'000, '[') + std::string(100'000, ']'), ""), "nests deeper than 200"},
      {file_bytes(R"({"a":3})", ""), "lacks a proper"},
      {file_bytes("{" + entry("a", "F32", "[-1]", "[0,4]") + "}", "1234"), "lacks a proper"},
      {file_bytes("{" + entry("a", "Q4", "[1]", "[0,4]") + "}", "1234"), "unknown dtype Q4"},
      {file_bytes("{" + entry("a", "F32", "[2]", "[0,4]") + "}", "1234"), "does not take 4 bytes"},
      {file_bytes("{" + entry("a", "F32", "[4294967296,4294967296]", "[0,0]") + "}", ""), "does not take"},
      {file_bytes("{" + entry("a", "F32", "[1]", "[1,5]") + "}", "12345"), "gap"},
      {file_bytes("{" + good + "," + entry("b", "F32", "[1]", "[0,4]") + "}", "1234"), "overlap"},
  };
  const Scratch scratch;
  for (const auto& [content, cause] : cases) {
    const fs::path path = scratch.write("bad.safetensors", content);
    EXPECT_THAT(refusal([&] { SafetensorsReader{path}; }), AllOf(HasSubstr("bad.safetensors"), HasSubstr(cause)));
  }
}

TEST(Safetensors, AFileWithMissingValuesCannotBeFinished) {
  const Scratch scratch;
  SafetensorsWriter writer(scratch / "file", {{"x", {4}}}, DType::f32);
  writer.write("x", {4}, {{1}, {3}}, counting(3));
  EXPECT_THROW(writer.finish(), Error);
}

/// The middle third of a fused [2, 12] tensor, as 2 heads of 2.
StoredTensor middle_third(const std::string& file_name) {
  return {"k", {2, 2, 2}, file_name, {2, 12}, {4, {12, 2, 1}}};
}

TEST(PretrainedWeights, ReadsPartOfAFusedTensorWithOrWithoutThePrefix) {
  for (const char* stored : {"qkv", "transformer.qkv"}) {
    const Scratch scratch;
    write_counting(scratch / "model.safetensors", {{stored, {2, 12}}, {"mask", {1}}}, DType::f16);
    const PretrainedWeights weights(scratch.path(), "transformer.");
    for (const char* asked : {"qkv", "transformer.qkv"}) {
      const std::vector<StoredTensor> tensors = {middle_third(asked)};
      std::vector<float> second_head(4);
      weights.read(tensors[0], {{0, 1, 0}, {2, 1, 2}}, second_head);
      EXPECT_THAT(second_head, ElementsAre(6, 7, 18, 19));
      EXPECT_TRUE(weights.contains(asked));
      EXPECT_THAT(weights.unused(tensors), ElementsAre("mask"));
    }
  }
}

TEST(PretrainedWeights, RefusesMissingAndMisshapenTensors) {
  const Scratch scratch;
  write_counting(scratch / "model.safetensors", {{"qkv", {12, 2}}});
  const PretrainedWeights weights(scratch.path());
  EXPECT_THAT(refusal([&] { weights.check(std::vector{middle_third("gone")}); }), HasSubstr("no tensor gone"));
  EXPECT_THAT(refusal([&] { weights.check(std::vector{middle_third("qkv")}); }),
              AllOf(HasSubstr("qkv is [12, 2]"), HasSubstr("[2, 12]")));
}

TEST(PretrainedWeights, ComparesTensorsToTheirLastValue) {
  const Scratch scratch;
  const Shape shape = {staged_values + 1};
  SafetensorsWriter writer(scratch / "model.safetensors", {{"a", shape}, {"b", shape}, {"c", shape}, {"d", {1}}},
                           DType::f32);
  std::vector<float> values = counting(shape[0]);
  for (const char* name : {"a", "b"}) writer.write(name, shape, Box::whole(shape), values);
  values.back() = 0;
  writer.write("c", shape, Box::whole(shape), values);
  writer.write("d", {1}, Box::whole({1}), counting(1));
  writer.finish();
  const PretrainedWeights weights(scratch.path());
  EXPECT_TRUE(weights.equal("a", "b"));
  EXPECT_FALSE(weights.equal("a", "c"));
  EXPECT_FALSE(weights.equal("d", "a"));
}

TEST(PretrainedWeights, FollowsTheIndexAndOnlyInsideItsFolder) {
  const Scratch scratch;
  const auto open_with = [&](const std::string& shard) {
    scratch.write("model/model.safetensors.index.json", R"({"weight_map":{"a":")" + shard + "\"}}");
    return PretrainedWeights(scratch / "model").names();
  };
  fs::create_directory(scratch / "model");
  write_counting(scratch / "model/listed.safetensors", {{"a", {1}}});
  write_counting(scratch / "model/stray.safetensors", {{"b", {1}}});
  write_counting(scratch / "outside.safetensors", {{"a", {1}}});
  EXPECT_THAT(open_with("listed.safetensors"), ElementsAre("a"));
  EXPECT_THAT(refusal([&] { open_with("stray.safetensors"); }), HasSubstr("does not have it"));
  EXPECT_THAT(refusal([&] { open_with("gone.safetensors"); }), HasSubstr("gone.safetensors, which is missing"));
  EXPECT_THAT(refusal([&] { open_with("../outside.safetensors"); }), HasSubstr("not a file inside the folder"));
  EXPECT_THAT(refusal([&] { open_with(scratch / "outside.safetensors"); }), HasSubstr("not a file inside the folder"));
}

TEST(PretrainedWeights, AFolderWithoutSafetensorsIsRefusedWithTheCure) {
  const Scratch scratch;
  EXPECT_THAT(refusal([&] { PretrainedWeights{scratch.path()}; }), HasSubstr("has no weights"));
  scratch.write("pytorch_model.bin", "");
  EXPECT_THAT(refusal([&] { PretrainedWeights{scratch.path()}; }), HasSubstr("`torch` extra"));
}

TEST(Stretches, MoveAnyBoxOfAnyPlacement) {
  std::mt19937 random(5);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = {1 + below(5), 1 + below(trial < 4 ? 900 : 9), 1 + below(400)};
    std::array<size_t, 3> order = {0, 1, 2};
    std::ranges::shuffle(order, random);
    FilePlace place{below(3), Shape(3)};
    int64_t size = 1;
    for (const size_t dim : order) {
      place.strides[dim] = size * (1 + below(2));
      size = place.strides[dim] * shape[dim];
    }
    Box box = Box::whole(shape);
    for (size_t dim = 0; dim < 3; ++dim) box.shape[dim] -= box.origin[dim] = below(2) * below(shape[dim]);
    std::vector<float> file = counting(size + 3), wanted = file, values(box.size());
    const ReadRun read = [&](int64_t first, std::span<float> run) {
      ASSERT_LE(run.size(), staged_values);
      std::copy_n(&file.at(first + run.size() - 1) + 1 - run.size(), run.size(), run.begin());
    };
    gather_box(place, box, values, read);
    const Shape strides = row_major_strides(box.shape);
    for (int64_t i = 0; i < box.size(); ++i) {
      int64_t at = place.offset;
      for (size_t dim = 0; dim < 3; ++dim)
        at += (box.origin[dim] + i / strides[dim] % box.shape[dim]) * place.strides[dim];
      ASSERT_EQ(values[i], wanted[at]);
      values[i] = wanted[at] = -1 - wanted[at];
    }
    scatter_box(place, box, values, read,
                [&](int64_t first, std::span<const float> run) { std::ranges::copy(run, file.begin() + first); });
    ASSERT_TRUE(file == wanted) << trial;
  }
}

}  // namespace
}  // namespace weft
