#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "examples/common/picture.h"

// These need <stdio.h> first, and the second needs the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

static void fail(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  tenon_set_error_message("%s", message);
  longjmp(jpeg->client_data, 1);
}

// libjpeg only warns of lost pixels, as it does of stray bytes. A file that ends early has lost
// some if the decoder then runs dry, or if more scans were to come.
static void judge_warning(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool has_scans = ((j_decompress_ptr)jpeg)->progressive_mode;
  if (level < 0 &&
      (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
       code == JWRN_BOGUS_PROGRESSION || (code == JWRN_JPEG_EOF && has_scans)))
    fail(jpeg);
}

// As Pillow does. The file holds each ink inverted.
static void convert_inks(uint8_t *pixel, int width) {
  for (; width > 0; width--, pixel += 4) {
    for (int i = 0; i < 3; i++) pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127) / 255);
    pixel[3] = UINT8_MAX;
  }
}

static tenon_status decode(struct jpeg_decompress_struct *jpeg, FILE *file, picture *out) {
  if (setjmp(jpeg->client_data)) return TENON_BAD_FILE;
  jpeg_create_decompress(jpeg);
  jpeg_stdio_src(jpeg, file);
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(jpeg, TRUE);
  TENON_TRY(allocate_picture(jpeg->image_width, jpeg->image_height, out));
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !out->orientation;
       marker = marker->next)
    out->orientation = read_orientation(marker->data, marker->data_length);
  const bool has_inks = jpeg->num_components == 4;
  jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBA;
  jpeg_start_decompress(jpeg);
  for (int y = 0; y < out->height; y++) {
    uint8_t *row = out->rgba + (size_t)y * out->width * 4;
    jpeg_read_scanlines(jpeg, &row, 1);
    if (has_inks) convert_inks(row, out->width);
  }
  return TENON_OK;
}

tenon_status read_jpeg(FILE *file, picture *out) {
  struct jpeg_error_mgr errors;
  jmp_buf escape;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = escape};
  errors.error_exit = fail;
  errors.emit_message = judge_warning;
  const tenon_status status = decode(&jpeg, file, out);
  jpeg_destroy_decompress(&jpeg);
  return status;
}
