// `apus quantize`: writes an MLX checkpoint from a float one.
#include "convert/quantize.h"
#include "cli/model_flags.h"
#include "cli/output_flags.h"

bool command_quantize(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    Path source;
    if (!model_flags_resolve(invocation, flag_text(flags, FLAG_MODEL), &source, error)) {
        return false;
    }
    OutputOptions options = output_flags_options(invocation, flag_integer(flags, FLAG_BITS));
    return quantize_checkpoint(source.text, &options, error);
}
