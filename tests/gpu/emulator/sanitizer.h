// AddressSanitizer's interface, as macros that do nothing in a plain build.
#pragma once

#if defined(__SANITIZE_ADDRESS__)
#define ADDRESSES_ARE_CHECKED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ADDRESSES_ARE_CHECKED
#endif
#endif

#ifdef ADDRESSES_ARE_CHECKED
#include <sanitizer/asan_interface.h>
#define FORBID_MEMORY __asan_poison_memory_region
#define ALLOW_MEMORY __asan_unpoison_memory_region
#define LEAVE_STACK __sanitizer_start_switch_fiber
#define ENTER_STACK __sanitizer_finish_switch_fiber
#else
#define FORBID_MEMORY(start, size) ((void)(start), (void)(size))
#define ALLOW_MEMORY(start, size) ((void)(start), (void)(size))
#define LEAVE_STACK(saved, stack, size) ((void)(saved))
#define ENTER_STACK(saved, stack, size) ((void)(saved))
#endif
