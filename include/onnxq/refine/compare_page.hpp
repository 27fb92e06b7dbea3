// A comparison as one HTML page that needs no network and no scripts. It is opt-in: onnxq.hpp does not include it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "onnxq/core/version.hpp"
#include "onnxq/model/output.hpp"
#include "onnxq/refine/compare_plots.hpp"

namespace onnxq {
namespace detail::page {

inline constexpr std::string_view head = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1b2330;--dim:#5f6b7c;--rule:#e1e5eb;--float:#97a3b4;
--integer:#2563d9;--conversion:#e09b1a;--shapes:#d3d9e2;--bad:#cf3a36}
@media(prefers-color-scheme:dark){:root{--page:#12161c;--card:#1b212a;--ink:#e5e9f0;--dim:#9aa6b6;--rule:#2e3744;
--float:#76839a;--integer:#62a0ff;--shapes:#3d4858;--bad:#f2706b}}
*{box-sizing:border-box}body{margin:0;background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif}
main{max-width:1100px;margin:auto;padding:28px 20px}h1{font-size:25px;margin:0;overflow-wrap:anywhere}
h2{font-size:17px;margin:0 0 4px}p{margin:2px 0 12px;color:var(--dim);font-size:14px;overflow-wrap:anywhere}
section,.card{background:var(--card);border:1px solid var(--rule);border-radius:10px;padding:16px 20px;min-width:0}
section{margin-top:14px;overflow-x:auto}.note{border-left:4px solid var(--conversion);overflow-wrap:anywhere}
.cards,.worst{display:grid;gap:14px;grid-template-columns:repeat(auto-fit,minmax(200px,1fr));margin-top:16px}
.card b{display:block;font-size:28px}.card p,.worst p{margin:0;font-size:13px}.worse{color:var(--bad)}
.worst{grid-template-columns:repeat(auto-fill,minmax(270px,1fr));gap:22px}figure{margin:0;min-width:0}
figcaption{display:flex;gap:8px;align-items:center}figcaption span{margin-left:auto;white-space:nowrap;font-size:14px}
figcaption em{flex:none;width:20px;border-radius:50%;background:var(--bad);color:#fff;font:bold 12px/20px sans-serif;
text-align:center}code{font:12.5px ui-monospace,monospace;overflow-wrap:anywhere;unicode-bidi:isolate}
figure code,figcaption b{display:block;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
figure code{margin:4px 0 6px}table{border-collapse:collapse;width:100%;font-size:14px;font-variant-numeric:tabular-nums}
th{color:var(--dim);font-weight:400;font-size:13px}td,th{text-align:left;padding:5px 14px 5px 0}
td{border-top:1px solid var(--rule)}.r{text-align:right;white-space:nowrap}.w{width:32%}.n{white-space:nowrap}
summary{cursor:pointer;color:var(--integer);font-size:14px;margin-top:10px}
i{display:inline-block;width:10px;height:10px;border-radius:3px;margin:0 5px 0 2px}
.stack{display:flex;gap:2px;margin:4px 0 12px}.stack i{height:16px;margin:0}
.w i{display:block;height:6px;margin:2px 0;min-width:1px}
.float{fill:var(--float);background:var(--float)}.integer{fill:var(--integer);background:var(--integer)}
.conversion{background:var(--conversion)}.shapes{background:var(--shapes)}.bad{fill:var(--bad);background:var(--bad)}
svg{display:block;width:100%}section>svg{min-width:640px}text{fill:var(--dim);font-size:12px}
.middle{text-anchor:middle}.right{text-anchor:end}.grid{stroke:var(--rule)}.bar{shape-rendering:crispEdges}
.trace{fill:none;stroke:var(--float);stroke-opacity:.55;stroke-linejoin:round}.faint{stroke-opacity:.18}
.pointer{stroke:var(--bad);stroke-opacity:.45;stroke-dasharray:2 3}.ring{fill:none;stroke:var(--bad);stroke-width:1.5}
.flag{fill:var(--bad)}.rank{fill:#fff;font-weight:700;pointer-events:none}
.range{fill:var(--integer);fill-opacity:.09}.end{stroke:var(--integer);stroke-width:1.5}
</style>
)";

/// All text arguments below are markup, so names go through `escape` or `code`.
inline std::string code(std::string_view name) { return join("<code>", escape(name), "</code>"); }
inline std::string key(std::string_view style, std::string_view words) {
  return join("<i class=\"", style, "\"></i>", words);
}

inline std::string section(std::string_view title, std::string_view about, std::string_view body) {
  return join("<section><h2>", title, "</h2><p>", about, "</p>\n", body, "</section>\n");
}

inline std::string folded(std::string_view title, std::string_view body) {
  return join("<details><summary>", title, "</summary>", body, "</details>");
}

class table {
 public:
  /// `styles` has a letter for each column: l for text, n for unbroken text, r for numbers, w for bars.
  table(std::string_view styles, std::initializer_list<std::string> titles) : styles_(styles) { add("th", titles); }

  void row(std::initializer_list<std::string> cells) { add("td", cells); }
  [[nodiscard]] std::string finish() const { return join("<table>", rows_, "</table>\n"); }

 private:
  void add(std::string_view tag, std::initializer_list<std::string> cells) {
    rows_ += "<tr>";
    for (std::size_t at = 0; const std::string& cell : cells)
      rows_ += join("<", tag, " class=\"", styles_.substr(at++, 1), "\">", cell, "</", tag, ">");
    rows_ += "</tr>\n";
  }

  std::string_view styles_;
  std::string rows_;
};

inline std::string cards(const comparison& found) {
  std::string all;
  const auto card = [&](std::string_view title, const std::string& figure, const std::string& detail, bool worse) {
    all += join("<div class=\"card\"><p>", title, "</p><b", worse ? " class=\"worse\">" : ">", figure, "</b><p>",
                detail, "</p></div>");
  };
  const compared_model& before = found.float_model;
  const compared_model& after = found.quantized_model;
  card("Size", text::size(after.bytes), join(text::share(after.bytes, before.bytes), " of ", text::size(before.bytes)),
       after.bytes > before.bytes);
  if (found.speedup() > 0) {
    card("Speed", text::fixed(found.speedup(), 2) + "&#215;",
         join(text::duration(after.seconds), "; float takes ", text::duration(before.seconds)), found.speedup() < 1);
  }
  // A mismatch is the worst, then the lowest SQNR, then the lowest agreement.
  const auto worst = std::ranges::min_element(found.outputs, {}, [](const output_error& each) {
    return std::tuple(each.mismatch.empty(), each.error.sqnr(), each.agreement.value_or(1));
  });
  if (worst != found.outputs.end()) {
    const std::string figure =
        worst->agreement ? text::fixed(100 * *worst->agreement, 2) + "% equal" : text::decibels(worst->error.sqnr());
    card(found.outputs.size() > 1 ? "Worst output" : "Output", worst->mismatch.empty() ? figure : "not compared",
         code(worst->name), !worst->mismatch.empty());
  }
  if (!found.executed.empty()) {
    card("Integer nodes", join(found.count(node_kind::integer)),
         join(found.count(node_kind::floating), " float, ", found.count(node_kind::conversion), " conversions"), false);
  }
  return join("<div class=\"cards\">", all, "</div>\n");
}

inline std::string outputs(const comparison& found) {
  const bool integers = std::ranges::any_of(found.outputs, [](const auto& each) { return each.agreement.has_value(); });
  table rows("lrrrr", {"Output", "SQNR", "Largest error", "Cosine", integers ? "Equal elements" : ""});
  for (const output_error& each : found.outputs) {
    if (!each.mismatch.empty()) {
      rows.row({join(code(each.name), " <span class=\"worse\">", escape(each.mismatch), "</span>"), "", "", "", ""});
    } else if (each.agreement) {
      rows.row({code(each.name), "", "", "", text::fixed(100 * *each.agreement, 2) + "%"});
    } else {
      rows.row({code(each.name), text::decibels(each.error.sqnr()), text::brief(each.largest_error),
                text::fixed(each.cosine, 6), ""});
    }
  }
  return section("Outputs",
                 "SQNR is the power of the float values over that of the error. Each 6 dB more halves the error.",
                 rows.finish());
}

inline std::string clip_text(const layer_error& layer) {
  return layer.clip ? join(text::brief(layer.clip->min), " to ", text::brief(layer.clip->max)) : "";
}

inline std::string layers(const comparison& found) {
  if (found.layers.empty())
    return section("Error along the graph", "No tensors of the two models could be matched.", "");
  table rows("rnllrrrn", {"", "Operator", "Node", "Tensor", "SQNR in", "SQNR out", "Clip range", ""});
  for (std::size_t number = 1; const layer_error& layer : found.layers) {
    rows.row({join(number++), key(layer.encoded ? "integer" : "float", kind_of(layer)), code(layer.node),
              code(layer.tensor), text::decibels(layer.incoming.sqnr()), text::decibels(layer.error.sqnr()),
              clip_text(layer), layer.rescaled ? "rescaled" : ""});
  }
  const auto rescaled = std::ranges::count(found.layers, true, &layer_error::rescaled);
  return section(
      "Error along the graph",
      join(
          "Tensors held as ", key("integer", "codes"), " and as ", key("float", "floats"), ". Higher is better.",
          rescaled == 0 ? "" : join(" For ", rescaled, " rescaled layers, it is what a gain for each channel leaves.")),
      error_plot(found) + folded(join("All ", found.layers.size(), " layers"), rows.finish()));
}

inline std::string worst_layers(const comparison& found) {
  if (found.worst.empty()) return {};
  std::string figures;
  for (std::size_t rank = 1; const std::size_t at : found.worst) {
    const layer_error& layer = found.layers[at];
    std::string range = layer.encoded ? "no single clip range" : "held as floats";
    if (layer.clip)
      range = join("range ", clip_text(layer), ", ", text::brief(100 * layer.values.clipped), "% clipped");
    figures += join("<figure><figcaption><em>", rank++, "</em><b>", kind_of(layer), "</b><span>",
                    text::decibels(layer.incoming.sqnr()), " &#8594; ", text::decibels(layer.error.sqnr()),
                    "</span></figcaption><code title=\"", escape(layer.tensor), "\">",
                    escape(layer.node.empty() ? layer.tensor : layer.node), "</code>", histogram_plot(layer),
                    "<p>Layer ", at + 1, layer.rescaled ? ", rescaled: " : ": ", range, "</p></figure>\n");
  }
  return section("Layers that add the most noise",
                 join("The ", key("float", "float model&#39;s values"), ", counted on a logarithmic scale, the ",
                      key("integer", "range of the codes"), ", and ", key("bad", "what it clips"), "."),
                 join("<div class=\"worst\">", figures, "</div>"));
}

inline std::string bytes(const comparison& found) {
  if (found.bytes.empty()) return {};
  constexpr std::size_t listed = 8;
  std::vector<layer_bytes> sorted = found.bytes;
  std::ranges::stable_sort(sorted, std::greater{}, &layer_bytes::larger);
  const auto bar = [&](std::string_view style, std::size_t size) {
    return join("<i class=\"", style, "\" style=\"width:", text::share(size, sorted.front().larger()), "\"></i>");
  };
  const auto list = [&](std::span<const layer_bytes> part) {
    table rows("nlwrr", {"Operator", "Node", "", "Float", "Quantized"});
    for (const layer_bytes& row : part) {
      rows.row({escape(row.op_type), row.op_type.empty() ? "other constants" : code(row.node),
                bar("float", row.float_bytes) + bar("integer", row.quantized_bytes), text::size(row.float_bytes),
                text::size(row.quantized_bytes)});
    }
    return rows.finish();
  };
  std::string body = list(std::span(sorted).first(std::min(listed, sorted.size())));
  if (sorted.size() > listed)
    body = join(bytes_plot(found.bytes), body,
                folded(join(sorted.size() - listed, " smaller layers"), list(std::span(sorted).subspan(listed))));
  return section("Bytes by layer",
                 join("The constants of the ", key("float", "float model"), " beside those of the ",
                      key("integer", "quantized one"), "."),
                 body);
}

inline std::string executed(const comparison& found) {
  if (found.executed.empty()) return {};
  std::string stack;
  table kinds("nrl", {"Kind", "Nodes", "Operators"});
  for (const node_kind kind : node_kinds) {
    if (found.count(kind) == 0) continue;
    const std::string operators =
        listed(found.operators(kind), [](const auto& each) { return join(each.second, "&nbsp;", escape(each.first)); });
    kinds.row({key(name_of(kind), name_of(kind)), join(found.count(kind)), operators});
    stack += join("<i class=\"", name_of(kind), "\" style=\"flex:", found.count(kind), "\"></i>");
  }
  table nodes("nnl", {"Kind", "Operator", "Node"});
  for (const executed_node& node : found.executed)
    nodes.row({key(name_of(node.kind), name_of(node.kind)), escape(node.op_type), code(node.name)});
  return section("What the runtime executes",
                 "The quantized model after the runtime&#39;s own rewrites, on the machine that made this page.",
                 join("<div class=\"stack\">", stack, "</div>", kinds.finish(),
                      folded(join("All ", found.executed.size(), " nodes"), nodes.finish())));
}

}  // namespace detail::page

inline std::string to_html(const comparison& found) {
  namespace page = detail::page;
  using detail::join;
  const std::string name = page::escape(detail::utf8_of(detail::utf8_path(found.quantized_model.name).filename()));
  std::string notes;
  for (const std::string& note : found.notes)
    notes += join("<section class=\"note\">", page::escape(note), "</section>\n");
  return join(page::head, "<title>", name, " - onnxq compare</title></head>\n<body><main><h1>", name, "</h1><p>",
              page::code(found.quantized_model.name), " against ", page::code(found.float_model.name),
              "<br>Samples: ", found.samples, ". Timed runs: ", found.timed_runs, ". Made by onnxq ", version,
              ".</p>\n", page::cards(found), notes, page::outputs(found), page::layers(found),
              page::worst_layers(found), page::bytes(found), page::executed(found), "</main></body></html>\n");
}

/// On any failure, a file of that name is left as it was.
inline void save_html(const comparison& found, const std::filesystem::path& path) {
  detail::write_whole_file(path, to_html(found));
}

}  // namespace onnxq
