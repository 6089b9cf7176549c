#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <turbojpeg.h>

#include "examples/resnet/picture.h"

enum { MOST_PIXELS = 1 << 27, MOST_FILE_BYTES = 1 << 28 };

static tenon_status allocate(picture *p, int64_t width, int64_t height) {
  if (width * height > MOST_PIXELS)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has more than %d pixels", MOST_PIXELS);
  *p = (picture){malloc((size_t)(width * height * 3)), (int)width, (int)height};
  return p->rgb ? TENON_OK : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
}

static tenon_status decode_jpeg(tjhandle jpeg, const uint8_t *bytes, size_t size, picture *out) {
  if (tj3DecompressHeader(jpeg, bytes, size) == 0) {
    TENON_TRY(allocate(out, tj3Get(jpeg, TJPARAM_JPEGWIDTH), tj3Get(jpeg, TJPARAM_JPEGHEIGHT)));
    if (tj3Decompress8(jpeg, bytes, size, out->rgb, 0, TJPF_RGB) == 0) return TENON_OK;
  }
  return TENON_FAIL(TENON_BAD_FILE, "%s", tj3GetErrorStr(jpeg));
}

static tenon_status read_jpeg(FILE *file, size_t size, picture *out) {
  tjhandle jpeg = tj3Init(TJINIT_DECOMPRESS);
  uint8_t *bytes = malloc(size);
  const tenon_status status = jpeg && bytes
                                  ? decode_jpeg(jpeg, bytes, fread(bytes, 1, size, file), out)
                                  : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  free(bytes);
  tj3Destroy(jpeg);
  return status;
}

static void fail_png(png_structp png, const char *message) {
  tenon_set_error_message("%s", message);
  png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) { (void)png, (void)message; }

// libpng's simpler interface would correct the gamma, which the model was not trained on.
static tenon_status decode_png(png_structp png, png_infop info, FILE *file, picture *out) {
  if (setjmp(png_jmpbuf(png))) return TENON_BAD_FILE;
  png_init_io(png, file);
  png_read_info(png, info);
  TENON_TRY(allocate(out, png_get_image_width(png, info), png_get_image_height(png, info)));
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; pass++) {
    for (int y = 0; y < out->height; y++)
      png_read_row(png, out->rgb + (size_t)y * out->width * 3, NULL);
  }
  return TENON_OK;
}

static tenon_status read_png(FILE *file, picture *out) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail_png, ignore_warning);
  png_infop info = png_create_info_struct(png);
  const tenon_status status =
      info ? decode_png(png, info, file, out) : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  png_destroy_read_struct(&png, &info, NULL);
  return status;
}

static tenon_status read_either(FILE *file, picture *out) {
  struct stat about;
  uint8_t start[4] = {0};
  if (fstat(fileno(file), &about) != 0 || about.st_size > MOST_FILE_BYTES)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has more than %d bytes", MOST_FILE_BYTES);
  if (fread(start, sizeof start, 1, file) == 1 && fseek(file, 0, SEEK_SET) == 0) {
    if (memcmp(start, "\x89PNG", 4) == 0) return read_png(file, out);
    if (memcmp(start, "\xFF\xD8", 2) == 0) return read_jpeg(file, (size_t)about.st_size, out);
  }
  return TENON_FAIL(TENON_BAD_FILE, "it is neither a JPEG nor a PNG");
}

tenon_status read_picture(const char *path, picture *out) {
  FILE *file = fopen(path, "rb");
  if (!file) return TENON_FAIL(TENON_NOT_FOUND, "%s: cannot open: %m", path);
  picture decoded = {0};
  const tenon_status status = read_either(file, &decoded);
  fclose(file);
  if (status == TENON_OK) {
    *out = decoded;
    return TENON_OK;
  }
  free(decoded.rgb);
  return TENON_FAIL(status, "%s: %s", path, tenon_error_message());
}
