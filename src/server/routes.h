// The table of routes.
#pragma once

#include "server/call.h"

// Finds the route, parses the body, runs the handler and turns a failure into a response.
void routes_answer(const Service *service, HttpExchange *exchange);
