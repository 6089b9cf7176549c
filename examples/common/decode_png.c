#include <png.h>
#include <string.h>

#include "examples/common/picture.h"

static void fail_png(png_structp png, const char *message) {
  tenon_set_error_message("%s", message);
  png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) { (void)png, (void)message; }

// A PNG's block lacks the start that a JPEG's has.
static int find_orientation(png_structp png, png_infop info) {
  uint8_t block[UINT16_MAX] = "Exif", *bytes;
  png_uint_32 size;
  const size_t start = 6;
  if (!png_get_eXIf_1(png, info, &size, &bytes)) return 0;
  if (size > sizeof block - start) size = sizeof block - start;
  memcpy(block + start, bytes, size);
  return read_orientation(block, start + size);
}

// libpng's simpler interface would correct the gamma, which Pillow does not, and ignore EXIF.
static tenon_status decode_png(png_structp png, png_infop info, FILE *file, picture *out) {
  if (setjmp(png_jmpbuf(png))) return TENON_BAD_FILE;
  png_init_io(png, file);
  png_read_info(png, info);
  TENON_TRY(allocate_picture(png_get_image_width(png, info), png_get_image_height(png, info), out));
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_add_alpha(png, UINT8_MAX, PNG_FILLER_AFTER);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; pass++) {
    for (int y = 0; y < out->height; y++)
      png_read_row(png, out->rgba + (size_t)y * out->width * 4, NULL);
  }
  // The EXIF block may follow the pixels. Damage after them loses nothing else.
  if (!setjmp(png_jmpbuf(png))) png_read_end(png, info);
  out->orientation = find_orientation(png, info);
  return TENON_OK;
}

tenon_status read_png(FILE *file, picture *out) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail_png, ignore_warning);
  png_infop info = png_create_info_struct(png);
  const tenon_status status =
      info ? decode_png(png, info, file, out) : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  png_destroy_read_struct(&png, &info, NULL);
  return status;
}
