// The plots of a comparison's page, as inline SVG that the page's style sheet colours.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "onnxq/core/format.hpp"
#include "onnxq/refine/comparison.hpp"

namespace onnxq::detail::page {

/// Any bytes as the text of an element or of a quoted attribute.
inline std::string escape(std::string_view name) {
  std::string result;
  for (const char letter : printable(name)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    result += is_markup ? join("&#", static_cast<int>(letter), ";") : std::string(1, letter);
  }
  return result;
}

inline std::string kind_of(const layer_error& layer) { return layer.op_type.empty() ? "input" : escape(layer.op_type); }

/// Maps values from `low` to `high` onto places from `start` to `end`, and others onto the nearer end.
struct axis {
  double low, high, start, end;

  [[nodiscard]] double operator()(double value) const {
    return start + ((end - start) * (high > low ? std::clamp((value - low) / (high - low), 0.0, 1.0) : 0.5));
  }

  /// Calls `visit` for no more than about `count` round values, which are at least `least` apart.
  template <class Visit>
  void for_each_tick(int count, double least, const Visit& visit) const {
    const double rough = std::max((high - low) / count, least);
    if (!std::isnormal(rough)) return;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double step = 10 * power;
    for (const double factor : {5, 2, 1}) step = factor * power >= rough ? factor * power : step;
    const double first = std::ceil(low / step);
    for (int at = 0; at <= count && (first + at) * step <= high; ++at) visit((first + at) * step);
  }
};

/// Text arguments are markup, so names must be escaped.
class drawing {
 public:
  drawing(int width, int height, std::string_view title)
      : svg_(join(R"(<svg role="img" viewBox="0 0 )", width, " ", height, R"(" aria-label=")", title, "\">")) {}

  void line(std::string_view style, double x1, double y1, double x2, double y2) {
    element("line", style, join(number("x1", x1), number("y1", y1), number("x2", x2), number("y2", y2)), "");
  }

  /// Between two corners.
  void box(std::string_view style, double x1, double y1, double x2, double y2, const std::string& tip = {}) {
    element("rect", style,
            join(number("x", std::min(x1, x2)), number("y", std::min(y1, y2)), number("width", std::abs(x2 - x1)),
                 number("height", std::abs(y2 - y1))),
            title(tip));
  }

  void dot(std::string_view style, double x, double y, double radius, const std::string& tip) {
    element("circle", style, join(number("cx", x), number("cy", y), number("r", radius)), title(tip));
  }

  void label(std::string_view style, double x, double y, std::string_view words) {
    element("text", style, number("x", x) + number("y", y), words);
  }

  void polyline(std::string_view style, const std::string& points) {
    element("polyline", style, join(" points=\"", points, "\""), "");
  }

  [[nodiscard]] std::string finish() const { return svg_ + "</svg>\n"; }

 private:
  static std::string number(std::string_view name, double value) {
    return join(" ", name, "=\"", text::fixed(value, 2), "\"");
  }
  static std::string title(const std::string& tip) { return tip.empty() ? "" : join("<title>", tip, "</title>"); }

  void element(std::string_view tag, std::string_view style, const std::string& attributes, std::string_view content) {
    svg_ += join("<", tag, " class=\"", style, "\"", attributes, ">", content, "</", tag, ">");
  }

  std::string svg_;
};

/// SQNR against the layers' numbers. Errors as small as float rounding are drawn at the top edge.
inline std::string error_plot(const comparison& found) {
  constexpr double ceiling = 70;
  double low = ceiling;
  double high = -20;
  for (const layer_error& layer : found.layers) {
    low = std::min(low, std::max(layer.error.sqnr(), -20.0));
    high = std::max(high, std::min(layer.error.sqnr(), ceiling - 1));
  }
  const auto count = static_cast<double>(found.layers.size());
  const axis x{0.5, count + 0.5, 64, 990};
  const axis y{std::min(std::floor(low / 10) * 10, 0.0), std::max(std::floor(high / 10) * 10 + 10, 10.0), 284, 34};
  drawing plot(1000, 326, "SQNR along the graph");
  y.for_each_tick(9, 10, [&](double value) {
    plot.line("grid", x.start, y(value), x.end, y(value));
    plot.label("right", x.start - 8, y(value) + 4,
               join(value == ceiling ? "&#8805; " : "", text::fixed(value + 0.0, 0), " dB"));
  });
  x.for_each_tick(12, 1, [&](double value) { plot.label("middle", x(value), 302, text::fixed(value, 0)); });
  plot.label("middle", (x.start + x.end) / 2, 322, "layer");

  const auto x_of = [&](std::size_t at) { return x(static_cast<double>(at + 1)); };
  const auto y_of = [&](std::size_t at) { return y(found.layers[at].error.sqnr()); };
  const auto tip = [&](std::size_t at) {
    const layer_error& layer = found.layers[at];
    return join(at + 1, ". ", kind_of(layer), " ", escape(layer.tensor), ": ", text::decibels(layer.error.sqnr()));
  };
  std::string points;
  for (std::size_t at = 0; at < found.layers.size(); ++at)
    points += join(text::fixed(x_of(at), 1), ",", text::fixed(y_of(at), 1), " ");
  plot.polyline(count > 600 ? "trace faint" : "trace", points);
  const double radius = std::clamp(40 / std::sqrt(count), 1.4, 5.0);
  for (std::size_t at = 0; at < found.layers.size(); ++at)
    plot.dot(found.layers[at].encoded ? "integer" : "float", x_of(at), y_of(at), radius, tip(at));

  // The flags of the worst layers stand in a row above the plot, moved apart where they would overlap.
  std::vector<std::size_t> flagged = found.worst;
  std::ranges::sort(flagged);
  double place = 0;
  for (std::size_t at = 0; at < flagged.size(); ++at) {
    const std::size_t layer = flagged[at];
    place = std::min(std::max(x_of(layer), place + 22), x.end - (22 * static_cast<double>(flagged.size() - 1 - at)));
    plot.line("pointer", place, 20, x_of(layer), y.end);
    plot.line("pointer", x_of(layer), y.end, x_of(layer), y_of(layer));
    plot.dot("ring", x_of(layer), y_of(layer), radius + 2.5, tip(layer));
    plot.dot("flag", place, 11, 9.5, tip(layer));
    plot.label("middle rank", place, 15, join(std::ranges::find(found.worst, layer) - found.worst.begin() + 1));
  }
  return plot.finish();
}

/// Counts are on a logarithmic scale, on which the few values that decide a range can be seen.
inline std::string histogram_plot(const layer_error& layer) {
  const value_histogram& bins = layer.values;
  if (bins.counts.empty()) return {};
  const auto edge = [&](std::size_t at) { return bins.low + (bins.width * static_cast<double>(at)); };
  const double low = std::min<double>(bins.low, layer.clip ? layer.clip->min : bins.low);
  const double high = std::max<double>(edge(bins.counts.size()), layer.clip ? layer.clip->max : bins.low);
  const axis x{low, high, 14, 306};
  const axis y{-0.4, std::log10(static_cast<double>(std::ranges::max(bins.counts))) + 0.1, 118, 6};
  drawing plot(320, 138, "Histogram of the float values");
  if (layer.clip) plot.box("range", x(layer.clip->min), y.start, x(layer.clip->max), 2);
  for (std::size_t at = 0; at < bins.counts.size(); ++at) {
    if (bins.counts[at] == 0) continue;
    const bool outside = layer.clip && (edge(at + 1) <= layer.clip->min || edge(at) > layer.clip->max);
    plot.box(outside ? "bar bad" : "bar float", x(edge(at)), y.start, std::max(x(edge(at + 1)) + 0.3, x(edge(at)) + 1),
             y(std::log10(static_cast<double>(bins.counts[at]))));
  }
  if (layer.clip) {
    for (const double end : {layer.clip->min, layer.clip->max}) plot.line("end", x(end), y.start, x(end), 2);
  }
  plot.line("grid", x.start, y.start, x.end, y.start);
  x.for_each_tick(6, 0, [&](double value) {
    plot.line("grid", x(value), y.start, x(value), y.start + 4);
    plot.label("middle", x(value), 134, text::brief(value));
  });
  return plot.finish();
}

/// The layers whose constants are at least a thousandth of the largest's, in the order of the graph.
inline std::string bytes_plot(std::vector<layer_bytes> rows) {
  const std::size_t most = std::ranges::max(rows, {}, &layer_bytes::larger).larger();
  std::erase_if(rows, [&](const layer_bytes& row) { return row.larger() < most / 1000; });
  const axis x{0, static_cast<double>(rows.size()), 64, 990};
  const axis y{0, static_cast<double>(most), 170, 10};
  drawing plot(1000, 196, "Bytes by layer");
  y.for_each_tick(5, 1, [&](double value) {
    plot.line("grid", x.start, y(value), x.end, y(value));
    plot.label("right", x.start - 8, y(value) + 4, text::size(static_cast<std::size_t>(value)));
  });
  const bool crowded = rows.size() > 200;  // one bar is then drawn over the other
  const double gap = crowded ? 0 : 0.08;
  for (double at = 0; const layer_bytes& row : rows) {
    const std::string tip = join(escape(row.op_type), " ", escape(row.node), ": ", text::size(row.float_bytes), " to ",
                                 text::size(row.quantized_bytes));
    plot.box("bar float", x(at + gap), y.start, x(at + (crowded ? 1 : 0.5)), y(static_cast<double>(row.float_bytes)),
             tip);
    plot.box("bar integer", x(at + (crowded ? 0 : 0.5)), y.start, x(at + 1 - gap),
             y(static_cast<double>(row.quantized_bytes)), tip);
    ++at;
  }
  plot.label("middle", (x.start + x.end) / 2, 190,
             join("the ", rows.size(), " larger layers, in the order of the graph"));
  return plot.finish();
}

}  // namespace onnxq::detail::page
