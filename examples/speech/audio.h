// A sound file as a stream of 16 kHz mono samples.
#ifndef EXAMPLES_SPEECH_AUDIO_H_
#define EXAMPLES_SPEECH_AUDIO_H_

#include <tenon/tenon.h>

enum { SAMPLE_RATE = 16000 };

typedef struct audio audio;

tenon_status open_audio(const char *path, audio **out);
void close_audio(audio *sound);

// Reads `wanted` samples, or fewer at the end of the file.
tenon_status read_audio(audio *sound, float *samples, int64_t wanted, int64_t *got);

#endif  // EXAMPLES_SPEECH_AUDIO_H_
