// Views, wrapped memory and DLPack.
#include <dlpack/dlpack.h>

#include <numeric>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;
constexpr int64_t kHugeStride = INT64_MAX;
using Values = std::vector<double>;

class Tensors : public DeviceTest {
 protected:
  Tensor Counting(const Shape &shape, shim_layout layout = SHIM_CONTIGUOUS) {
    Array array(F32, shape);
    std::iota(array.values.begin(), array.values.end(), 0);
    return Upload(array, layout);
  }

  static tenon_status Reshape(const Tensor &tensor, const Shape &shape, Tensor *out) {
    return tenon_tensor_reshape(&tensor, static_cast<int>(shape.size()), shape.data(), out);
  }
};

TEST_P(Tensors, ViewsShareStorageAndOutliveTheirSource) {
  Tensor source = Counting({2, 6}), view;
  ASSERT_OK(Reshape(source, {-1, 4}, &view));
  EXPECT_EQ(view.data, source.data);
  source.Release();
  ASSERT_OK(tenon_tensor_slice(&view, -1, 1, 4, 2, &view));
  ASSERT_OK(tenon_tensor_permute(&view, 2, Shape{-1, 0}.data(), &view));
  EXPECT_EQ(view.sizes(), (Shape{2, 3}));
  EXPECT_EQ(Download(view).values, (Values{1, 5, 9, 3, 7, 11}));
  EXPECT_FALSE(tenon_tensor_is_contiguous(&view));
}

TEST_P(Tensors, ReshapeKeepsTheOrderOfElementsOrRefuses) {
  const std::vector<Shape> shapes = {{24},      {2, 12},           {6, 4}, {4, 6}, {2, 3, 4},
                                     {3, 1, 8}, {1, 2, 3, 2, 2, 1}};
  int viewed = 0;
  for (int layout = 0; layout < SHIM_LAYOUT_COUNT; layout++) {
    for (const Shape &from : shapes) {
      const Tensor source = Counting(from, shim_layout(layout));
      for (const Shape &to : shapes) {
        Tensor view;
        const tenon_status status = Reshape(source, to, &view);
        if (status != TENON_OK && from != to && layout != SHIM_REVERSED &&
            !tenon_tensor_is_contiguous(&source)) {
          EXPECT_INVALID(status, "tenon_contiguous");
          continue;
        }
        ASSERT_OK(status);
        EXPECT_EQ(Download(view).values, Download(source).values);
        viewed++;
      }
    }
  }
  EXPECT_GT(viewed, 180);
}

TEST_P(Tensors, BadViewsAndSizesAreRefused) {
  Tensor x, out;
  ASSERT_OK(tenon_tensor_empty(request_, F32, 2, Shape{2, 3}.data(), &x));
  const Shape two = {2}, huge = {1L << 40, 1L << 40}, nine(9, 1);
  EXPECT_INVALID(Reshape(x, {4, -1}, &out), "[4, -1] does not hold the 6 elements");
  EXPECT_INVALID(Reshape(x, {-1, -1}, &out), "negative");
  EXPECT_INVALID(Reshape(x, nine, &out), "rank is 9");
  EXPECT_INVALID(tenon_tensor_permute(&x, 2, Shape{1, 1}.data(), &out), "once");
  EXPECT_INVALID(tenon_tensor_slice(&x, 1, 0, 4, 1, &out), "stop <= 3");
  EXPECT_INVALID(tenon_tensor_slice(&x, 2, 0, 1, 1, &out), "dim is 2");
  EXPECT_INVALID(tenon_tensor_as_strided(&x, 5, 1, two.data(), Shape{1}.data(), &out),
                 "leave the storage");
  EXPECT_INVALID(tenon_tensor_as_strided(&x, 0, 1, two.data(), Shape{-1}.data(), &out),
                 "leave the storage");
  EXPECT_INVALID(tenon_tensor_as_strided(&x, 0, 1, two.data(), Shape{INT64_MIN}.data(), &out),
                 "overflow");
  EXPECT_INVALID(tenon_tensor_empty(request_, F32, 2, huge.data(), &out), "overflows");
  EXPECT_INVALID(tenon_tensor_empty(request_, tenon_dtype(0), 0, nullptr, &out), "dtype 0");
  EXPECT_FAILS(tenon_tensor_empty(request_, F32, 1, huge.data(), &out), TENON_OUT_OF_MEMORY,
               "requested");
  EXPECT_INVALID(tenon_tensor_from_values(request_, nullptr, F32, 1, two.data(), &out),
                 "values is NULL");
  EXPECT_EQ(out.storage, nullptr);
}

TEST_P(Tensors, WrappedMemoryIsDeletedOnceAndNeverOnFailure) {
  float values[3] = {1, 2, 3};
  int deleted = 0;
  auto memory = Sized<tenon_external_memory>();
  memory.data = reinterpret_cast<char *>(values) + 1;
  memory.deleter = [](void *count) { ++*static_cast<int *>(count); };
  memory.context = &deleted;
  Tensor wrapped, view, on_device;
  EXPECT_INVALID(tenon_tensor_wrap(&memory, F32, 1, Shape{2}.data(), &wrapped), "not aligned");
  memory.data = values;
  memory.strides = &kHugeStride;
  EXPECT_INVALID(tenon_tensor_wrap(&memory, F32, 1, Shape{2}.data(), &wrapped), "overflow");
  memory.strides = nullptr;
  ASSERT_OK(tenon_tensor_wrap(&memory, F32, 1, Shape{3}.data(), &wrapped));
  ASSERT_OK(tenon_tensor_slice(&wrapped, 0, 1, 3, 1, &view));
  wrapped.Release();
  wrapped.Release();
  ASSERT_OK(tenon_copy(request_, &view, &on_device));
  EXPECT_EQ(deleted, 0);
  view.Release();
  EXPECT_EQ(deleted, 1);
  EXPECT_EQ(Download(on_device).values, (Values{2, 3}));
}

TEST_P(Tensors, LargeTransfersCrossInPieces) {
  const int64_t count = 2500001;
  std::vector<int32_t> sent(count), received(count);
  std::iota(sent.begin(), sent.end(), 0);
  auto memory = Sized<tenon_external_memory>();
  memory.data = received.data();
  Tensor on_device, back;
  ASSERT_OK(tenon_tensor_from_values(request_, sent.data(), TENON_INT32, 1, &count, &on_device));
  ASSERT_OK(tenon_tensor_wrap(&memory, TENON_INT32, 1, &count, &back));
  ASSERT_OK(tenon_tensor_transfer(request_, &on_device, &back));
  EXPECT_EQ(received, sent);
}

TEST_P(Tensors, DlpackGoesOutAndComesBackWithoutCopying) {
  for (const tenon_dtype dtype : AllTypes()) {
    const Array array = Integers(dtype, {2, 3}, 0, 100);
    Tensor source = Upload(array, SHIM_TRANSPOSED), back;
    DLManagedTensorVersioned *managed = nullptr;
    ASSERT_OK(tenon_tensor_to_dlpack(&source, &managed));
    EXPECT_EQ(managed->dl_tensor.data, source.data);
    EXPECT_EQ(managed->dl_tensor.device.device_type, on_gpu() ? kDLCUDA : kDLCPU);
    source.Release();
    ASSERT_OK(tenon_tensor_from_dlpack(managed, &back));
    EXPECT_TRUE(Close(Download(back), array));
  }
}

TEST_P(Tensors, DlpackHonoursOffsetAndReadOnlyAndNamesWhatItLacks) {
  const Tensor source = Counting({4});
  int64_t size = 2;
  DLManagedTensorVersioned managed = {
      {1, 0},
      nullptr,
      nullptr,
      DLPACK_FLAG_BITMASK_READ_ONLY,
      {source.data, {on_gpu() ? kDLCUDA : kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 8}};
  Tensor imported, refused;
  ASSERT_OK(tenon_tensor_from_dlpack(&managed, &imported));
  EXPECT_EQ(Download(imported).values, (Values{2, 3}));
  EXPECT_INVALID(tenon_relu(request_, &imported, &imported), "read-only");

  DLManagedTensorVersioned other = managed;
  other.dl_tensor.dtype = {kDLComplex, 64, 1};
  EXPECT_FAILS(tenon_tensor_from_dlpack(&other, &refused), TENON_UNSUPPORTED, "code 5, 64 bits");
  other = managed;
  other.dl_tensor.device.device_type = kDLVulkan;
  EXPECT_FAILS(tenon_tensor_from_dlpack(&other, &refused), TENON_UNSUPPORTED, "device type 7");
  other.version.major = 2;
  EXPECT_FAILS(tenon_tensor_from_dlpack(&other, &refused), TENON_UNSUPPORTED, "DLPack 2.0");
}

ON_EVERY_DEVICE(Tensors);

}  // namespace
