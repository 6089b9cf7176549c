// Text that comes from users' files and calls, and ends up in messages, logs and tables.
#ifndef TENON_RUNTIME_BASE_TEXT_H_
#define TENON_RUNTIME_BASE_TEXT_H_

// Leaves valid UTF-8 that a terminal or a log only shows. A control character, a line separator, a
// change of direction and a byte that is no character each become one '?'.
void tn_make_printable(char *text);

#endif  // TENON_RUNTIME_BASE_TEXT_H_
