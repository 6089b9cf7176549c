#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "examples/common/picture.h"

enum { MOST_PIXELS = 1 << 27, MOST_FILE_BYTES = 1 << 28 };

tenon_status allocate_picture(int64_t width, int64_t height, picture *out) {
  if (width * height > MOST_PIXELS)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has more than %d pixels", MOST_PIXELS);
  *out = (picture){malloc((size_t)(width * height * 4)), (int)width, (int)height, 0};
  return out->rgba ? TENON_OK : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
}

int read_orientation(const uint8_t *bytes, size_t size) {
  ExifData *exif = exif_data_new_from_data(bytes, (unsigned)size);
  if (!exif) return 0;
  const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  const bool is_there = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2;
  const int orientation =
      is_there ? exif_get_short(entry->data, exif_data_get_byte_order(exif)) : 0;
  exif_data_unref(exif);
  return orientation;
}

static tenon_status turn_upright(picture *p) {
  const int how = p->orientation;
  if (how < 2 || how > 8) return TENON_OK;
  // Of the stored picture.
  const bool swaps = how >= 5, mirrors_x = how == 2 || how == 3 || how >= 7,
             mirrors_y = how == 3 || how == 4 || how == 6 || how == 7;
  picture upright;
  TENON_TRY(allocate_picture(swaps ? p->height : p->width, swaps ? p->width : p->height, &upright));
  for (int64_t y = 0; y < p->height; y++) {
    for (int64_t x = 0; x < p->width; x++) {
      const int64_t across = mirrors_x ? p->width - 1 - x : x,
                    down = mirrors_y ? p->height - 1 - y : y;
      memcpy(upright.rgba +
                 4 * (swaps ? across * upright.width + down : down * upright.width + across),
             p->rgba + 4 * (y * p->width + x), 4);
    }
  }
  free(p->rgba);
  *p = upright;
  return TENON_OK;
}

static tenon_status read_either(FILE *file, picture *out) {
  struct stat about;
  if (fstat(fileno(file), &about) != 0 || about.st_size > MOST_FILE_BYTES)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has more than %d bytes", MOST_FILE_BYTES);
  // A pipe cannot seek. The decoder checks the rest of its signature.
  const int first = getc(file);
  if (first != EOF) ungetc(first, file);
  if (first == 0x89) return read_png(file, out);
  if (first == 0xFF) return read_jpeg(file, out);
  return TENON_FAIL(TENON_BAD_FILE, "it is neither a JPEG nor a PNG");
}

tenon_status read_picture(const char *path, picture *out) {
  FILE *file = fopen(path, "rb");
  if (!file) return TENON_FAIL(TENON_NOT_FOUND, "%s: cannot open: %m", path);
  picture decoded = {0};
  tenon_status status = read_either(file, &decoded);
  if (status == TENON_OK) status = turn_upright(&decoded);
  fclose(file);
  if (status == TENON_OK) {
    *out = decoded;
    return TENON_OK;
  }
  free(decoded.rgba);
  return TENON_FAIL(status, "%s: %s", path, tenon_error_message());
}
