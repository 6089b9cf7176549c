#include "examples/speech/audio.h"

#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdlib.h>

enum { BLOCK = 1 << 14 };  // Values of all channels.

struct audio {
  SNDFILE *file;
  SF_INFO about;
  soxr_t resampler;
  const char *fault;
  float block[BLOCK];
};

// soxr asks for the next frames when it needs them.
static size_t supply(void *context, soxr_in_t *samples, size_t wanted) {
  audio *sound = context;
  const int channels = sound->about.channels;
  const sf_count_t frames = sf_readf_float(sound->file, sound->block, (sf_count_t)wanted);
  if (sf_error(sound->file)) sound->fault = sf_strerror(sound->file);
  for (sf_count_t i = 0; i < frames; i++) {
    float sum = 0;
    for (int channel = 0; channel < channels; channel++)
      sum += sound->block[i * channels + channel];
    sound->block[i] = sum / (float)channels;
    if (!isfinite(sum)) sound->fault = "a sample is not a number";
  }
  *samples = sound->block;
  return sound->fault ? 0 : (size_t)frames;
}

static tenon_status start(audio *sound, const char *path) {
  sound->file = sf_open(path, SFM_READ, &sound->about);
  if (!sound->file)
    return TENON_FAIL(TENON_BAD_FILE, "cannot read it as WAV, FLAC, MP3 or Ogg: %s",
                      sf_strerror(NULL));
  soxr_error_t error;
  sound->resampler = soxr_create(sound->about.samplerate, SAMPLE_RATE, 1, &error, NULL, NULL, NULL);
  if (!error)
    error =
        soxr_set_input_fn(sound->resampler, supply, sound, BLOCK / (size_t)sound->about.channels);
  return error ? TENON_FAIL(TENON_BAD_FILE, "cannot resample from %d Hz: %s",
                            sound->about.samplerate, error)
               : TENON_OK;
}

tenon_status open_audio(const char *path, audio **out) {
  *out = calloc(1, sizeof **out);
  return *out ? start(*out, path) : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
}

void close_audio(audio *sound) {
  if (!sound) return;
  if (sound->file) sf_close(sound->file);
  soxr_delete(sound->resampler);
  free(sound);
}

tenon_status read_audio(audio *sound, float *samples, int64_t wanted, int64_t *got) {
  *got = (int64_t)soxr_output(sound->resampler, samples, (size_t)wanted);
  const char *fault = sound->fault ? sound->fault : soxr_error(sound->resampler);
  return fault ? TENON_FAIL(TENON_BAD_FILE, "the sound is damaged or truncated: %s", fault)
               : TENON_OK;
}
