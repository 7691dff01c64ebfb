#include "base/digest.h"

// Unlike their successors, these calls allocate nothing and cannot fail.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

Digest digest_extend(Digest before, const void *bytes, size_t size) {
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, before.bytes, sizeof before.bytes);
    SHA256_Update(&context, bytes, size);
    uint8_t whole[SHA256_DIGEST_LENGTH];
    SHA256_Final(whole, &context);
    Digest digest;
    memcpy(digest.bytes, whole, sizeof digest.bytes);
    return digest;
}
