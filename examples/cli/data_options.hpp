// The options that say what to calibrate on, and the run itself.
#pragma once

#include <CLI/CLI.hpp>
#include <cstddef>
#include <functional>
#include <onnxq/onnxq.hpp>
#include <onnxq/onnxruntime.hpp>
#include <onnxq/samples.hpp>
#include <string>
#include <tuple>

#include "progress.hpp"

namespace cli {

class data_options {
 public:
  /// Returns --data.
  CLI::Option* add_to(CLI::App& command) {
    CLI::Option* data =
        command.add_option("--data", path, "Samples: a folder or a file of arrays or images")->type_name("PATH");
    CLI::App& group = *command.add_option_group("Samples")->needs(data);
    onnxq::image_options& images = reading_.images;
    group.add_option("--samples", reading_.limit, "Use only the first N")
        ->type_name("N")
        ->check(CLI::Range(1, 1 << 30));
    group.add_option("--provider", provider_, "The execution provider of ONNX Runtime")->capture_default_str();
    group.add_option("--image-size", images.size, "Height and width, if the model leaves them open")
        ->expected(2)
        ->allow_extra_args(false);
    group.add_option("--resize", images.resize, "Scale the shorter side to N, then crop the centre")->type_name("N");
    group.add_flag("--crop", images.crop, "Keep the aspect and crop the centre");
    group.validate_optional_arguments();  // so a list of numbers ends before the model's name
    group.add_option("--mean", images.mean, "To subtract from each channel, after scaling")
        ->delimiter(',')
        ->check(CLI::Number);
    group.add_option("--std", images.std, "To divide each channel by")->delimiter(',')->check(CLI::Number);
    group.add_option("--pixel-scale", images.scale, "The factor for pixel values; 1/255 by default");
    group.add_flag("--bgr", images.bgr, "Put blue first");
    group
        .add_option_function<std::string>(
            "--layout",
            [&images](const std::string& name) {
              images.layout = name == "nchw" ? onnxq::image_layout::nchw : onnxq::image_layout::nhwc;
            },
            "If the model's shape does not tell")
        ->transform(CLI::IsMember({"nchw", "nhwc"}, CLI::ignore_case));
    return data;
  }

  void add_shard(CLI::App& command) {
    command.add_option("--shard", shard_, "Take every Nth sample, starting at the Kth")
        ->delimiter('/')
        ->type_name("K/N");
  }

  [[nodiscard]] onnxq::sample_set samples(const onnxq::model& source, std::size_t threads) const {
    onnxq::sample_options reading = reading_;
    reading.threads = threads;
    return onnxq::read_samples(source, path, reading);
  }

  [[nodiscard]] onnxq::ort_runner runner(std::size_t threads) const { return onnxq::ort_runner(provider_, threads); }

  [[nodiscard]] onnxq::statistics calibrate(const onnxq::model& source, std::size_t threads, bool quiet) const {
    const auto [number, shards] = shard_;
    if (number < 1 || number > shards) throw CLI::ValidationError("--shard K/N needs K from 1 to N");
    const onnxq::sample_set all = samples(source, threads);
    const auto place = [first = number - 1, step = shards](std::size_t index) { return first + (index * step); };
    const onnxq::sample_set taken{all.count < number ? 0 : ((all.count - number) / shards) + 1,
                                  [&](std::size_t index) { return all.get(place(index)); },
                                  [&](std::size_t index) { return all.name(place(index)); }};
    if (taken.count == 0 && all.count > 0) return {};  // more shards than samples; this merges as nothing
    progress bar("calibrating", quiet);
    return onnxq::calibrate(source, onnxq::static_recipe(), runner(threads), taken, {.progress = std::ref(bar)});
  }

  std::string path;

 private:
  onnxq::sample_options reading_;
  std::string provider_ = "cpu";
  std::tuple<std::size_t, std::size_t> shard_{1, 1};
};

}  // namespace cli
