#include "models/expected_formats.h"

#include "models/quantization.h"

#define CONVERTED_GROUP 64
#define ROUTER_BITS 8

// Both 16-bit types take the same room.
static ScalarType declared_scalar(const Json *config) {
    const Json *type = json_get(config, "dtype");
    type = json_is_set(type) ? type : json_get(config, "torch_dtype");
    const Json *text_config = json_get(config, "text_config");
    type = json_is_set(type) ? type : json_get(text_config, "dtype");
    return json_is_text(type, "float32") ? SCALAR_F32 : SCALAR_BF16;
}

static WeightFormat converted_format(WeightSpec spec, size_t bits, ScalarType scalar) {
    if (spec.columns % CONVERTED_GROUP != 0) {
        return (WeightFormat){.scalar = scalar};
    }
    return (WeightFormat){.encoding = ENCODING_AFFINE,
                          .scalar = scalar,
                          .bits = spec.is_router ? ROUTER_BITS : bits,
                          .group = CONVERTED_GROUP};
}

void expect_formats(Network *network, const Json *config, size_t bits) {
    ScalarType scalar = declared_scalar(config);
    for (const DeclaredWeight *weight = network->weights; weight; weight = weight->next) {
        WeightSpec spec = weight->spec;
        if (weight->matrix) {
            weight->matrix->format =
                bits ? converted_format(spec, bits, scalar)
                     : quantization_expected(config, spec.module, spec.columns, scalar);
        }
    }
}
