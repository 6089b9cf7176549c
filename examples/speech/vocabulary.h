// What each of a CTC model's classes spells, from its vocab.json.
#ifndef EXAMPLES_SPEECH_VOCABULARY_H_
#define EXAMPLES_SPEECH_VOCABULARY_H_

#include <tenon/tenon.h>

enum { MOST_CLASSES = 1 << 16 };

typedef struct vocabulary {
  char *spellings[MOST_CLASSES];  // " " ends a word. NULL for markers, such as the blank.
  int64_t count, blank;
} vocabulary;

// `words` starts zeroed, and needs free_vocabulary whether or not this fails.
tenon_status load_vocabulary(const char *path, vocabulary *words);
void free_vocabulary(vocabulary *words);

#endif  // EXAMPLES_SPEECH_VOCABULARY_H_
