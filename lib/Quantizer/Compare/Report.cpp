#include "quantc/Quantizer/Report.h"

#include "quantc/Support/Text.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using llvm::formatv;
using Layer = Comparison::Layer;
using Rounding = Comparison::Rounding;

static constexpr StringLiteral kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --own: #d9730d; --total: #3b82d6; --faint: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em;
       overflow-wrap: anywhere }
h3 { font-size: 1em; margin: 1.5em 0 0 }
p { margin: .4em 0 }
svg { width: 100%; font-size: 12px; fill: currentColor }
table { border-collapse: collapse; width: 100% }
th, td { padding: .15em .6em; border-bottom: 1px solid var(--faint); text-align: left }
th + th, td + td { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
line { stroke: var(--faint) }
polyline { fill: none; stroke: var(--total); stroke-width: 2 }
.own { color: var(--own) }
.total { color: var(--total) }
.range { fill: var(--faint) }
</style>
)";

/// The position and width of a chart's plot area.
static constexpr double kLeft = 50, kWidth = 840;

static std::string escape(const std::string &name) {
  std::string escaped;
  llvm::raw_string_ostream os(escaped);
  llvm::printHTMLEscaped(withoutControls(toText(name)), os);
  return escaped;
}

/// Draws the errors along the network. The scale is logarithmic, and ends at powers of ten.
static void drawDepth(ArrayRef<Layer> layers, raw_ostream &os) {
  constexpr double kTop = 10, kHeight = 240, kSmallest = 1e-4, kLargest = 100;
  double largest = 10 * kSmallest;
  for (const Layer &layer : layers)
    largest = std::max({largest, layer.ownError, layer.errorSoFar});
  auto highest = static_cast<int>(std::ceil(std::log10(std::min(largest, kLargest))));
  auto lowest = static_cast<int>(std::lround(std::log10(kSmallest)));
  auto getY = [&](double error) {
    double power = std::clamp<double>(std::log10(error), lowest, highest);
    return kTop + kHeight * (highest - power) / (highest - lowest);
  };

  os << R"(<svg id="depth" viewBox="0 0 900 275" role="img" aria-label="Error by layer">)" << "\n";
  for (int power : llvm::seq_inclusive(lowest, highest))
    os << formatv(R"(<line x1="{0}" x2="{1}" y1="{2}" y2="{2}"/>)"
                  R"(<text x="{0}" y="{2}" dx="-6" dy="4" text-anchor="end">{3}</text>)",
                  kLeft, kLeft + kWidth, getY(std::pow(10, power)),
                  llvm::format("%g", std::pow(10, power)));
  double pitch = kWidth / static_cast<double>(layers.size()), x = kLeft;
  std::string points;
  for (const Layer &layer : layers) {
    os << formatv(R"(<rect class="own" x="{0}" y="{1}" width="{2}" height="{3}">)"
                  "<title>{4}: {5:F4}</title></rect>\n",
                  x + 0.1 * pitch, getY(layer.ownError), 0.8 * pitch,
                  kTop + kHeight - getY(layer.ownError), escape(layer.name), layer.ownError);
    points += formatv("{0},{1} ", x + pitch / 2, getY(layer.errorSoFar));
    x += pitch;
  }
  os << formatv(R"(<polyline points="{0}"/><text x="{1}" y="268">input</text>)"
                R"(<text x="{2}" y="268" text-anchor="end">output</text></svg>)",
                points, kLeft, kLeft + kWidth);
}

/// Counts are drawn on a logarithmic scale, so that outliers show.
static void drawHistogram(const Rounding &rounding, raw_ostream &os) {
  constexpr double kHeight = 90, kPitch = kWidth / std::tuple_size_v<decltype(rounding.histogram)>;
  constexpr double kRangeStart = kLeft + Rounding::kMarginBins * kPitch;
  constexpr double kRangeWidth = Rounding::kRangeBins * kPitch;
  double tallest = std::log(2 + static_cast<double>(*llvm::max_element(rounding.histogram)));
  os << formatv("<p>The values that reach {0}, against its range (shaded):</p>\n"
                R"(<svg class="histogram" viewBox="0 0 900 110" role="img" aria-label="Histogram">)"
                R"(<rect class="range" x="{1}" width="{2}" height="{3}"/>)",
                escape(rounding.name), kRangeStart, kRangeWidth, kHeight);
  for (auto [bin, count] : llvm::enumerate(rounding.histogram)) {
    double height = kHeight * std::log1p(static_cast<double>(count)) / tallest;
    bool isClipped =
        bin < Rounding::kMarginBins || bin >= Rounding::kMarginBins + Rounding::kRangeBins;
    if (count != 0)
      os << formatv(R"(<rect class="{0}" x="{1}" y="{2}" width="{3}" height="{4}">)"
                    "<title>{5:N}</title></rect>",
                    isClipped ? "own" : "total", kLeft + static_cast<double>(bin) * kPitch,
                    kHeight - height, kPitch - 1, height, count);
  }
  for (auto [x, value] :
       {std::pair(kRangeStart, rounding.low), std::pair(kRangeStart + kRangeWidth, rounding.high)})
    os << formatv(R"(<text x="{0}" y="106" text-anchor="middle">{1}</text>)", x,
                  llvm::format("%.3g", value));
  os << "</svg>\n";
}

static void listWorstLayers(const Comparison &comparison, raw_ostream &os) {
  os << "<h2>Worst layers</h2>\n";
  for (const Layer *layer : comparison.getWorstLayers(kWorstLayers)) {
    os << formatv("<h3>{0}</h3>\n<p>Adds <b>{1:F4}</b>: {2}.</p>\n", escape(layer->name),
                  layer->ownError, escape(layer->advice));
    if (layer->worstRounding)
      drawHistogram(*layer->worstRounding, os);
  }
}

static void listAllLayers(const Comparison &comparison, raw_ostream &os) {
  os << "<h2>All layers</h2>\n<table id=\"layers\">\n"
        "<tr><th>Layer<th>Own error<th>Error so far<th>Clipped\n";
  for (const Layer &layer : comparison.layers)
    os << formatv("<tr><td>{0}<td>{1:F4}<td>{2:F4}<td>{3:P2}\n", escape(layer.name), layer.ownError,
                  layer.errorSoFar, layer.clippedShare);
  os << "</table>\n";
  for (const std::string &name : comparison.unmatched)
    os << "<p>" << escape(name) << " is skipped: the reference has no such product.</p>\n";
}

std::string qc::makeReport(const Comparison &comparison, StringRef modelPath,
                           StringRef referencePath) {
  std::string page;
  llvm::raw_string_ostream os(page);
  os << kHead
     << formatv(
            "<title>{0} against {1}</title>\n<h1>{0} against {1}</h1>\n"
            "<p>Each error is an L2 distance relative to the float model, over {2} samples.</p>\n",
            escape(llvm::sys::path::filename(modelPath).str()),
            escape(llvm::sys::path::filename(referencePath).str()), comparison.samples);
  for (const Comparison::Output &output : comparison.outputs)
    os << formatv("<p>Output {0} is <b>{1:F4}</b> from float.</p>\n", escape(output.name),
                  output.error);
  os << "<h2>Error along the network</h2>\n<p><b class=\"own\">Bars</b> are what each layer adds "
        "by "
        "itself. The <b class=\"total\">line</b> is the error so far.</p>\n";
  drawDepth(comparison.layers, os);
  listWorstLayers(comparison, os);
  listAllLayers(comparison, os);
  return page;
}
