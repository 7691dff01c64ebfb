// `apus synth`: writes a checkpoint of random weights from a config.
#include "convert/synth.h"
#include "cli/output_flags.h"

bool command_synth(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    WeightFormat format;
    if (!output_flags_format(flags, FLAG_SYNTH_BITS, &format, error)) {
        return false;
    }
    SynthOptions synth = {
        .type = flag_integer(flags, FLAG_SYNTH_BITS) == 32 ? SCALAR_F32 : SCALAR_BF16,
        .layers = flag_integer(flags, FLAG_LAYERS),
        .seed = flag_integer(flags, FLAG_SYNTH_SEED),
        .with_towers = flag_given(flags, FLAG_TOWERS),
    };
    OutputOptions options = output_flags_options(invocation, format);
    return synth_checkpoint(flags->argument, &synth, &options, error);
}
