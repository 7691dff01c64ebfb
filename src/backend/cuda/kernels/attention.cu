// Attention over F16 keys and values.
#include "backend/cuda/kernels/attention.cuh"

DEFINE_ATTENTION(attend_few, attend_many, PanelRing, 64)
DEFINE_ATTENTION(attend_few, attend_many, PanelRing, 128)
DEFINE_ATTENTION(attend_few, attend_many, PanelRing, 256)
DEFINE_ATTENTION(attend_few, attend_many, PanelRing, 512)
