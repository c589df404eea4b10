/* Makes this process see another machine, by standing in for three functions of the C library. */
#ifndef WEIR_TESTS_PRETEND_H
#define WEIR_TESTS_PRETEND_H

/* Two NUMA nodes with room to spare, no container, and an mbind that does nothing. */
void pretend_begin(void);
void pretend_end(void);

/* Gives a file this text, which must be a literal. */
void pretend_file(const char* path, const char* text);
/* The same, once the file has been read this many more times. */
void pretend_file_later(const char* path, int reads, const char* text);

/* The errno of mbind, or 0; and the mode of its latest call. */
extern int mbind_error, mbind_mode;

#endif
