#include "placed.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "core/kernel.h"

namespace gradkit::testing {
namespace {

// A margin shows stray writes. AddressSanitizer shows stray reads too, but only without one.
#if defined(GRADKIT_UNDER_ASAN)
constexpr int64_t kMarginBytes = 0;
#else
constexpr int64_t kMarginBytes = 4 * kLineBytes;
#endif

// Calls visit(Item{}, address) for each element, in C order.
template <class Item, class Visit>
void walk(const TensorMeta& meta, int dim, std::byte* at, const Visit& visit) {
  if (meta.rank() == 0) return visit(Item{}, at);
  const int64_t size = meta.shape[dim], stride = meta.strides[dim];
  if (dim + 1 == meta.rank()) {
    for (int64_t i = 0; i < size; ++i) visit(Item{}, at + i * stride);
  } else {
    for (int64_t i = 0; i < size; ++i) walk<Item>(meta, dim + 1, at + i * stride, visit);
  }
}

template <class Visit>
void for_each_element(const TensorMeta& meta, std::byte* data, const Visit& visit) {
  if (element_count(meta.shape) == 0) return;
  if (item_size(meta.dtype) == 2) return walk<uint16_t>(meta, 0, data, visit);
  if (item_size(meta.dtype) == 4) return walk<uint32_t>(meta, 0, data, visit);
  walk<uint64_t>(meta, 0, data, visit);
}

int64_t span_bytes(const TensorMeta& meta) { return byte_span(meta).last - byte_span(meta).first; }

}  // namespace

Buffer::Buffer(int64_t bytes, int64_t misalignment, unsigned char fill) : fill_(fill) {
  const int64_t total = kMarginBytes + misalignment + bytes + kMarginBytes;
  void* block;
  if (posix_memalign(&block, kLineBytes, total) != 0) throw std::bad_alloc();
  block_ = static_cast<std::byte*>(std::memset(block, fill, total));
  data_ = block_ + kMarginBytes + misalignment;
  data_end_ = data_ + bytes;
  block_end_ = block_ + total;
}

Buffer::~Buffer() { std::free(block_); }

bool Buffer::margins_hold_fill() const {
  return holds_fill(block_, data_) && holds_fill(data_end_, block_end_);
}

bool Buffer::all_holds_fill() const { return holds_fill(block_, block_end_); }

bool Buffer::holds_fill(const std::byte* first, const std::byte* last) const {
  return first == last ||
         (*first == std::byte{fill_} && std::memcmp(first, first + 1, last - first - 1) == 0);
}

Layout random_layout(Random& random, const char* name, DType dtype, const Dims& shape) {
  const int64_t item = item_size(dtype);
  Layout layout{contiguous_meta(name, dtype, shape)};
  if (random.one_in(2)) layout.misalignment = random.between(0, kLineBytes - 1);
  if (random.one_in(2)) layout.misalignment -= layout.misalignment % item;
  if (random.one_in(3)) return layout;

  const int rank = shape.size();
  Dims order;
  for (int dim = rank - 1; dim >= 0; --dim) order.push_back(dim);
  if (random.one_in(2)) {
    for (int i = 1; i < rank; ++i) std::swap(order[i], order[random.between(0, i)]);
  }
  int64_t stride = random.one_in(4) ? random.pick({2 * item, 3 * item, item + 1}) : item;
  for (int64_t dim : order) {
    layout.meta.strides[dim] = random.one_in(6) ? -stride : stride;
    stride *= greater<int64_t>(shape[dim], 1);
    if (random.one_in(3)) stride += random.pick<int64_t>({item, 3 * item, 1});
  }
  return layout;
}

Placed::Placed(const Layout& layout, unsigned char fill)
    : meta_(layout.meta), buffer_(span_bytes(meta_), layout.misalignment, fill) {}

void Placed::put(const Values& values) {
  const uint64_t* next = values.items.data();
  for_each_element(meta_, data(), [&](auto item, std::byte* address) {
    item = static_cast<decltype(item)>(*next++);
    std::memcpy(address, &item, sizeof(item));
  });
}

Values Placed::take() {
  Values values{meta_.dtype, meta_.shape, std::vector<uint64_t>(element_count(meta_.shape))};
  uint64_t* next = values.items.data();
  const uint64_t blank = 0x0101010101010101 * uint64_t{buffer_.fill()};
  for_each_element(meta_, data(), [&](auto item, std::byte* address) {
    std::memcpy(&item, address, sizeof(item));
    std::memcpy(address, &blank, sizeof(item));
    *next++ = item;
  });
  return values;
}

}  // namespace gradkit::testing
