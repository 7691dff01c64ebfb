// `apus quantize`: writes an MLX checkpoint from a float one.
#include "convert/quantize.h"
#include "cli/model_flags.h"
#include "cli/output_flags.h"

bool command_quantize(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    Path source;
    WeightFormat format;
    if (!output_flags_format(flags, FLAG_BITS, &format, error) ||
        !model_flags_resolve(invocation, flag_text(flags, FLAG_MODEL), &source, error)) {
        return false;
    }
    OutputOptions options = output_flags_options(invocation, format);
    return quantize_checkpoint(source.text, &options, error);
}
