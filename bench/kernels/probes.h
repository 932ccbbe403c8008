/* The checking and tracing methods. The includer defines ADD_ONE, an atomic increment that returns the old value. */
#define PROBE_none(value, limit, count)
#define PROBE_check(value, limit, count) KS_CHECK(value < limit, value, limit, count)
#define PROBE_trace(value, limit, count) KS_TRACE(probe, item, value, limit, count)
#define PROBE_printf(value, limit, count) printf("%u %u %u %u\n", item, value, limit, count)
#define PROBE_printf_check(value, limit, count) (void)(value < limit || PROBE_printf(value, limit, count))
/* One shared counter and 255 slots, as ALICE O2 has. */
#define PROBE_counter(value, limit, count)                                                                             \
    if (value >= limit) {                                                                                              \
        unsigned slot = ADD_ONE(errors);                                                                               \
        if (slot < 255)                                                                                                \
            errors[4 * slot + 1] = 1, errors[4 * slot + 2] = value, errors[4 * slot + 3] = limit,                      \
                              errors[4 * slot + 4] = count;                                                            \
    }
