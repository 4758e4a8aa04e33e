#include "ops/windows/operators.h"

#include "ops/windows/columns/plan.h"
#include "ops/windows/paths.h"

namespace gradkit {
namespace {

using windows::kImageRank;
using windows::Slide;

Dims entries_from(const Attributes& attributes, const Attribute<Dims>& key, int64_t least) {
  const Dims entries = attributes[key];
  const int rank = attributes[kKernelSize].size();
  if (entries.size() != rank) {
    refuse(Reason::kValue, key.name, " is ", entries, "; expected ", rank,
           " entries, as kernel_size has");
  }
  for (int64_t entry : entries) {
    if (entry >= least) continue;
    refuse(Reason::kValue, key.name, " is ", entries, "; expected ",
           least > 0 ? "positive values" : "no negative value");
  }
  return entries;
}

int spatial_rank(const Attributes& attributes) {
  const Dims kernel = attributes[kKernelSize];
  if (kernel.size() >= 1 && kernel.size() <= kImageRank) return kernel.size();
  refuse(Reason::kValue, "kernel_size is ", kernel, "; expected 1, 2 or 3 entries");
}

// The windows over an image, whose sizes are the last entries of `sizes`.
class Sliding {
 public:
  Sliding(const Attributes& attributes, const Dims& sizes, const char* sizes_name)
      : rank_(spatial_rank(attributes)) {
    const Dims kernel = entries_from(attributes, kKernelSize, 1),
               dilation = entries_from(attributes, kDilation, 1),
               padding = entries_from(attributes, kPadding, 0),
               stride = entries_from(attributes, kStride, 1),
               image(sizes.end() - rank_, sizes.end());
    Dims counts;
    for (int i = 0; i < rank_; ++i) {
      const __int128 padded = image[i] + 2 * __int128{padding[i]};
      const __int128 reach = __int128{dilation[i]} * (kernel[i] - 1) + 1;
      if (padded > kMaxSpanBytes) {
        refuse(Reason::kValue, sizes_name, " is ", image, " and padding is ", padding,
               "; expected each padded size to be at most 2^60");
      }
      if (reach > padded) {
        refuse(Reason::kValue, "kernel_size is ", kernel, " with dilation ", dilation,
               "; expected a window that fits in ", sizes_name, " ", image, " with padding ",
               padding);
      }
      counts.push_back(static_cast<int64_t>(padded - reach) / stride[i] + 1);
      axes_[i] = {image[i], kernel[i], counts[i], dilation[i], padding[i], stride[i]};
    }
    taps_ = product(kernel, "kernel_size is ");
    windows_ = product(counts, "the windows along each dimension number ");
  }

  std::span<const Slide> axes() const { return {axes_, static_cast<size_t>(rank_)}; }
  int64_t taps() const { return taps_; }
  int64_t windows() const { return windows_; }

  static int64_t product(const Dims& factors, const char* what) {
    __int128 total = 1;
    for (int64_t factor : factors) {
      if ((total *= factor) <= kMaxSpanBytes) continue;
      refuse(Reason::kValue, what, factors, "; expected a product of at most 2^60");
    }
    return static_cast<int64_t>(total);
  }

 private:
  int rank_;
  Slide axes_[kImageRank];
  int64_t taps_;
  int64_t windows_;
};

Sliding sliding_over_x(const Call& call) {
  const TensorMeta& x = call.inputs[0];
  const int rank = spatial_rank(call.attributes);
  if (x.rank() != rank + 1 && x.rank() != rank + 2) {
    refuse(Reason::kShape, x.name, " has shape ", x.shape, "; expected ", rank + 1, " or ",
           rank + 2, " dimensions: an optional batch, the channels, and one for each entry of ",
           "kernel_size ", call.attributes[kKernelSize]);
  }
  return {call.attributes, x.shape, "x's spatial shape"};
}

Sliding sliding_over_output(const Call& call) {
  const Dims sizes = call.attributes[kOutputSize];
  const int rank = spatial_rank(call.attributes);
  if (sizes.size() < rank) {
    refuse(Reason::kValue, "output_size is ", sizes, "; expected ", rank,
           " entries, as kernel_size has");
  }
  for (int64_t size : sizes) {
    if (size < 0) refuse(Reason::kValue, "output_size is ", sizes, "; expected no negative value");
  }
  return {call.attributes, sizes, "output_size"};
}

Dims check_im2col(const Call& call) {
  const Sliding sliding = sliding_over_x(call);
  const Dims& image = call.inputs[0].shape;
  Dims shape(image.begin(), image.end() - sliding.axes().size());
  int64_t& rows = shape[shape.size() - 1];
  rows = Sliding::product({rows, sliding.taps()}, "x's channels and a window's elements number ");
  shape.push_back(sliding.windows());
  return shape;
}

Dims check_col2im(const Call& call) {
  const TensorMeta& columns = call.inputs[0];
  const Sliding sliding = sliding_over_output(call);
  if (columns.rank() != 2 && columns.rank() != 3) {
    refuse(Reason::kShape, columns.name, " has shape ", columns.shape,
           "; expected 2 or 3 dimensions: an optional batch, the rows and the columns");
  }
  if (columns.shape.from_end(2) % sliding.taps() != 0) {
    refuse(Reason::kShape, columns.name, " has shape ", columns.shape, "; expected a multiple of ",
           sliding.taps(), " rows, the product of kernel_size ", call.attributes[kKernelSize]);
  }
  Dims expected = columns.shape, shape(columns.shape.begin(), columns.shape.end() - 1);
  expected[columns.rank() - 1] = sliding.windows();
  require_shape(columns, expected, ", a column for each window of output_size ",
                call.attributes[kOutputSize], " with kernel_size ", call.attributes[kKernelSize],
                ", dilation ", call.attributes[kDilation], ", padding ", call.attributes[kPadding],
                " and stride ", call.attributes[kStride]);
  shape[shape.size() - 1] /= sliding.taps();
  for (const Slide& axis : sliding.axes()) shape.push_back(axis.positions);
  return shape;
}

std::unique_ptr<Plan> plan_im2col(const Call& call) {
  return windows::plan_im2col(call, sliding_over_x(call).axes());
}

std::unique_ptr<Plan> plan_col2im(const Call& call) {
  return windows::plan_col2im(call, sliding_over_output(call).axes());
}

constexpr Parameter kIm2colInputs[] = {{"x"}};
constexpr Parameter kCol2imInputs[] = {{"columns"}};
constexpr Parameter kImageOut[] = {{"out"}};
constexpr const AttributeKey* kSliding[] = {&kKernelSize, &kDilation, &kPadding, &kStride};
constexpr const AttributeKey* kSizeAndSliding[] = {&kOutputSize, &kKernelSize, &kDilation,
                                                   &kPadding, &kStride};

}  // namespace

const Operator kIm2col{"im2col",    kIm2colInputs,        kImageOut, kSliding, check_im2col,
                       plan_im2col, windows::kIm2colPaths};
const Operator kCol2im{"col2im",    kCol2imInputs,        kImageOut, kSizeAndSliding, check_col2im,
                       plan_col2im, windows::kCol2imPaths};

}  // namespace gradkit
