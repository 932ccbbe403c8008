/* Inserts a site at the start of every function, in programs whose kernels are compiled into them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "layer.h"

static int is_identifier_character(char c) { return isalnum((unsigned char)c) || c == '_'; }

static const char *skip_spaces_backward(const char *start, const char *cursor) {
    while (cursor > start && (isspace((unsigned char)cursor[-1]) || cursor[-1] == '\\')) cursor--;
    return cursor;
}

/* Whether `name(...)` precedes `brace`. */
static int is_function_body(const char *start, const char *brace) {
    const char *const keywords[] = {"if", "for", "while", "switch", "return", "__attribute__"};
    const char *cursor = skip_spaces_backward(start, brace);
    if (cursor == start || cursor[-1] != ')') return 0;
    for (int depth = 0; --cursor > start;)
        if ((depth += (*cursor == ')') - (*cursor == '(')) == 0) break;
    const char *end = cursor = skip_spaces_backward(start, cursor);
    while (cursor > start && is_identifier_character(cursor[-1])) cursor--;
    for (size_t index = 0; index < sizeof keywords / sizeof *keywords; index++)
        if (strlen(keywords[index]) == (size_t)(end - cursor) && !strncmp(cursor, keywords[index], end - cursor))
            return 0;
    return cursor < end;
}

static cl_program create_program(cl_context context, cl_uint count, const char **strings, const size_t *lengths,
                                 cl_int *status) {
    char *instrumented;
    size_t size;
    FILE *out = open_memstream(&instrumented, &size);
    for (cl_uint string = 0; string < count; string++) {
        const char *start = strings[string];
        const char *end = start + (lengths && lengths[string] ? lengths[string] : strlen(start));
        for (const char *cursor = start; cursor < end; cursor++) {
            fputc(*cursor, out);
            if (*cursor == '{' && is_function_body(start, cursor)) fputs(" KS_RAISE(Entered);", out);
        }
    }
    fclose(out);
    cl_program program = next_layer.clCreateProgramWithSource(context, 1, &(const char *){instrumented}, &size, status);
    free(instrumented);
    return program;
}

static void install_hooks(cl_icd_dispatch *dispatch) { dispatch->clCreateProgramWithSource = create_program; }
