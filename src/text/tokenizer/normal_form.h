// The four Unicode normal forms, and lower case.
#pragma once

#include "text/tokenizer/marked_text.h"

typedef struct {
    bool compose;
    bool compatibility;
} NormalForm;

// A lack of memory shows in `out`.
void normal_form_apply(NormalForm form, MarkedText input, MarkedBuffer *out);
void lowercase_apply(MarkedText input, MarkedBuffer *out);
