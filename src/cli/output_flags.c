#include "cli/output_flags.h"

#include <signal.h>

static atomic_bool interrupted;

static void note_interrupt(int number) {
    (void)number;
    atomic_store(&interrupted, true);
}

bool output_flags_format(const Flags *flags, FlagId bits_flag, WeightFormat *format, Error *error) {
    size_t bits = flag_integer(flags, bits_flag);
    const char *mode = flag_text(flags, FLAG_MODE);
    *format = mode_format(encoding_of_mode(mode));
    if (format->encoding == ENCODING_FLOAT) {
        return error_set(error, ERROR_INVALID,
                         "--mode takes affine, mxfp4, nvfp4 or mxfp8, not '%.100s'", mode);
    }
    if (bits >= 16) {
        *format = (WeightFormat){0};
        bool has_mode = flag_given(flags, FLAG_MODE);
        return (!has_mode && !flag_given(flags, FLAG_GROUP_SIZE)) ||
               error_set(error, ERROR_INVALID, "%s does not apply to --bits %zu",
                         has_mode ? "--mode" : "--group-size", bits);
    }
    size_t group = flag_integer(flags, FLAG_GROUP_SIZE);
    if (format->encoding == ENCODING_AFFINE) {
        format->bits = bits;
        format->group = group;
    } else if ((flag_given(flags, bits_flag) && bits != format->bits) ||
               (flag_given(flags, FLAG_GROUP_SIZE) && group != format->group)) {
        return error_set(
            error, ERROR_INVALID,
            "--mode %s has %zu bits in groups of %zu: leave out --bits and --group-size", mode,
            format->bits, format->group);
    }
    return true;
}

OutputOptions output_flags_options(const Invocation *invocation, WeightFormat format) {
    // A second interrupt kills.
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    // A limit on file sizes then fails a write, as a full disk does.
    signal(SIGXFSZ, SIG_IGN);
    return (OutputOptions){
        .budget = invocation->budget,
        .log = invocation->log,
        .folder = flag_text(invocation->flags, FLAG_OUT),
        .format = format,
        .head_alone = flag_given(invocation->flags, FLAG_WRITE_MTP),
        .cancel = &interrupted,
    };
}
