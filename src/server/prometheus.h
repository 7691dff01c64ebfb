// GET /metrics, in Prometheus's text format.
#pragma once

#include "server/call.h"

bool prometheus_report(Call *call);
