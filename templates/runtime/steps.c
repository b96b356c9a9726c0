/* Compares the steps that a caller asks for with those of an op.
 *
 * Both are texts such as "gather, bias?, swiglu", which aotgemm/spec/step_text.py writes for each
 * op. Commas outside parentheses separate the steps, and white space means nothing. A step that
 * ends in '?' is optional.
 */

/* One step of such a text, without its '?'. */
typedef struct {
    const char *start, *end;
    bool optional;
} aot_step;

enum { AOT_STEPS_DIFFER = -1 };

static const char *aot_skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* Reads the step at `*text`, and moves that past the comma after it. Returns false at the end. */
static bool aot_read_step(const char **text, aot_step *step) {
    const char *next = aot_skip_spaces(*text);
    if (!*next)
        return false;
    *step = (aot_step){.start = next, .end = next};
    int64_t open_parentheses = 0;
    for (; *next && (*next != ',' || open_parentheses); next = aot_skip_spaces(next + 1)) {
        open_parentheses += (*next == '(') - (*next == ')');
        step->optional = *next == '?';
        step->end = step->optional ? next : next + 1;
    }
    *text = *next ? next + 1 : next;
    return true;
}

/* Whether the op's step does what the wanted one says. The op's text has no white space. */
static bool aot_step_serves(const aot_step *offered, const aot_step *wanted) {
    if (wanted->optional && !offered->optional)
        return false;
    const char *next_offered = offered->start;
    for (const char *next = wanted->start; next < wanted->end; next = aot_skip_spaces(next + 1))
        if (next_offered == offered->end || *next_offered++ != *next)
            return false;
    return next_offered == offered->end;
}

/* Returns how many of the op's optional steps a call has to skip, so that exactly the wanted steps
 * are left. Returns AOT_STEPS_DIFFER if that cannot be done. An optional step has fields of its
 * own, so no other step of the op is spelled like it, and the first match is the only one. */
static int aot_steps_to_skip(const char *op_steps, const char *wanted_steps) {
    int skipped = 0;
    aot_step offered;
    aot_step wanted;
    bool wants_more = aot_read_step(&wanted_steps, &wanted);
    while (aot_read_step(&op_steps, &offered)) {
        if (wants_more && aot_step_serves(&offered, &wanted))
            wants_more = aot_read_step(&wanted_steps, &wanted);
        else if (offered.optional)
            skipped++;
        else
            return AOT_STEPS_DIFFER;
    }
    return wants_more ? AOT_STEPS_DIFFER : skipped;
}
