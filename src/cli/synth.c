// `apus synth`: writes a checkpoint of random weights from a config.
#include "convert/synth.h"
#include "cli/output_flags.h"

bool command_synth(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    size_t bits = flag_integer(flags, FLAG_SYNTH_BITS);
    bool quantized = bits < 16;
    if (!quantized && flag_given(flags, FLAG_GROUP_SIZE)) {
        return error_set(error, ERROR_INVALID, "--group-size does not apply to --bits %zu", bits);
    }
    SynthOptions synth = {
        .type = bits == 32 ? SCALAR_F32 : SCALAR_BF16,
        .layers = flag_integer(flags, FLAG_LAYERS),
        .seed = flag_integer(flags, FLAG_SYNTH_SEED),
    };
    OutputOptions options = output_flags_options(invocation, quantized ? bits : 0);
    return synth_checkpoint(flags->argument, &synth, &options, error);
}
