#include "ops/windows/paths.h"

#include <algorithm>
#include <numeric>

#include "core/pieces.h"
#include "core/summation.h"

namespace gradkit::windows {
namespace {

Path path_for(const Work& work, int64_t all_terms) {
  const int64_t item = item_size(work.dtype);
  const Offsets& element = work.axes[kPhase].strides;
  if (all_terms == 0 || element[kGrad] != item) return Path::kAnyStrides;
  const int64_t run_elements = work.terms > kRunLength ? kRunLength * work.step : work.size;
  // Windows that are far apart also have few ends to mask.
  if (run_elements + 2 * work.step < kLongWindow) {
    const int64_t readable = work.end_readable - work.first_readable;
    const bool has_room = readable >= kLeastExpandedBytes || readable / item == all_terms;
    if (!has_room) return Path::kAnyStrides;
    return work.axes[kInner].size >= kVectorValues ? Path::kWovenWindows : Path::kShortWindows;
  }
  const bool direct =
      element[kOut] == item && work.axes[kInner].size == 1 && work.terms <= kRunLength;
  return direct ? Path::kDirectWindows : Path::kLongWindows;
}

// Far enough along one window if the windows are read one at a time; else past the open ones.
int64_t direct_prefetch_bytes(const Work& work) {
  const int64_t window_bytes = work.size * item_size(work.dtype);
  if (work.windows == 1 || (work.terms == 1 && window_bytes > kPrefetchBytes)) {
    return kPrefetchBytes;
  }
  if (work.terms > kMostPrefetchedBytes / window_bytes) return 0;
  const int64_t windows = work.terms - 1 + ceil_div(kPrefetchBytes, window_bytes);
  return std::min(windows, work.windows) * work.axes[kHop].strides[kGrad];
}

Fetch choose_fetch(const Work& work, int64_t cache_bytes) {
  int64_t tile_bytes = item_size(work.dtype);
  for (const TileAxis& axis : work.axes) tile_bytes *= axis.extent;
  const int64_t room = std::min(kMostPrefetchedBytes, cache_bytes);
  const bool too_many = work.terms > std::max(kRunLength, room / tile_bytes);
  return too_many ? Fetch::kByRun : Fetch::kByTile;
}

// Whether the active instruction set's kernel takes the first tile's windows as tiny ones.
bool are_tiny(const Work& work) {
  const int64_t lanes = vector_bytes(active_isa()) / item_size(compute_dtype(work.dtype));
  const int64_t steady = std::min(work.axes[kPhase].extent, work.windows) - (work.size - 1);
  return work.sliding && work.size <= largest_tiny_window(lanes) &&
         steady >= kLeastTinyVectors * lanes;
}

// Whether a whole tile has stretches in `out` that are long enough to stream.
bool has_long_stretches(const Work& work) {
  int64_t bytes = item_size(work.dtype);
  for (bool grew = true; std::exchange(grew, false);) {
    for (const TileAxis& axis : work.axes) {
      if (axis.extent == 1 || axis.strides[kOut] != bytes) continue;
      bytes *= axis.extent;
      grew = true;
    }
  }
  return bytes >= kLeastStreamedRowBytes;
}

// A block whose windows are neither adjacent nor every second item is turned around, if its rows
// can be adjacent instead. Failing that, more rows share the cost of a call.
Across rows_for(const Geometry& geometry) {
  const int64_t item = item_size(geometry.dtype);
  const Slide &last = geometry.axes[kLastAxis], &before = geometry.axes[kLastAxis - 1];
  if (last.window_bytes() != item && last.window_bytes() != 2 * item) {
    if (geometry.image.channel == item && geometry.channels >= kLeastTurnedChannels)
      return Across::kChannels;
    if (last.tap_bytes() == item && last.taps > 1) return Across::kTaps;
    if (before.window_bytes() == item && before.windows > 1) return Across::kWindows;
  }
  return last.taps > before.windows ? Across::kTaps : Across::kWindows;
}

}  // namespace

void choose_path(Work& work, const Call& call) {
  work.path = path_for(work, element_count(call.inputs[0].shape));
  work.sliding = work.path == Path::kShortWindows && work.step == 1 && work.size > 1 &&
                 work.terms <= kRunLength &&
                 work.axes[kHop].strides[kGrad] == work.size * item_size(work.dtype);
}

void choose_traffic(Work& work, const Call& call) {
  const auto bytes_of = [](const TensorMeta& tensor) {
    return static_cast<double>(element_count(tensor.shape)) *
           static_cast<double>(item_size(tensor.dtype));
  };
  const ByteSpan grad = byte_span(call.inputs[0]);
  const double read =
      std::min(bytes_of(call.inputs[0]), static_cast<double>(grad.last - grad.first));
  const double caches = (read + bytes_of(call.outputs[0])) / static_cast<double>(call.cache_bytes);
  work.streaming = caches > kStreamingCaches;
  if (work.path == Path::kDirectWindows) {
    work.prefetch_bytes = direct_prefetch_bytes(work);
  } else if (caches > kPrefetchingCaches) {
    work.fetch = choose_fetch(work, call.cache_bytes);
  }
}

void choose_paths(Im2colWork& work, const Call& call) {
  const int64_t item = item_size(work.dtype);
  const double caches = static_cast<double>(element_count(call.outputs[0].shape)) *
                        static_cast<double>(item) / static_cast<double>(call.cache_bytes);
  const bool has_rows = work.columns.column == item && work.columns.row % item == 0;
  work.across = rows_for(work);
  work.streaming = has_rows && caches > kStreamingCaches;
  work.buffered = work.streaming || !has_rows;
}

void choose_paths(Col2imWork& work, const Call&) {
  int64_t terms = 1;
  for (const Slide& axis : work.axes) {
    // The taps that reach one position are evenly spaced, and so are their windows.
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    terms *= std::min(ceil_div(axis.taps, axis.stride / common),
                      ceil_div(axis.windows, axis.dilation / common));
  }
  work.compensated = terms > kMostPlainTerms;
  const Slide& last = work.axes[kLastAxis];
  const bool by_window = last.dilation == 1 && last.taps >= kLeastPackedTaps &&
                         (last.taps > last.windows || last.stride >= kLeastPackedTaps);
  work.period = by_window ? 1 : last.stride;
  work.term_rows = by_window                                      ? TermRows::kPackedWindows
                   : work.columns.column == item_size(work.dtype) ? TermRows::kInPlace
                                                                  : TermRows::kPackedBands;
}

std::string paths_of(const Work& work) {
  const bool direct = work.path == Path::kDirectWindows;
  return names_of_taken({{"any_strides", work.path == Path::kAnyStrides},
                         {"short_windows", work.path == Path::kShortWindows && !are_tiny(work)},
                         {"tiny_windows", are_tiny(work)},
                         {"woven_windows", work.path == Path::kWovenWindows},
                         {"long_windows", work.path == Path::kLongWindows},
                         {"direct_windows", direct},
                         {"runs", work.terms > kRunLength},
                         {"fetched_by_tile", work.fetch == Fetch::kByTile && work.tiles > 1},
                         {"fetched_by_run", work.fetch == Fetch::kByRun},
                         {"streamed", work.streaming && (direct || has_long_stretches(work))}});
}

std::string paths_of(const Im2colWork& work) {
  return names_of_taken({{"across_windows", work.across == Across::kWindows},
                         {"across_channels", work.across == Across::kChannels},
                         {"across_taps", work.across == Across::kTaps},
                         {"buffered", work.buffered},
                         {"streamed", work.streaming}});
}

std::string paths_of(const Col2imWork& work) {
  return names_of_taken({{"rows_in_place", work.term_rows == TermRows::kInPlace},
                         {"packed_bands", work.term_rows == TermRows::kPackedBands},
                         {"packed_windows", work.term_rows == TermRows::kPackedWindows},
                         {"phases", work.period > 1},
                         {"compensated", work.compensated}});
}

}  // namespace gradkit::windows
