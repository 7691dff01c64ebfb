// GET /health, in SwiftLM's shape.
#pragma once

#include "server/call.h"

bool health_report(Call *call);
